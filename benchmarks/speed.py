"""The compiled calculator against MACE on one thread, and what its uncertainty costs."""

import subprocess
import tempfile
from functools import partial

import ase.io
import numpy as np
import torch
from ase.build import bulk
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks import common
from benchmarks.bare import without_uncertainty
from benchmarks.models import trained
from nnp_uq.backends.evaluator import Evaluator
from nnp_uq.backends.prediction import to_prediction
from nnp_uq.backends.programs import Program, Runner
from nnp_uq.calculators import NNPCalculator
from nnp_uq.data.graph import find_pairs
from nnp_uq.model.file import load_model

CPU = torch.device("cpu")
ROUNDS = 9


class OperationCount(TorchDispatchMode):
    """Two per multiply-add of a matrix product; one per element of a map or a sum."""

    total = 0

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        result = operation(*arguments, **keywords or {})
        name = operation.overloadpacket.__name__
        if name in ("mm", "bmm"):
            self.total += 2 * result.numel() * arguments[0].shape[-1]
        elif name in ("sum", "mean"):
            self.total += arguments[0].numel()
        elif torch.Tag.pointwise in operation.tags and name != "clone":
            self.total += result.numel()
        return result


def against_mace(path, atoms):
    ours = common.force_call(NNPCalculator(path, backend="compiled", device="cpu"), atoms)
    calls = max(1, 100 // len(atoms))
    with tempfile.NamedTemporaryFile(suffix=".xyz") as file:
        ase.io.write(file.name, atoms)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(common.mace_command("time", file.name), text=True, **pipes) as mace:

            def theirs():
                print(calls, file=mace.stdin, flush=True)
                return float(mace.stdout.readline())

            timers = [partial(common.seconds_per_call, ours, 25 * calls), theirs]
            return common.in_turns(timers, ROUNDS)


def uncertainty_cost(path, atoms):
    """The graph's extra time, and all of the work after the graph, over the rest of a call."""
    evaluator = Evaluator(load_model(path), "compiled", "cpu")
    model, states = evaluator.model, evaluator._states
    graph = evaluator.graph([find_pairs(atoms, model.shape.cutoff)])
    program = Program.of(without_uncertainty, model.shape, "float32", CPU)
    bare = Runner(program, "compiled", CPU)
    table = evaluator.respond(graph)[0][0].double().numpy()
    parts = [
        common.force_call(NNPCalculator(path, backend="compiled", device="cpu"), atoms),
        lambda: evaluator.runner.compiled([*states[0], *graph]),
        lambda: bare.compiled([*states[0], *graph]),
        lambda: to_prediction(table, atoms, model, 1.0),
    ]
    timers = [partial(common.seconds_per_call, part, max(2, 300 // len(atoms))) for part in parts]
    call, full, cut, after = common.in_turns(timers, 5 * ROUNDS).T
    extra = full - cut + after
    return np.median(extra / (call - extra))


def operations_per_atom(path, atoms):
    evaluator = Evaluator(load_model(path), "eager", "cpu")
    with OperationCount() as count:
        evaluator.predict(atoms)
    return count.total / len(atoms)


def main(data):
    torch.set_num_threads(1)
    silicon = bulk("Si", cubic=True) * 3
    silicon.rattle(0.1, seed=0)
    molecule = ase.io.read(data / "acetylacetone/train_300K.xyz", 0).copy()
    rows = []
    for system, atoms in (("acetylacetone", molecule), ("silicon", silicon)):
        path = trained(data, f"{system}-seed0")
        times = against_mace(path, atoms)
        ratios = times[:, 1] / times[:, 0]
        rows.append(
            [
                f"{system}, {len(atoms)} atoms",
                *(f"{1e3 * each:.2f}" for each in np.median(times, 0)),
                f"{np.median(ratios):.0f} ({ratios.min():.0f} to {ratios.max():.0f})",
                f"{uncertainty_cost(path, atoms):.1%}",
                f"{operations_per_atom(path, atoms) / 1e3:.0f}",
            ]
        )
    headings = ["nnp-uq, ms", "MACE, ms", "times as fast", "uncertainty adds", "kFLOP per atom"]
    common.print_table(["", *headings], rows)


if __name__ == "__main__":
    main(common.data_folder(__doc__))
