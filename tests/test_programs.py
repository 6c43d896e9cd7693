"""Programs that work through files. Stand-ins show what they are given."""

import os
import sys
from pathlib import Path

import numpy as np
import pytest
from ase import Atoms, units
from ase.build import bulk, fcc111, molecule

from nnp_uq.data.kpoints import fixed_meshes
from nnp_uq.errors import InputError, ReferenceFailed
from nnp_uq.executors.choice import open_executor
from nnp_uq.executors.executor import Task
from nnp_uq.executors.settings import ExecutorSettings
from nnp_uq.reference.asking import ask
from nnp_uq.reference.commands import mpi_ranks
from nnp_uq.reference.levels import level_of, needs_test
from nnp_uq.reference.naming import Reference
from nnp_uq.reference.programs.assembly import Assembly

READY = Path(__file__).parents[1] / "calculators"
SILICON = bulk("Si")
HYDROGEN = Atoms("H2", [(0, 0, 0), (0, 0, 0.74)])

ORCA = """
cp orca.inp ../last.inp
echo "$PWD $OMP_NUM_THREADS $(ls | xargs)" >>../calls
cat <<END
Number of atoms ... 2
CARTESIAN COORDINATES (ANGSTROEM)
---
  H 0.0 0.0 0.0
  H 0.0 0.0 0.74

FINAL SINGLE POINT ENERGY -1.1
ORCA TERMINATED NORMALLY
END
[ -e ../broken ] && exit 0
printf '%s\\n' '# The current gradient' 0 0 0.1 0 0 -0.1 '# The atomic' >orca.engrad
"""
CP2K = """
import os, sys
replies = {"VERSION": "CP2K Shell Version: 7.0", "LOAD": 1, "SET_POS_FILE": 0, "GET_E": -1.5}
replies |= {"GET_F": "6\\n0 0 1\\n0 0 -1\\n* END", "GET_STRESS": " ".join("100010001")}
print("* READY", flush=True)
for line in sys.stdin:
    order, *words = line.split()
    if order == "EXIT":
        break
    if order == "WRITE_FILE":
        name, count = input(), int(input())
        open(name, "w").writelines(input() + "\\n" for _ in range(count + 1))
    if order == "LOAD":
        open("threads", "w").write(os.environ["OMP_NUM_THREADS"])
        open(words[1], "w").write("SCF run NOT converged" if os.path.exists("broken") else "")
    if order in replies:
        print(replies[order])
    if order.isupper():
        print("* READY", flush=True)
"""


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    (tmp_path / "share/sssp/efficiency").mkdir(parents=True)
    monkeypatch.setenv("CONDA_PREFIX", str(tmp_path))
    monkeypatch.setenv("OMP_NUM_THREADS", "6")
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.chdir(tmp_path)


def script(name, text):
    Path(name).write_text(f"#!/bin/bash\n{text}\n")
    Path(name).chmod(0o700)


def ready(name, **changes):
    (file,) = READY.glob(f"{name}-*.yaml")
    reference = Reference.named(str(file))
    return reference.model_copy(update={"arguments": reference.arguments | changes}).build()


def kept(failure):
    return Path(str(failure.value).partition("Its files are kept in ")[2])


def test_each_call_has_a_clean_folder_which_is_kept_if_it_fails():
    script("orca", ORCA)
    calculator = ready("orca", profile={"command": "./orca"})
    for _ in range(2):
        forces = ask(calculator, HYDROGEN).frame.forces
    assert forces[1, 2] == pytest.approx(0.1 * units.Hartree / units.Bohr)
    assert not list(Path().glob("orca-*")) and calculator.directory == Path()
    Path("broken").touch()  # ORCA then ends without an error, and without a gradient.
    with pytest.raises(ReferenceFailed, match="forces not present") as failure:
        ask(calculator, HYDROGEN)
    assert (kept(failure) / "orca.out").exists()
    calls = [line.split() for line in Path("calls").read_text().splitlines()]
    assert len({folder for folder, *_ in calls}) == len(calls) == 3
    assert all(rest == ["3", "orca.err", "orca.inp", "orca.out"] for _, *rest in calls)
    assert os.environ["OMP_NUM_THREADS"] == "6"


