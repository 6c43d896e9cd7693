# A universal potential, as a teacher for solids and surfaces: pip install sevenn
# It cannot share an environment with mace-torch, which needs an older e3nn.
# Its weights come with it, under the MIT licence.
calculator: sevenn.calculator.SevenNetCalculator
arguments:
  model: 7net-0
level: SevenNet-0
