# A hybrid functional in a triple-zeta basis, for small molecules.
calculator: nnp_uq.calculators.PySCFCalculator
arguments:
  xc: b3lyp
  basis: def2-tzvp
  dispersion: d3bj