def test_orca_is_told_the_state_and_asked_for_a_gradient():
    script("orca", ORCA)
    calculator = ready("orca", profile={"command": "orca"}, orcasimpleinput="PBE def2-SVP")
    ion, level = HYDROGEN.copy(), level_of(calculator, HYDROGEN)
    ion.info.update(charge=1, spin=1)
    assert ask(calculator, ion).state == (1, 1) and level_of(calculator, ion) == level
    assert "EnGrad" in (given := Path("last.inp").read_text()) and "*xyz 1 2" in given


def test_vasp_is_given_a_single_point_and_its_share_of_the_threads(monkeypatch):
    Path("potpaw_PBE/Si").mkdir(parents=True)
    Path("potpaw_PBE/Si/POTCAR").write_text("TITEL = PAW_PBE Si\nPOMASS = 28.085; ZVAL = 4.000\n")
    monkeypatch.setenv("VASP_PP_PATH", str(Path.cwd()))
    script("mpirun", "echo $OMP_NUM_THREADS >threads; exit 1")
    calculator = ready("vasp")
    level = level_of(calculator, SILICON)
    with pytest.raises(ReferenceFailed, match="returned an error") as failure:
        ask(calculator, SILICON)
    assert (kept(failure) / "threads").read_text() == "3\n"
    assert {"NSW = 0", "ISIF = 2"} < {*map(str.strip, (kept(failure) / "INCAR").open())}
    assert level_of(calculator, SILICON) == level


def test_cp2k_gives_no_label_unless_it_has_converged():
    Path("shell.py").write_text(CP2K)
    script("mpirun", f"exec {sys.executable} shell.py")
    calculator = ready("cp2k")
    answer = ask(calculator, SILICON)
    np.testing.assert_array_equal(answer.frame.stress, [-1, -1, -1, 0, 0, 0])
    assert Path("threads").read_text() == "3"
    assert ask(ready("cp2k", stress_tensor=False), SILICON).frame.stress is None
    assert not fixed_meshes(level_of(calculator, SILICON))
    with pytest.raises(InputError, match="vacuum"):
        level_of(calculator, fcc111("Si", (1, 1, 2), a=4, vacuum=1))
    Path("broken").touch()
    with pytest.raises(ReferenceFailed, match="did not converge") as failure:
        ask(calculator, SILICON)
    assert "EPS_SCF" in (given := (kept(failure) / "cp2k.inp").read_text())
    assert "SCHEME MONKHORST-PACK 9 9 9" in given and "KSPACING" in calculator.parameters.inp


@pytest.mark.parametrize(("cycles", "has_converged"), [(59, True), (60, False)])
def test_vasp_5_has_not_converged_when_it_runs_out_of_iterations(cycles, has_converged):
    lines = ["   NELM   =     60;   NELMIN=  2", f"---- Iteration    1(  {cycles})  ----"]
    Path("OUTCAR").write_text("\n".join([*lines, "aborting loop because EDIFF is reached"]))
    calculator = ready("vasp")
    calculator.converged = calculator.read_convergence()
    assert calculator.converged
    assert Assembly.of(calculator).program.has_converged == has_converged


@pytest.mark.parametrize("name", ["espresso", "gpaw", "vasp", "pbe-gth"])
def test_the_ready_files_take_cells_of_all_sizes(name):
    assert not fixed_meshes(level_of(ready(name), SILICON))


@pytest.mark.parametrize(("repeats", "mesh"), [(1, "8 8 8"), (2, "4 4 4")])
def test_pw_x_is_given_a_mesh_that_suits_the_cell(repeats, mesh):
    script("mpirun", "exit 1")
    with pytest.raises(ReferenceFailed) as failure:
        ask(ready("espresso"), SILICON * repeats)
    assert f"K_POINTS automatic\n{mesh}" in (kept(failure) / "espresso.pwi").read_text()


