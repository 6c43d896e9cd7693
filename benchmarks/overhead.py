"""What the uncertainty adds to a call of the compiled calculator, on one thread."""

from functools import partial

import numpy as np
import torch

from benchmarks import common, systems
from benchmarks.bare import without_uncertainty
from benchmarks.models import trained
from nnp_uq.backends.evaluator import Evaluator
from nnp_uq.backends.prediction import to_prediction
from nnp_uq.backends.programs import Program, Runner
from nnp_uq.calculators import NNPCalculator
from nnp_uq.data.pairs import find_pairs
from nnp_uq.model.file import load_model

CPU = torch.device("cpu")
ROUNDS = 45


def uncertainty_cost(path, atoms):
    """The graph's extra time, and all of the work after the graph, over the rest of a call."""
    model = load_model(path)
    whole, pairs = (
        Evaluator(model, "compiled", "cpu").autograd,
        find_pairs(atoms, model.shape.cutoff),
    )
    inputs, table = [*whole.states[0], *whole.graph([pairs])], whole.tables([pairs])[0]
    bare = Runner(Program.of(without_uncertainty, model.shape, "float32", CPU), "compiled", CPU)
    parts = [
        common.force_call(NNPCalculator(path, backend="compiled", device="cpu"), atoms),
        lambda: whole.runner.compiled(list(inputs)),
        lambda: bare.compiled(list(inputs)),
        lambda: to_prediction(table, atoms, model, 1.0),
    ]
    timers = [partial(common.seconds_per_call, part, max(2, 300 // len(atoms))) for part in parts]
    call, full, cut, after = common.in_turns(timers, ROUNDS).T
    extra = full - cut + after
    return np.median(extra / (call - extra))


def main(data):
    torch.set_num_threads(1)
    rows = [
        [name, f"{uncertainty_cost(trained(data, f'{name}-seed0'), atoms):.1%}"]
        for name, atoms in systems.timed(data).items()
    ]
    common.print_table(["", "uncertainty adds"], rows)


if __name__ == "__main__":
    main(common.data_folder(__doc__))
