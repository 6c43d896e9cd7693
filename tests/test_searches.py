"""The searches of `relax` and `neb`: where they end, what they cost, and what they write."""

import time
import tracemalloc
from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase import Atoms, constraints
from ase.build import add_adsorbate, bulk, fcc100, molecule
from ase.calculators.emt import EMT
from ase.optimize import BFGS
from ase.vibrations import Vibrations

import nnp_uq
from nnp_uq.active.loop import Loop
from nnp_uq.data.frames import Frame
from nnp_uq.data.restraints import Restraint
from nnp_uq.data.store import LabelStore
from nnp_uq.reference.naming import Reference
from nnp_uq.workflows.tasks import first_path, interpolation, profile
from nnp_uq.workflows.tasks.features import Features
from nnp_uq.workflows.tasks.interpolation import LIFT, Interpolation
from nnp_uq.workflows.tasks.saving import save_structures
from tests.systems import cluster, crystal, labelled

INPUTS = Path(__file__).parent / "inputs"


@pytest.fixture
def unlearned(monkeypatch):
    """The closing fit takes no part in a result."""
    monkeypatch.setattr(Loop, "learn", lambda *_: None)


def xtb():
    return Reference.named("xtb").build()


def by_bfgs(atoms, fmax):
    atoms = atoms.copy()
    atoms.calc = xtb()
    (optimiser := BFGS(atoms, logfile=None)).run(fmax)
    return atoms, optimiser.nsteps + 1


def flat_ammonia():
    atoms = molecule("NH3")
    atoms.positions[:, 2] = 0
    return atoms


def eclipsed_ethane():
    atoms = molecule("C2H6")
    atoms.rotate_dihedral(2, 0, 1, 5, 60, indices=[5, 6, 7])
    return atoms


def adatom_hop():
    start = fcc100("Cu", (3, 3, 2), vacuum=5.0)
    start.set_constraint(constraints.FixAtoms(range(len(start))))
    add_adsorbate(start, "Cu", 1.7, "hollow")
    (end := start.copy()).positions[-1] += start.cell[0] / 3
    return start, end


@pytest.mark.parametrize("name", ["H2O", "SH2"])
def test_near_a_minimum_relax_takes_no_more_calls_than_bfgs(tmp_path, unlearned, name):
    plain, calls = by_bfgs(molecule(name), 0.02)
    found = nnp_uq.relax(molecule(name), tmp_path, reference=xtb())
    assert found.reference_calls <= calls
    assert found.energy == pytest.approx(plain.get_potential_energy(), abs=1e-3)


@pytest.mark.parametrize(
    ("name", "start"),
    [
        ("NH3", flat_ammonia()),
        ("H2O", Atoms("OH2", [(0, 0, 0), (0, 0, 0.96), (0, 0, -0.96)])),
        ("C2H6", eclipsed_ethane()),
    ],
)
def test_relax_leaves_a_symmetric_saddle(tmp_path, unlearned, name, start):
    found = nnp_uq.relax(start, tmp_path, reference=xtb())
    lowest = by_bfgs(molecule(name), 0.005)[0].get_potential_energy()
    assert found.energy == pytest.approx(lowest, abs=2e-3)
    assert nnp_uq.relax(start, tmp_path, reference=xtb()).energy == found.energy


def test_neb_finds_the_saddle_between_linear_ends(tmp_path, unlearned):
    found = nnp_uq.neb(INPUTS / "hcn.xyz", INPUTS / "hnc.xyz", tmp_path, reference=xtb())
    assert (found.barrier, found.reverse_barrier) == pytest.approx((3.18, 2.31), abs=0.01)
    assert ase.io.read(tmp_path / "saddle.xyz").get_angle(0, 1, 2) == pytest.approx(68, abs=1)