def test_the_level_of_pw_x_is_the_same_after_a_call_and_in_any_spelling():
    script("mpirun", "exit 1")
    calculator = ready("espresso", input_data={"ecutwfc": 20}, kspacing=None)
    level = level_of(calculator, SILICON)
    with pytest.raises(ReferenceFailed) as failure:
        ask(calculator, SILICON)
    assert "tstress          = .true." in (kept(failure) / "espresso.pwi").read_text()
    nested = {"SYSTEM": {"ecutwfc": 20}, "control": {"tstress": True}}
    assert level_of(calculator, SILICON) == level
    assert level_of(ready("espresso", input_data=nested, kspacing=None), SILICON) == level
    format_1 = {"program": "espresso", "pseudopotentials": level["pseudopotentials"]}
    assert not needs_test(format_1 | {"input_data": nested}, level, "it")
    assert needs_test(format_1 | {"input_data": "Namelist"}, level, "it")
    with pytest.raises(InputError, match="cannot be mixed"):
        needs_test(format_1 | {"input_data": {"ecutwfc": 30}}, level, "it")


def charged(atoms):
    atoms = atoms.copy()
    atoms.info["charge"] = -1
    return atoms


@pytest.mark.parametrize(
    ("name", "changes", "atoms", "message"),
    [
        ("vasp", {"nsw": 5}, SILICON, "single point"),
        ("vasp", {"nsw": 1, "ibrion": 0}, SILICON, "single point"),
        ("vasp", {"ibrion": 6}, SILICON, "single point"),
        ("vasp", {"ml_lmlff": True}, SILICON, "own force field"),
        ("vasp", {}, charged(SILICON), "would ignore"),
        ("espresso", {"input_data": {"calculation": "relax"}}, SILICON, "single point"),
        ("espresso", {"input_data": {"scf_must_converge": False}}, SILICON, "unconverged"),
        ("espresso", {"input_data": {"tot_charge": 1}}, charged(SILICON), "set to charge 1"),
        ("espresso", {}, charged(SILICON), "would ignore"),
        ("espresso", {}, bulk("Al"), "lacks a file for Al"),
        ("espresso", {}, fcc111("Si", (1, 1, 2), a=4, vacuum=1), "vacuum"),
        ("espresso", {"profile": {"command": "pw.x", "pseudo_dir": "no"}}, SILICON, "not a folder"),
        ("gpaw", {}, HYDROGEN, "needs a cell"),
        ("gpaw", {}, charged(SILICON), "would ignore"),
        ("orca", {"orcasimpleinput": "PBE TightOpt"}, HYDROGEN, "single point"),
        ("orca", {}, SILICON, "ignore the cell"),
        ("orca", {}, charged(molecule("H2O")), "do not fit"),
    ],
)
def test_what_would_give_a_wrong_label_is_refused(name, changes, atoms, message):
    with pytest.raises(InputError, match=message):
        level_of(ready(name, **changes), atoms)


@pytest.mark.parametrize(
    ("command", "ranks"),
    [
        ("pw.x -nk 2", 1),
        ("/opt/mpi/bin/mpirun -np 4 pw.x -nk 2", 4),
        ("nice -n 5 mpiexec -n 3 vasp", 3),
        ("srun --ntasks=16 vasp", 16),
        ("srun -N 2 vasp", 6),
        ("gpaw -P2 python", 2),
    ],
)
def test_ranks_are_read_from_a_command(command, ranks):
    assert mpi_ranks(command) == ranks


def test_a_worker_has_a_core_for_each_rank_and_the_users_own_python_path():
    with open_executor(ExecutorSettings(), ranks=3) as executor:
        ((_, environment), _) = executor.run([Task(own_environment)] * 2, count=6)
    assert environment["OMP_NUM_THREADS"] == "3"
    assert environment.get("PYTHONPATH") == os.environ.get("PYTHONPATH")


def own_environment():
    return dict(os.environ)
