"""Levels of theory through wrappers, and calculators whose settings cannot be read."""

import json
import subprocess
import sys

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, fcc111, molecule
from ase.calculators.calculator import Calculator
from ase.calculators.emt import EMT
from ase.calculators.lj import LennardJones
from ase.calculators.loggingcalc import LoggingCalculator
from ase.calculators.mixing import MixedCalculator, SumCalculator
from tblite.ase import TBLite

from nnp_uq.calculators import PySCFCalculator, name_level
from nnp_uq.data.level import from_format_1
from nnp_uq.errors import InputError, ReferenceFailed
from nnp_uq.reference.asking import ask, ask_by_name
from nnp_uq.reference.levels import level_of, needs_test, state_of
from nnp_uq.reference.naming import Reference

WATER = molecule("H2O")


class Spring(Calculator):
    """Its stiffness is not among its parameters, as a learned model's weights are not."""

    implemented_properties = ("energy", "forces")

    def __init__(self, stiffness=1.0):
        super().__init__()
        self.stiffness, self.calls = stiffness, 0

    def calculate(self, atoms, *rest):
        super().calculate(atoms, *rest)
        self.calls += 1
        forces = -self.stiffness * atoms.positions
        self.results = {"energy": -np.sum(forces * atoms.positions) / 2, "forces": forces}


class Scaled(EMT):
    def __init__(self, scale):
        super().__init__()
        self.scale = scale


class Stubborn(Spring):
    """It keeps its first answer where no reset reaches."""

    def calculate(self, atoms, *rest):
        super().calculate(atoms, *rest)
        self.results["energy"] = self.__dict__.setdefault("kept", np.random.default_rng().random())


class Relaxing(Spring):
    def calculate(self, atoms, *rest):
        atoms.positions *= 0.9
        super().calculate(atoms, *rest)


class Cutoff:
    def __init__(self, value):
        self.value = value

    def todict(self):
        return {"ecut": self.value}


def xtb(method="GFN2-xTB", **more):
    return TBLite(method=method, verbosity=0, **more)


def recorded(calculator):
    return json.loads(json.dumps(level_of(calculator, WATER)))


def compared(earlier, calculator):
    earlier = earlier if isinstance(earlier, dict) else recorded(earlier)
    return needs_test(earlier, level_of(calculator, WATER), "the store")


WRAPPERS = [
    lambda inner: SumCalculator([inner, LennardJones(epsilon=0.0)]),
    lambda inner: SumCalculator([MixedCalculator(LennardJones(), inner, 0.0, 1.0)]),
    LoggingCalculator,
]


@pytest.mark.parametrize("wrap", WRAPPERS)
def test_a_level_sees_through_wrappers(wrap):
    with pytest.raises(InputError, match=r"cannot be mixed.*GFN1"):
        compared(wrap(xtb()), wrap(xtb("GFN1-xTB")))
    assert compared(wrap(xtb()), wrap(xtb())) == (wrap is LoggingCalculator)


def test_weights_and_objects_belong_to_a_level():
    with pytest.raises(InputError, match="cannot be mixed"):
        compared(MixedCalculator(xtb(), EMT(), 1, 1), MixedCalculator(xtb(), EMT(), 1, 2))
    with pytest.raises(InputError, match="cannot be mixed"):
        compared(EMT(mode=Cutoff(300)), EMT(mode=Cutoff(500)))
    assert not compared(EMT(mode=Cutoff(300)), EMT(mode=Cutoff(300)))


@pytest.mark.parametrize(
    ("earlier", "calculator"),
    [
        (Spring(1), Spring(2)),
        (Scaled(1), Scaled(2)),
        (EMT(table=object()), EMT(table=object())),
        (SumCalculator([EMT(), Spring(1)]), SumCalculator([EMT(), Spring(2)])),
        (name_level(EMT(), "mine"), name_level(EMT(), "mine")),
        (Spring(), name_level(Spring(), "soft")),
        # As format 1 recorded them.
        ({"program": "sumcalculator"}, SumCalculator([xtb(), EMT()])),
        ({"program": "spring"}, Spring()),
        ({"program": "emt", "mode": "Cutoff"}, EMT(mode=Cutoff(300))),
    ],
)
def test_what_cannot_be_read_has_to_be_tested(earlier, calculator):
    assert compared(earlier, calculator)