def test_neb_goes_on_from_a_saddle_of_second_order(tmp_path, unlearned, monkeypatch):
    """Both of propane's methyls turn. On the symmetric path they are eclipsed at once."""
    monkeypatch.setattr(first_path, "_BOW", 0.0)
    start, end = molecule("C3H8"), molecule("C3H8")
    for carbon in (1, 2):
        methyl = np.flatnonzero(abs(start.get_distances(carbon, range(11)) - 1.1) < 0.1)
        end.positions[methyl] = start.positions[np.roll(methyl, 1)]
    found = nnp_uq.neb(start, end, tmp_path, reference=xtb())
    queries = [label.query for label in LabelStore(tmp_path / "labels.db").labels()]
    assert len({query.round for query in queries if query.purpose == "mode"}) == 2  # points tried
    saddle = ase.io.read(tmp_path / "saddle.xyz")
    saddle.calc = xtb()
    (plain := Vibrations(saddle, name=str(tmp_path / "ase"))).run()
    assert np.count_nonzero(plain.get_frequencies().imag > 100) == 1  # Rotations are slower.
    again = nnp_uq.neb(start, end, tmp_path, reference=xtb())
    assert again.barrier == pytest.approx(found.barrier, abs=1e-3)


def test_a_path_that_only_goes_uphill_has_no_barrier(tmp_path, unlearned):
    bound, apart = (Atoms("Cu2", [(0, 0, 0), (0, 0, length)]) for length in (2.2, 7.0))
    found = nnp_uq.neb(bound, apart, tmp_path, reference=EMT())
    assert (found.status, found.barrier) == ("stopped", None)
    assert "no point above both ends" in found.reason and not (tmp_path / "saddle.xyz").exists()


def test_every_file_of_a_task_keeps_a_fixed_bond(tmp_path, unlearned):
    start = molecule("NH3")
    start.set_constraint(constraints.FixBondLength(0, 1))
    (end := start.copy()).positions[:, 2] *= -1
    summaries = [
        nnp_uq.relax(start, tmp_path / "relax", reference=xtb()),
        nnp_uq.neb(start, end, tmp_path / "neb", reference=xtb(), images=3),
        nnp_uq.vibrations(tmp_path / "neb/saddle.traj", tmp_path / "modes", reference=xtb()),
    ]
    assert np.sign(summaries[2].frequencies).tolist() == [-1, 1, 1, 1, 1]
    warnings = " ".join(warning for summary in summaries for warning in summary.warnings)
    files = list(tmp_path.glob("*/*.xyz"))
    assert len(files) == 4
    for file in files:
        assert f"{file.name} cannot hold the constraint FixBondLengths" in warnings
        for atoms in ase.io.read(file.with_suffix(".traj"), ":"):
            assert atoms.constraints[0].todict() == start.constraints[0].todict()
            assert atoms.get_distance(0, 1) == pytest.approx(start.get_distance(0, 1))


@pytest.mark.parametrize(
    "constraint",
    [
        constraints.FixAtoms([1]),
        constraints.FixCartesian([1], (True, False, True)),
        constraints.FixScaled([1], (True, False, True)),
        constraints.FixedLine([1], (1, 1, 0)),
        constraints.FixedPlane([1], (1, 1, 0)),
        constraints.FixCom(),
        constraints.FixInternals(angles_deg=[[None, [0, 1, 2]]]),
        constraints.Hookean(0, 1, k=2.0, rt=1.0),
        constraints.ExternalForce(0, 1, 0.3),
    ],
    ids=lambda constraint: type(constraint).__name__,
)
def test_a_saved_structure_is_constrained_as_it_was(tmp_path, constraint):
    atoms = crystal()
    atoms.set_constraint(constraint)
    warnings = save_structures(tmp_path / "a.xyz", [atoms := labelled(atoms)])
    assert all(type(constraint).__name__ in warning for warning in warnings)
    read = ase.io.read(tmp_path / ("a.traj" if warnings else "a.xyz"))
    assert {type(each) for each in read.constraints} == {type(constraint)}
    read.calc = atoms.calc = EMT()
    np.testing.assert_allclose(read.get_forces(), atoms.get_forces(), atol=1e-6)


def test_a_constraint_that_no_file_holds_is_named(tmp_path):
    atoms = cluster()
    atoms.set_constraint(Restraint.parse("distance 0 1 at 3 stiffness 1", atoms))
    (warning,) = save_structures(tmp_path / "a.xyz", [atoms])
    assert "lacks the constraint Restraint" in warning


