# For cells of a few atoms. Converge the k-points and the cutoff for your own system.
calculator: nnp_uq.calculators.PySCFCalculator
arguments:
  xc: pbe
  basis: gth-dzvp
  kpts: [2, 2, 2]
  ke_cutoff: 60  # Ha
  smearing: 0.1  # eV
