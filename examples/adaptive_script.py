"""The hand-off inside an ordinary ASE script: water learned from nothing against PySCF.

python examples/adaptive_script.py   takes a minute or two, and writes to water/
"""

import numpy as np
from ase import units
from ase.build import molecule
from ase.md.langevin import Langevin

from nnp_uq.calculators import AdaptiveCalculator, PySCFCalculator

atoms = molecule("H2O")
atoms.calc = AdaptiveCalculator(
    None,  # or the path of a trained model
    reference=PySCFCalculator(xc="pbe", basis="def2-svp"),
    tolerance=0.15,  # eV/Å
    labels="water/labels.db",
)
dynamics = Langevin(
    atoms,
    0.5 * units.fs,
    temperature_K=500,
    friction=0.01 / units.fs,
    fixcm=False,
    rng=np.random.default_rng(0),
)
dynamics.run(1000)
print(f"1000 steps took {atoms.calc.reference_calls} DFT calls; the model is {atoms.calc.output}")
