"""LAMMPS's commands beyond plain dynamics: each is right, or is refused."""

import re
from dataclasses import replace
from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase import units
from ase.build import bulk
from ase.calculators.emt import EMT

import nnp_uq
from nnp_uq.calculators import NNPCalculator
from nnp_uq.errors import InputError
from nnp_uq.model.file import load_model, save_model
from tests import systems
from tests.external import lammps
from tests.external.test_lammps import ELEMENTS, INCLUDE, RELEASED, triclinic
from tests.external.test_lammps_learning import QUICK, script

# Every force call, by whatever command, writes a frame with its energy.
FRAMES = """
compute own all pe/atom
dump frames all custom 1 frames.dump id element x y z fx fy fz c_own
dump_modify frames sort id element Au Cu format float %.12g
"""
MOVES = """
velocity all create 900 1
timestep 0.004
fix move all nve
dump earlier all custom 1 earlier.dump id type x y z
run 4
undump earlier
unfix move
reset_timestep 0
{frames}
rerun earlier.dump dump x y z
displace_atoms all move 3 2 1 units box
run 1
read_dump earlier.dump 1 x y z timestep no
run 1
change_box all x scale 1.02 remap
run 1
minimize 0 0 2 20
fix swap all atom/swap 1 2 1 3000 types 1 2
run 2
"""
HEAT_FLUX = """
compute k all ke/atom
compute p all pe/atom
compute s all stress/atom NULL virial
compute other all heat/flux k p s
"""


def exported(model, rest, atoms=None, **options):
    nnp_uq.export(model, "potential.lmp", elements=ELEMENTS, overwrite=True, **options)
    return lammps.beginning(atoms or triclinic(), ELEMENTS) + INCLUDE + rest


def frames():
    return ase.io.read("frames.dump", ":", format="lammps-dump-text")


@pytest.mark.parametrize(("ranks", "learns"), [(2, False), (1, True)])
def test_forces_are_right_whatever_has_moved_the_atoms(emt_model_file, ranks, learns):
    rest, model = MOVES.format(frames=FRAMES), emt_model_file
    if learns:
        settings = script(triclinic(), ELEMENTS, rest) | {"threshold": 1e3, "spot_checks": 0}
        nnp_uq.run_lammps("run", model=model, lmp=lammps.command(ranks), **settings)
    else:
        lammps.run(exported(model, rest, allow_extrapolation=True), ranks)
    written, calculator = frames(), NNPCalculator(model)
    assert len(written) == 12
    for atoms in written:
        assert atoms.get_forces() == pytest.approx(calculator.get_forces(atoms), abs=2e-5)
        energy = calculator.get_potential_energy(atoms)
        assert atoms.arrays["c_own"].sum() == pytest.approx(energy, abs=1e-4)


@pytest.mark.parametrize(
    ("ranks", "lines", "message"),
    [
        (2, "fix other all gcmc 1 10 0 1 7 300 -99 0.1 full_energy", "`fix gcmc` takes a lone"),
        (1, "fix other all widom 1 10 1 7 300", "`fix widom` takes a lone"),
        (1, "compute between all group/group all", "sums pair terms"),
        (2, "uncompute other" + HEAT_FLUX, "from `fix thermal/conductivity`"),
    ],
)
def test_what_would_be_wrong_is_refused_even_after_a_first_run(model_file, ranks, lines, message):
    rest = f"compute other all ke\nrun 1\nprint fine\n{lines}\nrun 1\n"
    said = lammps.run(exported(model_file, rest, allow_extrapolation=True), ranks, fails=True)
    assert message in said and "\nfine\n" in said and said.count("Loop time") == 1


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("fix other all gcmc 1 10 0 1 7 300 -99 0.1", "`fix gcmc` takes a lone"),
        (HEAT_FLUX, "from `fix thermal/conductivity`"),
        ("compute p all pressure NULL pair", "put `virial` for `pair`"),
    ],
    ids=["gcmc", "heat flux", "pair pressure"],
)
def test_a_learning_run_refuses_it_too(lines, message):
    with pytest.raises(InputError, match=message):
        nnp_uq.run_lammps("run", **script(triclinic(), ELEMENTS, f"{lines}\nrun 1\n"))


def test_the_atoms_stresses_sum_to_the_references_at_a_hand_off():
    rest = "compute s all stress/atom NULL pair\ndump s all custom 1 s.dump c_s[*]\nrun 0\n"
    settings = script(atoms := triclinic(), ELEMENTS, rest)
    nnp_uq.run_lammps("run", lmp=lammps.command(2), learning=QUICK, **settings)
    total = np.loadtxt("s.dump", skiprows=9).sum(0)[[0, 1, 2, 5, 4, 3]]
    assert total * units.bar / atoms.cell.volume == pytest.approx(EMT().get_stress(atoms), abs=1e-6)


SEMI_GRAND = "fix swap all atom/swap 1 4 1 1000 semi-grand yes types 1 2 mu {} 0\n"