@pytest.mark.parametrize("most_rows", [0, 1000], ids=["large", "small"])
def test_the_interpolation_meets_its_labels_and_has_its_own_slopes(monkeypatch, most_rows):
    monkeypatch.setattr(interpolation, "_MOST_ROWS", most_rows)
    structures = [crystal(seed, 0.03) for seed in range(4)]
    for atoms in structures:  # for angles, and for distances across three bonds
        atoms += Atoms("CNOH", [(1.9, 0, 0), (1.9, 0.9, 0.9), (0.9, 1.0, 1.7), (1.0, 1.9, 2.0)])
    *known, atoms = map(labelled, structures)
    frames = [Frame(e, e.get_potential_energy(), e.get_forces(), e.get_stress()) for e in known]
    surface = Interpolation(Features(structures, with_cell=True), frames, LIFT)
    for frame in frames:
        truths = frame.energy, frame.forces, frame.stress * frame.atoms.get_volume()
        for value, truth in zip(surface.at(frame.atoms), truths, strict=True):
            np.testing.assert_allclose(value, truth, atol=1e-3)

    random, energies = np.random.default_rng(0), []
    move, strain = random.normal(0, 1e-6, (len(atoms), 3)), random.normal(0, 1e-6, 3)
    for side in (1, -1):
        (other := atoms.copy()).positions += side * move
        other.set_cell(other.cell * (1 + side * strain), scale_atoms=True)
        energies.append(surface.at(other)[0])
    _, forces, virial = surface.at(atoms)
    change = virial[:3] @ strain - np.vdot(forces, move)
    assert (energies[0] - energies[1]) / 2 == pytest.approx(change, rel=1e-4)


def test_memory_grows_no_faster_than_the_atoms():
    peaks = []
    for repeats in ((4, 4, 4), (4, 4, 16)):
        start, frames = bulk("Cu", cubic=True) * repeats, []
        del start[0]
        for seed in range(4):
            (atoms := start.copy()).rattle(0.01, seed=seed)
            moves = atoms.positions - start.positions
            frames.append(Frame(atoms, np.square(moves).sum(), -2 * moves))
        (end := start.copy()).positions[0] /= 2
        tracemalloc.start()
        Interpolation(Features([start]), frames, LIFT).at(start)
        first_path.first_path(start, end, 1, lambda: None)
        peaks.append(tracemalloc.get_traced_memory()[1] / len(start))
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0] and peaks[1] < 100_000  # bytes for an atom


@pytest.mark.parametrize("command", ["relax", "neb", "vibrations"])
def test_a_search_on_the_interpolation_ends_with_the_time(
    tmp_path, unlearned, monkeypatch, command
):
    """The clock jumps past the deadline while the interpolation is asked for the fifth time."""
    clock, at, asked = time.monotonic, Interpolation.at, []
    monkeypatch.setattr(Interpolation, "at", lambda *both: asked.append(0) or at(*both))
    monkeypatch.setattr(time, "monotonic", lambda: clock() + 7200 * (len(asked) >= 5))
    structures = adatom_hop() if command == "neb" else [cluster()]
    found = getattr(nnp_uq, command)(*structures, tmp_path, reference=EMT(), minutes=60)
    assert (found.status, len(asked)) == ("paused", 5)


def test_a_window_that_outlasts_the_time_is_abandoned(tmp_path, emt_model_file, monkeypatch):
    def two_seconds_left(task, restraints, dynamics):
        task.loop.start(task.structures[0])
        task.limits.deadline = time.monotonic() + 2
        return [task.structures[0].copy() for _ in restraints]

    monkeypatch.setattr(profile, "_learned", two_seconds_left)
    settings = {"coordinate": "distance 0 1", "range": (2.4, 2.6), "temperature": 300}
    found = nnp_uq.profile(
        cluster(), tmp_path, reference=EMT(), model=emt_model_file, steps=10**6, **settings
    )
    assert "the time is up" in found.reason and not list(tmp_path.glob("stages/sampled*"))
