import ase.io
import MDAnalysis
import numpy as np
import pytest
from ase import Atoms, units
from ase.calculators.calculator import Calculator
from MDAnalysis.analysis.msd import EinsteinMSD
from MDAnalysis.analysis.rdf import InterRDF

import nnp_uq
from nnp_uq.calculators import NNPCalculator
from nnp_uq.data.pairs import find_pairs
from nnp_uq.errors import InputError
from tests.systems import crystal


def length(atoms):
    return atoms.get_distance(0, 1)


class Pulled(Calculator):
    """The model, and a steady pull on the first two atoms."""

    implemented_properties = ("energy", "forces")

    def __init__(self, model, pull):
        super().__init__()
        self.predict, self.pull = NNPCalculator(model).get_property, pull

    def calculate(self, atoms, *rest):
        super().calculate(atoms, *rest)
        along = self.pull * (atoms.positions[1] - atoms.positions[0]) / length(atoms)
        energy = self.predict("energy", atoms) - self.pull * (length(atoms) - 2.3)
        self.results = {
            "energy": energy,
            "forces": self.predict("forces", atoms) + np.outer([-1, 1], along),
        }


def test_an_average_allows_for_correlation_and_shifts_to_the_reference(md, model_file, tmp_path):
    Atoms("Cu2", [(0, 0, 0), (0, 0, 2.3)]).write(tmp_path / "start.xyz")
    md(model=model_file, steps=3000, interval=1, friction=0.05, allow_extrapolation=True)
    run, found = tmp_path / "run", nnp_uq.average(tmp_path / "run", length, skip=100)
    values = [length(atoms) for atoms in ase.io.read(run / "trajectory.xyz", "100:")]
    assert (found.mean, found.frames) == (pytest.approx(np.mean(values)), 2901)
    assert found.error > 2 * np.std(values) / 2901**0.5
    assert found.shift is None and "cannot tell" in str(found)
    (run / "model.nnp").unlink()  # It would know that this reference is not its own.
    nnp_uq.audit(run, reference=Pulled(model_file, 0.05), checks=150)
    found = nnp_uq.average(run, length, skip=100)
    expected = 0.05 * np.var(values) / (units.kB * 300)
    assert abs(found.shift - expected) < 3 * found.shift_error < expected
    energy = nnp_uq.analyse(run, tmp_path / "numbers", skip=100)["potential_energy"]
    assert energy["model_error_from"] == "reference" and 0 < energy["model_error"] < 0.01
    with pytest.raises(InputError, match="one finite number"):
        nnp_uq.average(run, Atoms.get_positions)


@pytest.mark.filterwarnings("ignore")
def test_mdanalysis_gets_cell_time_velocities_and_uncertainty(md, cli, tmp_path):
    (crystal() * 3).write(tmp_path / "start.xyz")
    md(integrator="npt", steps=60, temperature=900, pressure_damping=100, allow_extrapolation=True)
    cli("export", "run", "-o", "a.h5md")
    frames = ase.io.read(tmp_path / "run/trajectory.xyz", ":")
    universe = MDAnalysis.Universe.empty(len(frames[0])).load_new(str(tmp_path / "a.h5md"))
    assert universe.trajectory.dt == pytest.approx(0.02) and len(universe.trajectory) == len(frames)
    for now, frame in zip(universe.trajectory, frames, strict=True):
        np.testing.assert_allclose(now.dimensions, frame.cell.cellpar(), rtol=1e-5)
        speeds = np.linalg.norm(frame.get_velocities(), axis=1) * 1000 * units.fs
        np.testing.assert_allclose(np.linalg.norm(now.velocities, axis=1), speeds, rtol=1e-4)
        np.testing.assert_allclose(now.data["epistemic"], frame.arrays["epistemic"], rtol=1e-5)
    rdf = InterRDF(universe.atoms, universe.atoms, nbins=8, range=(1.0, 5.0)).run().results
    lengths = np.concatenate([np.linalg.norm(find_pairs(f, 5.0).vectors, axis=1) for f in frames])
    np.testing.assert_allclose(rdf.count, 2 * np.histogram(lengths, 8, (1.0, 5.0))[0], atol=4)
    assert rdf.bins[rdf.rdf.argmax()] == 2.75
    msd = EinsteinMSD(universe, fft=False).run().results.timeseries
    moves = np.diff([frame.positions for frame in frames], axis=0)
    assert msd[1] == pytest.approx(np.square(moves).sum(2).mean(), rel=0.02)
    assert "a.h5md exists" in cli("export", "run", "-o", "a.h5md", status=1)
