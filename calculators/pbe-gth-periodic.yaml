# For cells of a few atoms. Converge the k-points and the cutoff for your own system.
calculator: nnp_uq.calculators.PySCFCalculator
arguments:
  xc: pbe
  basis: gth-dzvp
  kspacing: 0.7  # Å⁻¹: coarse, since PySCF pays dearly for each point
  ke_cutoff: 60  # Ha
  smearing: 0.1  # eV
