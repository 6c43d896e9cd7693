# A universal potential, as a teacher: pip install mace-torch
# It cannot share an environment with sevenn, which needs a newer e3nn.
# It downloads its weights at the first call. This model's licence is MIT; some others' is not.
# Not run by our tests.
calculator: mace.calculators.mace_mp
arguments:
  model: medium
level: MACE-MP-0 medium
