# A meta-GGA, with the finer grid that it needs.
calculator: nnp_uq.calculators.PySCFCalculator
arguments:
  xc: r2scan
  basis: def2-tzvp
  grid_level: 4
