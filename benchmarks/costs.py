"""Two threads and many elements, each beside the usual. Run it alone, with two cores.

python -m benchmarks.costs DATA
"""

import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import Pipe, get_context

import numpy as np
import torch
from ase.build import bulk

from benchmarks import common
from benchmarks.models import trained
from benchmarks.speed import heated, own_timer
from nnp_uq.active.settings import LearningSettings
from nnp_uq.active.untrained import untrained_model
from nnp_uq.active.update import Updater
from nnp_uq.backends.evaluator import Evaluator
from nnp_uq.data.frames import Frame


def hot_silicon(data):
    torch.set_num_threads(1)
    return heated(bulk("Si", cubic=True) * 5, model := trained(data, "silicon-brief")), model


def serve_steps(data, line):
    timer = own_timer(*hot_silicon(data))
    while line.recv():
        line.send(timer())


def threads(data):
    """Two separate processes show what the two cores can give."""
    alone, (line, theirs) = own_timer(*hot_silicon(data)), Pipe()
    get_context("spawn").Process(target=serve_steps, args=(data, theirs), daemon=True).start()

    def with_threads(count):
        torch.set_num_threads(count)
        return alone()

    def side_by_side():
        line.send(True)
        return (with_threads(1) + line.recv()) / 4

    timers = [partial(with_threads, 1), partial(with_threads, 2), side_by_side]
    one, *others = common.in_turns(timers, 7).T
    line.send(False)
    ratios = [f"{np.median(one / each):.2f}" for each in others]
    common.print_table(["two threads over one", "two processes"], [ratios])


def first_call_and_update(elements):
    random, frames = np.random.default_rng(0), []
    for seed in range(5):
        atoms = bulk("Cu", a=3.9, cubic=True) * 3
        atoms.numbers = 21 + random.permutation(len(atoms)) % elements
        atoms.rattle(0.08, seed=seed)
        frames.append(Frame(atoms, 0.0, random.normal(0, 0.1, (len(atoms), 3))))
    model = untrained_model(
        frames, LearningSettings(), None, "off", 0, None, False, "native", "cpu"
    )
    started = time.perf_counter()
    (evaluator := Evaluator(model, "native")).predict(atoms)
    first = time.perf_counter() - started
    updater = Updater(evaluator, LearningSettings(rate=1e-4), "native", 0)
    model = updater.update(model, frames[:4], [])
    started = time.perf_counter()
    updater.update(model, frames[4:], [])
    return first, time.perf_counter() - started


def elements():
    """Each in a new process, so that a first call is one."""
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        two, many = np.array(list(pool.map(first_call_and_update, (2, 32))))
    rows = {"2": two, "32": many, "ratio": many / two}
    headings = ["elements", "first call, s", "update, s"]
    common.print_table(headings, [[name, *np.round(each, 2)] for name, each in rows.items()])


if __name__ == "__main__":
    threads(common.data_folder(__doc__))
    elements()
