"""The start of a round: which structures it is to label."""

import logging
import math
from collections import Counter
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, islice, product

from ase import Atoms

from nnp_uq.active.first_labels import rattled_copies
from nnp_uq.backends.evaluator import Evaluator
from nnp_uq.data.frames import Frame, naming
from nnp_uq.data.store import fingerprint
from nnp_uq.errors import BlowUp, InputError
from nnp_uq.executors.child import Failure
from nnp_uq.executors.executor import Executor, Task
from nnp_uq.training.split import spread
from nnp_uq.workflows.dynamics import check_structure
from nnp_uq.workflows.rounds.record import Plan
from nnp_uq.workflows.rounds.settings import LearnSettings
from nnp_uq.workflows.rounds.walker import Walk, Walker
from nnp_uq.workflows.run_settings import DynamicsSettings
from nnp_uq.workflows.select import ranked

log = logging.getLogger(__name__)

_LEAST_WALKERS = 4
# Three to make a model of, and enough more to calibrate it.
_FIRST_LABELS = 12
# In fs, for hydrogen and at most. Between them it grows as a vibration's period does.
_TIMESTEPS = (0.5, 4.0)


def first_plan(structures: Sequence[Atoms], settings: LearnSettings) -> Plan:
    """A few structures that hold all the elements, and rattled copies of them."""
    chosen = spread(structures, _FIRST_LABELS)
    for atoms in structures:
        if not set(atoms.numbers) <= {number for each in chosen for number in each.numbers}:
            chosen.append(atoms)
    copies = max(math.ceil(_FIRST_LABELS / len(chosen)) - 1, 1)
    rattled = [islice(rattled_copies(atoms, settings.seed), copies) for atoms in chosen]
    return Plan(0, [*chosen, *chain(*zip(*rattled, strict=True))], settings.conditions)


def walkers_of(
    structures: Sequence[Frame], settings: LearnSettings, number: int, ends: Mapping[str, Atoms]
) -> dict[str, Walker]:
    """By a name that stays from round to round. Pressures apply to cells alone."""
    if settings.pressures and not any(frame.atoms.pbc.all() for frame in structures):
        raise InputError("a pressure needs a cell that is periodic in all three directions")
    states = list(_states(structures, settings))
    replicas = settings.walkers or math.ceil(_LEAST_WALKERS / len(states))
    walkers: dict[str, Walker] = {}
    for (index, dynamics), replica in product(states, range(replicas)):
        name = f"{index}/{dynamics.temperature}/{dynamics.pressure}/{replica}"
        start, seed = ends.get(name, structures[index].atoms), (settings.seed, number, len(walkers))
        walkers[name] = Walker(start, dynamics, seed, settings.bias, settings.max_uncertainty)
    return walkers


def _states(
    structures: Sequence[Frame], settings: LearnSettings
) -> Iterator[tuple[int, DynamicsSettings]]:
    for (index, frame), kelvin in product(enumerate(structures), settings.temperatures):
        fitting = min(_TIMESTEPS[0] * math.sqrt(frame.atoms.get_masses().min()), _TIMESTEPS[1])
        for pressure in (frame.atoms.pbc.all() and settings.pressures) or (None,):
            dynamics = DynamicsSettings(
                steps=settings.steps,
                temperature=kelvin,
                timestep=settings.timestep or round(fitting, 1) or fitting,
                integrator="langevin" if pressure is None else "npt",
                pressure=pressure,
            )
            with naming(frame.origin):
                check_structure(frame.atoms, dynamics)
            yield index, dynamics


def explore(
    walkers: Mapping[str, Walker],
    evaluator: Evaluator,
    executor: Executor,
    settings: LearnSettings,
    progress: Callable[[int, int], None],
) -> dict[str, Walk]:
    model = replace(evaluator.model, replay=[], held_out=[], trials=[])
    options = model, settings.backend, settings.device
    tasks = (Task(partial(walker.walk, *options)) for walker in walkers.values())
    results = {}
    for index, result in executor.run(tasks, len(walkers)):
        results[index] = result
        progress(len(results), len(walkers))
    if all(isinstance(result, Failure) for result in results.values()):
        raise BlowUp(f"every walker failed: {results[0].cause}")
    walks = {}
    for index, name in enumerate(walkers):
        if isinstance(result := results[index], Failure):
            log.warning("A walker failed: %s", result.cause)
            result = Walk([], 0, result.cause, None)
        walks[name] = result
    return walks


def plan_from(
    walks: Mapping[str, Walk],
    evaluator: Evaluator,
    number: int,
    settings: LearnSettings,
    tried: Container[str],
) -> Plan:
    offered = (atoms for walk in walks.values() for atoms in walk.frames)
    pool = [Frame(atoms) for atoms in offered if fingerprint(atoms) not in tried]
    picks = islice(ranked(evaluator, pool), settings.batch) if pool else ()
    return Plan(
        number,
        [pool[index].atoms for index, _ in picks],
        settings.conditions,
        walkers=len(walks),
        steps=sum(walk.steps for walk in walks.values()),
        stops=dict(Counter(walk.stop for walk in walks.values() if walk.stop)),
    )
