# What `xtb` stands for. It needs the xtb extra.
calculator: tblite.ase.TBLite
arguments:
  method: GFN2-xTB
  verbosity: 0
