"""Label rattled copper with EMT, train on it, and see which atoms are uncertain at a vacancy.

python examples/train_and_relax.py   takes about a minute, and writes to copper/
"""

from pathlib import Path

import ase.io
from ase.build import bulk
from ase.optimize import BFGS

import nnp_uq
from nnp_uq.calculators import NNPCalculator

Path("copper").mkdir(exist_ok=True)
frames = [bulk("Cu", cubic=True) * (2, 2, 1) for _ in range(60)]
for seed, frame in enumerate(frames):
    frame.rattle(0.1, seed=seed)
ase.io.write("copper/rattled.xyz", frames)
nnp_uq.label("copper/rattled.xyz", "copper/labels.db", "emt")
nnp_uq.train("copper/labels.db", "copper/model.nnp", minutes=0.5, overwrite=True)

atoms = bulk("Cu", cubic=True) * 3
distances = atoms.get_distances(0, range(1, len(atoms)), mic=True)
del atoms[0]
atoms.calc = NNPCalculator("copper/model.nnp")
BFGS(atoms, logfile=None).run(fmax=0.01, steps=50)
epistemic = atoms.calc.results["epistemic"]
print(f"next to the vacancy: {epistemic[distances < 3].mean():.4f} eV/Å")
print(f"far from it:         {epistemic[distances > 6].mean():.4f} eV/Å")
