# For a singlet molecule in which a bond breaks into two radicals.
calculator: nnp_uq.calculators.PySCFCalculator
arguments:
  xc: pbe
  basis: def2-svp
  broken_symmetry: true
