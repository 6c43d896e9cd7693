"""The start of a round: which structures it is to label."""

import logging
import math
from collections import Counter
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, islice, product, zip_longest

from ase import Atoms

from nnp_uq.active.loop import Loop
from nnp_uq.active.scope import Scope
from nnp_uq.backends.evaluator import Evaluator
from nnp_uq.data.frames import Frame, naming
from nnp_uq.data.records import Query, Region
from nnp_uq.data.store import fingerprint
from nnp_uq.dynamics.integrators import check_structure
from nnp_uq.dynamics.settings import DynamicsSettings, fitting_timestep
from nnp_uq.errors import BlowUp, InputError
from nnp_uq.executors.child import Failure
from nnp_uq.executors.executor import Executor, Task
from nnp_uq.training.split import spread
from nnp_uq.workflows.rounds.record import Plan
from nnp_uq.workflows.rounds.settings import LearnSettings
from nnp_uq.workflows.rounds.walker import Walk, Walker

log = logging.getLogger(__name__)

_LEAST_WALKERS = 4
_TEACHER_BATCHES = 3  # for each of the reference's
# Three to make a model of, and enough more to calibrate it.
_FIRST_LABELS = 12


def first_plan(structures: Sequence[Atoms], settings: LearnSettings, scope: Scope) -> Plan:
    """A few structures that hold all the elements, and rattled copies of them."""
    chosen = spread(structures, _FIRST_LABELS)
    for atoms in structures:
        if not set(atoms.numbers) <= {number for each in chosen for number in each.numbers}:
            chosen.append(atoms)
    copies = max(math.ceil(_FIRST_LABELS / len(chosen)) - 1, 1)
    whole = [atoms for atoms in chosen if scope.of(atoms).is_whole]
    rattled = [
        islice(own.rattled(atoms, settings.seed), copies + (not own.is_whole))
        for atoms, own in zip(chosen, map(scope.of, chosen), strict=True)
    ]
    queries = filter(None, chain(*zip_longest(*rattled)))
    parts = [q.region.written_on(q.atoms) if q.region else q.atoms for q in queries]
    return Plan(0, [*whole, *parts], settings.conditions)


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
        for pressure in (frame.atoms.pbc.all() and settings.pressures) or (None,):
            dynamics = DynamicsSettings(
                steps=settings.steps,
                temperature=kelvin,
                timestep=settings.timestep or fitting_timestep(frame.atoms),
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
    model = evaluator.model.stripped()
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
    loop: Loop,
    number: int,
    settings: LearnSettings,
    tried: Container[str],
) -> Plan:
    offered = (atoms for walk in walks.values() for atoms in walk.frames)
    pool = [Frame(atoms) for atoms in offered if fingerprint(atoms) not in tried]
    scope = loop.reference.scope
    if (
        loop.teacher is not None and pool
    ):  # What only the base is unsure of is not for the reference.
        picks = scope.picks(loop.teacher.evaluator, pool, _TEACHER_BATCHES * settings.batch)
        loop.teach([Query(atoms, region=Region.read_from(atoms)) for atoms in picks])
    return Plan(
        number,
        scope.picks(loop.reference.evaluator, pool, settings.batch) if pool else [],
        settings.conditions,
        walkers=len(walks),
        steps=sum(walk.steps for walk in walks.values()),
        stops=dict(Counter(walk.stop for walk in walks.values() if walk.stop)),
    )