def test_two_names_are_two_levels():
    soft, hard = (Reference(calculator=f"{__name__}.Spring", level=n) for n in ("soft", "hard"))
    with pytest.raises(InputError, match=r"named=soft.*named=hard"):
        compared(soft.build(), hard.build())


@pytest.mark.parametrize("wrap", WRAPPERS)
def test_the_state_reaches_a_wrapped_calculator(wrap):
    ion, calculator = WATER.copy(), wrap(xtb())
    ion.info.update(charge=1, spin=1)
    for atoms, state in ((WATER, (0, 0)), (ion, (1, 1)), (WATER, (0, 0))):
        answer = ask(calculator, atoms)
        expected = xtb(charge=state[0], multiplicity=state[1] + 1).get_potential_energy(WATER)
        assert answer.state == state
        assert answer.frame.energy == pytest.approx(expected, abs=1e-6)


def test_a_state_that_would_be_ignored_is_refused():
    ion = WATER.copy()
    ion.info["charge"] = -2
    with pytest.raises(InputError, match="LennardJones would ignore"):
        state_of(LennardJones(), ion)
    with pytest.raises(InputError, match="give PySCF that too"):
        level_of(SumCalculator([PySCFCalculator(), xtb(charge=2)]), WATER)


class Universal(Spring):
    """As UMA does, it reads the spin as a multiplicity."""

    def calculate(self, atoms, *rest):
        super().calculate(atoms, *rest)
        self.results["energy"] = 10 * atoms.info.get("charge", 0) + atoms.info.get("spin", 1)


def test_an_outside_calculator_gets_the_state_in_its_own_terms_or_is_refused():
    singlet, triplet, ion = (WATER.copy() for _ in range(3))
    singlet.info, triplet.info, ion.info = {"spin": 0}, {"spin": 2}, {"charge": 1, "mult": 2}
    assert ask(Universal(), singlet).frame.energy == 1
    for atoms in (triplet, ion, Atoms(WATER, charges=[1, 0, 0])):
        with pytest.raises(InputError, match=r"would ignore.*reads_spin_as"):
            ask(Universal(), atoms)
    told = Reference(calculator=f"{__name__}.Universal", reads_spin_as="multiplicity").build()
    assert [ask(told, atoms).frame.energy for atoms in (singlet, triplet, ion)] == [1, 3, 12]


def test_xtb_answers_for_a_stretched_salt_and_says_that_it_tried_twice(caplog):
    salts = (Atoms("NaCl", [(0, 0, 0), (0, 0, z)]) for z in (5.95, 6, 6.05))
    near, middle, far = (ask(xtb(), atoms).frame for atoms in salts)
    assert middle.forces[1, 2] == pytest.approx((near.energy - far.energy) / 0.1, abs=5e-3)
    assert "Trying again" in caplog.text


@pytest.mark.parametrize("wrap", [lambda inner: inner, *WRAPPERS])
def test_a_second_question_is_computed_anew(wrap):
    spring = Spring()
    calculator = wrap(spring)
    first = ask(calculator, WATER)
    spring.stiffness = 2
    assert ask(calculator, WATER).frame.energy == pytest.approx(2 * first.frame.energy)
    assert spring.calls == 2


def test_a_worker_builds_its_calculator_anew_for_a_second_question():
    named = Reference(calculator=f"{__name__}.Stubborn").model_dump_json()
    first, other, again = (ask_by_name(named, a) for a in (molecule("NH3"), WATER, WATER))
    assert first.frame.energy == other.frame.energy != again.frame.energy


