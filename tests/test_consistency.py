"""A reference whose forces do not belong to its energies."""

import ase.io
import pytest
from ase import units
from ase.build import molecule
from ase.calculators.emt import EMT
from tblite.ase import TBLite

import nnp_uq
from nnp_uq.active.first_labels import rattled_copies
from nnp_uq.data.frames import Frame
from nnp_uq.data.store import LabelStore
from nnp_uq.errors import ReferenceFailed
from nnp_uq.reference.asking import ask
from nnp_uq.reference.consistency import ForceCheck
from tests.manual import ROOT
from tests.systems import cluster, crystal


class Misread(EMT):
    factor = -1.0

    def calculate(self, *arguments):
        super().calculate(*arguments)
        self.results["forces"] = self.factor * self.results["forces"]


def labels_of(calculator, structures):
    return [ask(calculator, atoms).frame for atoms in structures]


def objections(frames, factor=1.0):
    check = ForceCheck()
    scaled = (Frame(f.atoms, f.energy, factor * f.forces, f.stress) for f in frames)
    return [found for row, frame in enumerate(scaled) if (found := check.objection(row, frame))]


SYSTEMS = [(molecule("H2O"), TBLite(verbosity=0)), (cluster(0, 0), EMT()), (crystal(0, 0), EMT())]


@pytest.mark.parametrize(("atoms", "calculator"), SYSTEMS)
def test_the_first_labels_show_a_wrong_sign_or_unit(atoms, calculator):
    frames = labels_of(calculator, [atoms, *rattled_copies(atoms, 0)][:10])
    assert not objections(frames)
    assert "gradients" in objections(frames, -1)[0]
    for factor in (units.Bohr / units.Hartree, units.Bohr, units.mol / units.kcal):
        assert "must be in eV/Å" in objections(frames, factor)[0]


@pytest.mark.parametrize("spread", [0.05, 0.15, 0.3])
@pytest.mark.parametrize(("atoms", "calculator"), SYSTEMS)
def test_large_rattles_raise_no_alarm(atoms, calculator, spread):
    copies = [atoms.copy() for _ in range(12)]
    for seed, copy in enumerate(copies):
        copy.rattle(spread, seed=seed)
    assert not objections(labels_of(calculator, [atoms, *copies]))


def test_a_pulay_stress_is_not_held_against_the_forces():
    start = crystal(0, 0)
    frames = labels_of(EMT(), [start, *rattled_copies(start, 0)])
    check = ForceCheck(has_plane_waves=True)
    for row, each in enumerate(frames):
        energy = each.energy + 0.04 * each.atoms.cell.volume
        assert not check.objection(row, Frame(each.atoms, energy, each.forces, each.stress))


def test_one_wrong_energy_is_not_held_against_the_reference():
    first, *others = labels_of(EMT(), [cluster(0, 0), *rattled_copies(cluster(0, 0), 0)])
    assert not objections([Frame(first.atoms, first.energy + 1.5, first.forces), *others])


def test_gradients_stop_a_command_which_goes_on_once_they_are_mended(tmp_path, monkeypatch):
    copies, store = [cluster(0, 0), *rattled_copies(cluster(0, 0), 0)][:12], tmp_path / "labels.db"
    ase.io.write(tmp_path / "few.xyz", copies[:3])
    ase.io.write(tmp_path / "all.xyz", copies)
    nnp_uq.label(tmp_path / "few.xyz", store, Misread())
    with pytest.raises(ReferenceFailed, match="seems to return gradients"):
        nnp_uq.label(tmp_path / "all.xyz", store, Misread())
    assert 3 < len(LabelStore(store)) < 12 and not LabelStore(store).frames()
    monkeypatch.setattr(Misread, "factor", 1.0)
    assert nnp_uq.label(tmp_path / "all.xyz", store, Misread()).computed == 12


def test_gradients_give_no_frequencies(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cluster(0, 0)[:4].write(tmp_path / "start.xyz")
    (tmp_path / "misread.yaml").write_text(f"calculator: {__name__}.Misread")
    with pytest.raises(ReferenceFailed, match="seems to return gradients"):
        nnp_uq.vibrations("start.xyz", "run", reference="misread.yaml", learning={"steps": 5})


def test_labels_at_a_minimum_and_at_its_saddle_accuse_no_reference(tmp_path):
    """The forces vanish at both, so they foretell nothing of the barrier."""
    ends = (ROOT / f"examples/{name}.xyz" for name in ("ammonia", "ammonia-inverted"))
    found = nnp_uq.neb(*ends, tmp_path, reference=TBLite(verbosity=0), learn=False)
    assert found.barrier == pytest.approx(0.265, abs=0.003)
