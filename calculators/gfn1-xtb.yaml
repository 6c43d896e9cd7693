# Any ASE calculator can be named like this one. It needs the xtb extra.
calculator: tblite.ase.TBLite
arguments:
  method: GFN1-xTB
  verbosity: 0
