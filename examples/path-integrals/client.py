"""Forces for i-PI, on the structure in start.xyz:  python client.py MODEL [ADDRESS]"""

import sys

import ase.io
from ase.calculators.socketio import SocketClient

from nnp_uq.calculators import NNPCalculator

model, address = [*sys.argv[1:], "nnp-uq"][:2]
atoms, worst = ase.io.read("start.xyz"), 0.0
atoms.calc = NNPCalculator(model)
for _ in SocketClient(unixsocket=address).irun(atoms, use_stress=atoms.pbc.all()):
    worst = max(worst, atoms.calc.results["epistemic"].max())
# Beads reach further than classical atoms, so a model that was learned on those may be uncertain.
print(f"The largest uncertainty of any bead was {worst:.3f} eV/Å")