def test_a_worker_labels_without_torch():
    code = """if True:
        import sys
        from ase.build import molecule
        from nnp_uq.reference.asking import Reference, ask_by_name
        for name in ("xtb", "hf/sto-3g"):
            ask_by_name(Reference.named(name).model_dump_json(), molecule("H2"))
        assert "torch" not in sys.modules"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_sum_is_labelled_with_the_energy_that_its_forces_belong_to():
    smeared = {"basis": "sto-3g", "grid_level": 0, "smearing": 1.5, "conv_tol": 1e-11}
    parts = [
        {"calculator": "nnp_uq.calculators.PySCFCalculator", "arguments": smeared},
        {"calculator": f"{__name__}.Spring"},  # It has no free energy.
    ]
    named = {"calculator": "ase.calculators.mixing.SumCalculator", "arguments": {"calcs": parts}}
    calculator = Reference.parse(named).build()
    near, middle, far = (
        ask(calculator, Atoms("H2", [(0, 0, 0), (0, 0, z)])).frame for z in (1.499, 1.5, 1.501)
    )
    assert middle.forces[1, 2] == pytest.approx((near.energy - far.energy) / 2e-3, abs=1e-4)


def test_a_failure_inside_a_wrapper_is_a_failure():
    spring = Spring()
    spring.converged = False
    with pytest.raises(ReferenceFailed, match="did not converge"):
        ask(SumCalculator([EMT(), spring]), WATER)
    with pytest.raises(ReferenceFailed, match="moved the atoms"):
        ask(Relaxing(), WATER)


def test_xtb_is_retried_inside_a_wrapper_and_left_as_it_was():
    hasty = xtb(max_iterations=2)
    answer = ask(SumCalculator([hasty]), WATER)
    assert answer.frame.energy == pytest.approx(xtb().get_potential_energy(WATER), abs=1e-4)
    assert hasty.parameters == xtb(max_iterations=2).parameters


@pytest.mark.parametrize("pbc", [(1, 1, 0), (0, 0, 1)])
def test_xtb_refuses_a_cell_that_it_would_close(pbc):
    atoms = WATER.copy()
    atoms.cell, atoms.pbc = [4, 4, 4], pbc
    for calculator in (xtb(), SumCalculator([xtb()])):
        with pytest.raises(InputError, match="periodic in all three"):
            level_of(calculator, atoms)


IODIDE, SLAB = Atoms("HI", [(0, 0, 0), (0, 0, 1.6)]), fcc111("Al", (1, 1, 2), vacuum=5)
METAL = {"basis": "gth-szv", "smearing": 0.1}


def format_1(settings, atoms):
    level = {"program": "pyscf", "xc": "pbe", "basis": "def2-svp", "charge": 0, "spin": 0}
    kind = {"pseudo": "gth-pbe", "kpts": [1, 1, 1]} if atoms.pbc.any() else {"ecp": "auto"}
    return from_format_1(level | kind | settings, [atoms])


@pytest.mark.parametrize(
    ("settings", "atoms"),
    [
        ({"basis": "ccecp-cc-pvdz"}, WATER),
        ({"basis": {"O": "bfd-vdz", "H": "sto-3g"}}, WATER),
        ({"basis": "def2-mtzvp"}, IODIDE),
        ({"basis": "aug-cc-pvdz-pp"}, Atoms("Ag2", [(0, 0, 0), (0, 0, 2.5)])),
        ({"smearing": 0.1, "dispersion": "d3bj"}, WATER),
        ({"smearing": 0.1, "xc": "b3lyp-d3bj"}, WATER),
        ({"xc": "lda"}, WATER),
        ({"xc": "b973c"}, WATER),
        (METAL, bulk("Al")),
    ],
)
def test_wrong_labels_of_format_1_are_another_level(settings, atoms):
    with pytest.raises(InputError, match="cannot be mixed"):
        needs_test(format_1(settings, atoms), level_of(PySCFCalculator(**settings), atoms), "it")


@pytest.mark.parametrize(
    ("settings", "atoms"),
    [
        ({}, IODIDE),
        ({"basis": "def2-mtzvp"}, WATER),
        ({"basis": "ccecp-cc-pvdz", "ecp": "ccecp"}, WATER),
        ({"smearing": 0.1}, WATER),
        ({"dispersion": "d3bj"}, WATER),
        (METAL, bulk("Si")),
        (METAL | {"kpts": [2, 1, 1]}, bulk("Al")),
    ],
)
def test_right_labels_of_format_1_are_todays_level(settings, atoms):
    level = level_of(PySCFCalculator(**settings), atoms)
    assert not needs_test(format_1(settings, atoms), level, "it")
    assert from_format_1(level, [bulk("Al"), IODIDE]) == level


def test_slabs_that_xtb_labelled_in_format_1_are_another_level():
    earlier = {"program": "tblite", "charge": 0, "multiplicity": 1}
    assert not compared(from_format_1(earlier, [WATER, bulk("Al")]), xtb())
    with pytest.raises(InputError, match="taken as periodic"):
        compared(from_format_1(earlier, [WATER, SLAB]), xtb())


def test_a_structure_that_would_hang_the_reference_is_refused():
    for calculator in (xtb(), SumCalculator([xtb()])):
        with pytest.raises(InputError, match="too dense"):
            ask(calculator, bulk("C", a=1.0))
