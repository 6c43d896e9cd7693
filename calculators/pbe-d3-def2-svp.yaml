# PBE with the D3(BJ) dispersion correction: cheap, and fair for organic molecules.
calculator: nnp_uq.calculators.PySCFCalculator
arguments:
  xc: pbe
  basis: def2-svp
  dispersion: d3bj
