"""Naming copper atoms (EMT) as fcc, hcp or liquid, and telling unseen surface atoms from them."""

import ase.io
import numpy as np
import torch
from ase.build import bulk, fcc100, fcc110, fcc111
from scipy.stats import mannwhitneyu

import nnp_uq
from benchmarks import common, systems
from benchmarks.models import CACHE
from nnp_uq.backends.evaluator import Evaluator
from nnp_uq.data.frames import Frame
from nnp_uq.model.file import load_model
from nnp_uq.reference.asking import ask
from nnp_uq.uncertainty.classifiers import HEADS, Head, perceptron
from nnp_uq.workflows.classify import Classifier

A, TEST_SEED = 3.62, 2
KELVIN = {"fcc": 600, "hcp": 600, "liquid": 1700}


class Softmax(Head):
    def __init__(self, width, classes):
        super().__init__(width, classes)
        self.network = perceptron(width, classes)

    def loss(self, inputs, targets, done):
        return torch.nn.functional.cross_entropy(self.network(inputs), targets)

    def forward(self, features):
        scores = self.network(self.whitened(features))
        return scores, 1 - scores.double().softmax(1).max(1).values


def start(kind):
    if kind == "hcp":
        return bulk("Cu", "hcp", a=A / 2**0.5, orthorhombic=True) * (4, 2, 2)
    if kind in KELVIN:
        return bulk("Cu", a=3.8 if kind == "liquid" else A) * 4
    cut = {"111": fcc111, "100": fcc100, "110": fcc110}[kind]
    return cut("Cu", (3, 3, 6), a=A, vacuum=6.0, periodic=True)


def frames_of(kind, seed, count):
    if not (path := CACHE / f"copper-{kind}-{seed}.xyz").exists():
        ase.io.write(first := CACHE / "copper-phase.xyz", start(kind))
        settings = {"reference": "emt", "steps": 300 + 10 * count, "timestep": 5, "seed": seed}
        settings["temperature"] = KELVIN.get(kind, 600)
        if kind == "liquid":
            settings |= {"temperature": 5000, "final_temperature": KELVIN[kind], "ramp_steps": 200}
        run = systems.reference_dynamics(first, settings, 10)
        frames = [ask(atoms.calc, atoms).frame.to_atoms() for atoms in run][-count:]
        for atoms in frames:
            atoms.info = {"config_type": kind}
        ase.io.write(path, frames)
    return ase.io.read(path, ":")


def main():
    examples, model = CACHE / "copper-phases.xyz", CACHE / "copper-phases.nnp"
    ase.io.write(examples, [atoms for kind in KELVIN for atoms in frames_of(kind, 0, 40)])
    if not model.exists():
        nnp_uq.train(examples, model, steps=3000)
    known = [atoms for kind in KELVIN for atoms in frames_of(kind, TEST_SEED, 10)]
    slabs = [atoms for kind in ("111", "100", "110") for atoms in frames_of(kind, TEST_SEED, 5)]
    truth = np.concatenate([[atoms.info["config_type"]] * len(atoms) for atoms in known])
    on_top = np.concatenate([np.isin(atoms.get_tags(), (1, 6)) for atoms in slabs])
    HEADS["softmax"], rows = Softmax, []
    for method in HEADS:
        classifier = Classifier(Evaluator(load_model(model)), examples, method=method)
        (names, doubts), (strange, high) = (
            map(np.concatenate, zip(*classifier.name([*map(Frame, frames)]), strict=True))
            for frames in (known, slabs)
        )
        area = mannwhitneyu(high[on_top], doubts).statistic / on_top.sum() / len(doubts)
        shares = np.mean(names == truth), np.mean(strange[on_top] == "unknown")
        rows.append([method, *(f"{share:.1%}" for share in shares), f"{area:.3f}"])
    common.print_table(["", "named rightly", "surface atoms called unknown", "AUROC"], rows)


if __name__ == "__main__":
    main()
