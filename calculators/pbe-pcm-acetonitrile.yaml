# PBE in a polarisable continuum. For SMD, the name pbe/def2-svp/acetonitrile is enough.
calculator: nnp_uq.calculators.PySCFCalculator
arguments:
  xc: pbe
  basis: def2-svp
  solvent: acetonitrile
  solvent_model: pcm