def test_semi_grand_swaps_are_the_same_when_mu_moves_with_the_zero_of_energy(model_file):
    model, chains = load_model(model_file), []
    for shift in (0, -5000):
        energies = model.offsets.energies.copy()
        energies[79] += shift
        save_model(replace(model, offsets=replace(model.offsets, energies=energies)), "shifted.nnp")
        rest = SEMI_GRAND.format(shift - 0.5) + FRAMES + "run 5\n"
        lammps.run(exported("shifted.nnp", rest, allow_extrapolation=True), 2)
        chains.append([tuple(atoms.numbers) for atoms in frames()])
    assert chains[0] == chains[1] and len(set(chains[0])) > 2


def test_semi_grand_swaps_need_labels_of_several_compositions():
    rest = "fix swap all atom/swap 1 2 1 1000 types 1 2\nrun 2\nunfix swap\n"
    rest += SEMI_GRAND.format(0) + "run 2\n"
    text = exported(RELEASED / "v2/spaced.nnp", rest, allow_extrapolation=True)
    said = lammps.run(text, 2, fails=True)
    assert "train it on several compositions" in said and said.count("Loop time") == 1


def uncertainties(model, atoms):
    (calculator := NNPCalculator(model)).get_forces(atoms)
    return calculator.results["epistemic"]


@pytest.mark.parametrize(("ranks", "command"), [(1, "minimize 0 0 5 50"), (2, "run 5")])
def test_an_unknown_structure_stops_a_model_alone(model_file, ranks, command):
    atoms = triclinic()
    atoms.positions[-1] = atoms.positions[-2] + [0.7, 0, 0]
    epistemic = uncertainties(model_file, atoms)
    said = lammps.run(exported(model_file, command, atoms), ranks, fails=True)
    atom, value = re.findall(r"at step 0, atom (\d+) has an uncertainty of (\S+) eV", said)[0]
    assert int(atom) == epistemic.argmax() + 1
    assert float(value) == pytest.approx(epistemic.max(), rel=0.01)
    assert "nnp-uq lammps" in said and "--allow-extrapolation" in said


def test_a_run_on_familiar_ground_does_not_stop(model_file):
    rest = "minimize 0 0.1 5 20\nvelocity all create 600 1\nfix move all nve\nrun 200\n"
    assert "for 200 steps" in lammps.run(exported(model_file, rest, systems.crystal() * 2))


@pytest.mark.parametrize(
    "moving",
    [
        "fix squeeze all deform 1 x scale 0.8\nrun 10",
        "fix squeeze all deform 1 x scale 0.8\nfix swap all atom/swap 1 1 1 300 types 1 2\nrun 10",
        "fix squeeze all box/relax iso 2e6 vmax 0.01\nminimize 0 0 10 100",
    ],
    ids=["dynamics", "Monte Carlo", "minimisation"],
)
def test_a_run_stops_at_the_first_step_past_the_threshold(model_file, moving):
    rest = "dump a all custom 1 a.dump f_epistemic\nthermo_style custom step\n" + moving
    lammps.run(exported(model_file, rest, allow_extrapolation=True), 2)
    worst = largest_uncertainties("a.dump")
    threshold = (worst[-1] + worst[:-1].max()) / 2  # The last step has no next one to tell by.
    if "minimize" in moving:
        threshold = (worst[0] + worst.max()) / 2
    assert worst.max() > threshold > worst[0]
    said = lammps.run(exported(model_file, rest, threshold=threshold), 2, fails=True)
    assert f"at step {(worst > threshold).argmax()}, atom" in said


def largest_uncertainties(file):
    steps = Path(file).read_text().split("ITEM: TIMESTEP")[1:]
    return np.array([max(map(float, step.split("f_epistemic")[1].split())) for step in steps])


def test_rejected_monte_carlo_moves_stop_nothing(model_file):
    atoms = bulk("Cu", a=3.75, cubic=True) * 2
    atoms.symbols[::4] = "Au"
    threshold, tried = 1.01 * uncertainties(model_file, atoms).max(), atoms.copy()
    tried.symbols[[0, 1]] = "Cu", "Au"
    assert uncertainties(model_file, tried).max() > threshold
    rest = "fix swap all atom/swap 1 20 1 1 types 1 2\nthermo_style custom step\nrun 3\n"
    lammps.run(exported(model_file, rest, atoms, threshold=threshold), 2)


def test_a_line_search_that_overshoots_stops_nothing(model_file):
    atoms, tried = triclinic(), triclinic()
    threshold = 2 * uncertainties(model_file, atoms).max()
    tried.positions += NNPCalculator(model_file).get_forces(atoms)  # 1 Å for each eV/Å
    assert uncertainties(model_file, tried).max() > threshold
    rest = "min_modify dmax 10 line backtrack\nminimize 0 0 3 100\n"
    lammps.run(exported(model_file, rest, atoms, threshold=threshold), 2)


def test_an_uncalibrated_model_stops_also_from_a_file_without_a_threshold(model_file):
    model = load_model(model_file)
    save_model(replace(model, calibration=replace(model.calibration, frames=1)), "raw.nnp")
    lammps.run(text := exported("raw.nnp", "run 0\n", allow_extrapolation=True))
    potential = Path("potential.lmp")
    potential.write_text(potential.read_text().replace(", 'inf', '')", ")"))  # as format 2 wrote it
    assert "too few frames to calibrate" in lammps.run(text, fails=True)
