"""An implicit solvent's forces, and its place in the level of theory."""

from dataclasses import replace

import numpy as np
import pytest
from ase import Atoms, units
from ase.build import molecule
from pyscf import gto
from tblite.ase import TBLite

import nnp_uq
from nnp_uq.calculators import PySCFCalculator
from nnp_uq.errors import InputError
from nnp_uq.model.file import load_model
from nnp_uq.reference.asking import ask
from nnp_uq.reference.dft.solvation import solvated
from nnp_uq.reference.levels import level_of
from nnp_uq.reference.naming import Reference
from nnp_uq.reference.programs import xtb_solvents
from nnp_uq.training.long_range import wants_coulomb
from tests.manual import follow

SMALL = {"basis": "sto-3g", "grid_level": 1, "solvent": "water"}


def level(name, atoms=None):
    return level_of(Reference.named(name).build(), atoms or molecule("H2O"))


@pytest.mark.parametrize(
    "formula, calculator",
    [
        ("OH", lambda: PySCFCalculator(**SMALL, spin=1, xc="hf", solvent_model="cpcm")),
        ("HF", lambda: PySCFCalculator(**SMALL, smearing=2, solvent_model="pcm")),
        ("HF", lambda: PySCFCalculator(**SMALL | {"basis": "ccecp-cc-pvdz"}, xc="hf")),
        ("CH3OH", Reference.named("xtb/water").build),
        ("CH3OH", Reference.named("gfn1/thf").build),
    ],
)
def test_forces_are_the_slope_of_the_energy(formula, calculator):
    (atoms := molecule(formula)).rattle(0.05, seed=1)
    move, calculator = np.random.default_rng(0).normal(0, 5e-4, (len(atoms), 3)), calculator()
    sides = [Atoms(atoms.numbers, atoms.positions + sign * move) for sign in (-1, 1)]
    work = (ask(calculator, atoms).frame.forces * move).sum()
    fall = np.subtract(*(ask(calculator, side).frame.energy for side in sides))
    assert work == pytest.approx(fall / 2, abs=2e-4 * np.linalg.norm(move))


def test_an_ions_solvation_energy_is_borns():
    ion, settings = Atoms("Li"), {"xc": "hf", "basis": "sto-3g", "charge": 1}
    in_hexane = PySCFCalculator(**settings, solvent="hexane", solvent_model="pcm")
    gas, solvated = (ask(e, ion).frame.energy for e in (PySCFCalculator(**settings), in_hexane))
    radius, permittivity = 1.2 * 1.82, 1.8819  # Bondi's, as PCM scales it
    born = -units.Hartree * units.Bohr * (1 - 1 / permittivity) / (2 * radius)
    assert solvated - gas == pytest.approx(born, rel=0.005)


def test_smds_surface_term_does_not_depend_on_core_potentials():
    geometry = "O 0 0 0; H 0 0.76 0.59; H 0 -0.76 0.59"
    cored = gto.M(atom=geometry, basis="ccecp-cc-pvdz", ecp="ccecp")
    truth = gto.M(atom=geometry).RHF().SMD("water").with_solvent.get_cds()
    assert solvated(cored.RHF(), "water", "smd").with_solvent.get_cds() == pytest.approx(truth)


def test_each_solvent_is_one_level_and_the_gas_is_as_it_was():
    assert level("xtb") == {"program": "tblite"}
    assert level("pbe/sto-3g") == {
        "program": "pyscf",
        "xc": "pbe",
        "basis": "sto-3g",
        "ecp": "auto",
    }
    for method in ("xtb", "pbe/sto-3g"):
        assert level(f"{method}/H2O") == level(f"{method}/water") != level(method)
        assert level(f"{method}/DCM") == level(f"{method}/dichloromethane")
        assert level(f"{method}/thf") != level(f"{method}/water")
    pcm = PySCFCalculator(**SMALL, solvent_model="pcm")
    assert level_of(pcm, molecule("H2O")) != level("pbe/sto-3g/water")


def test_tblite_knows_every_solvent_that_is_offered():
    with pytest.raises(InputError, match="choose from") as refusal:
        xtb_solvents.alpb("honey")
    names = str(refusal.value).partition("choose from ")[2].split(", ")
    for method in ("gfn1", "gfn2"):
        levels = [level(f"{method}/{name}") for name in names]
        assert [each["solvation"][1] for each in levels] == names


def test_what_cannot_be_solvated_is_refused():
    boxed = molecule("H2O", cell=[9] * 3, pbc=True)
    for name, atoms, message in [
        ("xtb/water", boxed, "this structure is periodic"),
        ("pbe/gth-szv/water", boxed, "this structure is periodic"),
        ("pbe/sto-3g/watr", None, "did you mean 'water'"),
        ("pbe/sto-3g/water/thf", None, "no solvent 'water/thf'"),
    ]:
        with pytest.raises(InputError, match=message):
            level(name, atoms)
    with pytest.raises(InputError, match="needs a solvent"):
        PySCFCalculator(solvent_model="pcm")
    with pytest.raises(InputError, match="cannot take the solvation"):
        level_of(TBLite(solvation=["alpb", "pyridine"]), molecule("H2O"))


def test_a_box_of_clusters_takes_no_implicit_solvent(tmp_path):
    (molecule("H2O", cell=[3.1] * 3, pbc=True) * 4).write(start := tmp_path / "box.xyz")
    settings = {"steps": 1, "temperature": 300, "timestep": 0.5, "region_atoms": 30}
    with pytest.raises(InputError, match="this structure is periodic"):
        nnp_uq.run_md(tmp_path / "run", structure=start, reference="xtb/water", **settings)


def test_a_solvents_labels_and_model_stay_apart_from_the_vacuum(tmp_path):
    settings = {"learning": {"steps": 2}, "workers": 1}
    nnp_uq.vibrations(molecule("H2O"), wet := tmp_path / "wet", reference="xtb/water", **settings)
    for given in ({"labels": wet}, {"model": wet / "model.nnp"}):
        with pytest.raises(InputError, match=r"levels of theory cannot be mixed.*water"):
            nnp_uq.relax(molecule("H2O"), tmp_path / "dry", reference="xtb", **given)
    model = load_model(wet / "model.nnp")
    assert model.long_range == "auto" and model.coulomb is None
    assert wants_coulomb(replace(model, long_range="on"))
    assert wants_coulomb(replace(model, level=level("xtb")))
    summed = {"program": "sumcalculator", "parts": [level("pbe/sto-3g/water")]}
    assert not wants_coulomb(replace(model, level=summed))


@pytest.mark.slow
def test_the_pages_on_solvents_and_thermochemistry(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for page, said in (("solvents", "a solute at 1 mol/L"), ("thermochemistry", "gas at 1 atm")):
        assert said in list(follow(f"docs/{page}.md").values())[-1]
