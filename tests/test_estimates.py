"""What is measured on a stream of frames, against closed forms."""

import numpy as np
import pytest
from ase import Atoms, units
from ase.build import bulk
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter

from nnp_uq.analysis.averages import Averages
from nnp_uq.analysis.bands import WAVENUMBER
from nnp_uq.analysis.diffusion import Diffusion
from nnp_uq.analysis.observable import Estimate, Refusal, Sampling, Snapshot
from nnp_uq.analysis.series import drifts, equilibrated_from, error_of_series
from nnp_uq.analysis.spectra import Spectra
from nnp_uq.analysis.structure import Structure
from nnp_uq.workflows.analysis.measuring import measure
from nnp_uq.workflows.analysis.model_errors import by_checks, by_models
from nnp_uq.workflows.checks import Checks


def correlated(random, shape, memory):
    """Along the first axis, with unit variance."""
    noise = random.normal(size=(shape[0] + 500, *shape[1:]))
    return lfilter([(1 - memory**2) ** 0.5], [1, -memory], noise, axis=0)[500:]


def measured(kind, atoms, positions, *conditions, **columns):
    zeros, count = np.zeros_like(positions), len(positions)
    columns = {"momenta": zeros, "forces": zeros, "cell": [atoms.cell.array] * count} | columns
    columns.setdefault("energy", np.random.default_rng(0).normal(size=count))
    frames = (
        Snapshot(each, **{name: column[index] for name, column in columns.items()})
        for index, each in enumerate(positions)
    )
    results = measure([kind(Sampling(atoms, count, *conditions))], frames)
    return {" ".join(each.name): each for each in results}


@pytest.mark.parametrize("memory", [0, 0.9, 0.98])
def test_the_interval_of_a_correlated_mean_holds_the_truth_and_is_not_padded(memory):
    series = correlated(np.random.default_rng(1), (2000, 200), memory).T
    errors = np.array([*map(error_of_series, series)])
    assert np.mean(abs(series.mean(1)) < 1.96 * errors) > 0.92
    assert errors.mean() < 1.35 * series.mean(1).std()
    assert not any(map(drifts, series))


def test_a_transient_is_left_out_and_a_trend_is_seen():
    noise, time = correlated(np.random.default_rng(2), (4000,), 0.8), np.arange(4000)
    assert 400 < equilibrated_from(noise + 20 * np.exp(-time / 100)) < 1500
    assert drifts(noise + time / 1500)


def test_density_and_enthalpy():
    atoms, random = bulk("Cu", a=3.6, cubic=True), np.random.default_rng(3)
    cells = [atoms.cell.array * scale for scale in random.normal(1, 1e-4, 200)]
    positions, momenta = np.zeros((200, 4, 3)), np.ones((200, 4, 3))
    columns = {"cell": cells, "momenta": momenta, "energy": np.full(200, -8.0)}
    found = measured(Averages, atoms, positions, 1, 0, 300, 2.0, **columns)
    assert found["density"].value == pytest.approx(9.0467, abs=1e-3)
    expected = -2 + 1.5 / 63.546 + 2 * 3.6**3 / 4 / 160.2177
    assert found["enthalpy"].value == pytest.approx(expected, abs=1e-4)


@given(st.integers(1, 29), st.floats(0, 0.4))
def test_an_ideal_gas_has_no_structure_in_any_cell_or_mixture(argons, shear):
    atoms = Atoms(f"Ar{argons}Ne{30 - argons}", cell=[[12, 0, 0], [12 * shear, 12, 0], [0, 0, 12]])
    atoms.pbc, random = True, np.random.default_rng(argons)
    found = measured(Structure, atoms, random.uniform(-2, 2, (100, 30, 3)) @ atoms.cell.array)
    most = "Ar-Ar" if argons > 15 else "Ne-Ne"
    for pair, within in (("Ne-Ar", 0.15), (most, 0.07)):
        assert found[f"radial_distribution {pair}"].value[60:].mean() == pytest.approx(1, within)


def test_each_ion_of_fluorite_has_its_neighbours():
    atoms = bulk("CaF2", "fluorite", a=5.46, cubic=True) * 2
    shaken = atoms.positions + np.random.default_rng(4).normal(0, 0.06, (60, len(atoms), 3))
    found = measured(Structure, atoms, shaken)
    counts = [found[f"coordination {pair}"].value for pair in ("Ca-F", "F-Ca", "F-F", "Ca-Ca")]
    assert counts == pytest.approx([8, 4, 6, 12], abs=0.01)


def test_diffusion_by_element_is_green_and_kubos_despite_a_drift():
    atoms, random = Atoms("He200Ne200", cell=[20] * 3, pbc=True), np.random.default_rng(5)
    speeds = np.repeat([0.02, 0.01], 200)[:, None]  # Å/fs
    velocities = speeds * correlated(random, (3000, 400, 3), 0.5) + 0.05
    found = measured(Diffusion, atoms, 10 * velocities.cumsum(0), 10, 0)
    for symbol, speed in (("He", 0.02), ("Ne", 0.01)):
        truth, own = 0.1 * speed**2 * 10 * (0.5 + 0.5 / (1 - 0.5)), found[f"diffusion {symbol}"]
        assert abs(own.value - truth) < 3 * own.error < 0.06 * truth


@pytest.mark.parametrize("motion", ["caged", "ballistic"])
def test_what_does_not_diffuse_has_no_coefficient(motion):
    atoms, random = Atoms("Ar50", cell=[20] * 3, pbc=True), np.random.default_rng(6)
    paths = correlated(random, (1000, 50, 3), 0.7)
    if motion == "ballistic":
        paths = 0.1 * np.arange(1000)[:, None, None] * paths[0]
    assert "not diffusive" in measured(Diffusion, atoms, paths, 10, 0)["diffusion Ar"].why


def oscillator(spacing, frames=60_000):
    """A charge of 0.5 on a spring of 2,000 cm⁻¹, whose energy is always kT at 300 K."""
    atoms, omega = Atoms("H"), 2 * np.pi * 2000 / WAVENUMBER / units.fs
    phases = omega * units.fs * spacing * np.arange(frames)[:, None, None] + np.arange(3)
    mass = atoms.get_masses()[0]
    reach = (2 * units.kB * 300 / mass) ** 0.5 / omega
    positions = reach * np.sin(phases)
    columns = {"momenta": mass * omega * reach * np.cos(phases), "dipole": 0.5 * positions[:, 0]}
    columns["forces"] = -mass * omega**2 * positions
    return measured(Spectra, atoms, positions, spacing, 0.002, 300, **columns)


def test_a_charged_oscillator_has_its_frequency_and_intensity():
    found = oscillator(2.0, 12_000)
    for name in ("vibrational_bands", "infrared_bands"):
        assert found[f"{name} 1 frequency"].value == pytest.approx(2000, abs=0.5)
        assert f"{name} 2 frequency" not in found
    expected = 3 * 42.2561 * (0.5 * 4.80320) ** 2 / 1.008  # from debye² per Å² and amu
    assert found["infrared_bands 1 intensity"].value == pytest.approx(expected, rel=0.005)
    states = found["vibrational_spectrum total"]
    assert np.trapezoid(states.value, states.grid.values) == pytest.approx(3, rel=0.005)


def test_frames_too_far_apart_give_no_aliased_spectrum():
    (refusal,) = oscillator(10.0, 2000).values()
    assert isinstance(refusal, Refusal) and refusal.spacing < WAVENUMBER / 2000 / 2


def test_checks_move_a_mean_to_the_references():
    """The reference adds a pull to a spring, and a constant to its energy."""
    kt, pull, places = 0.025, 0.03, np.random.default_rng(7).normal(0, 0.1, 2000)
    gaps = 0.5 - pull * places
    checks = Checks([Atoms("H", [(x, 0, 0)]) for x in places], places**2 + gaps, gaps)
    functions = {pull * 0.1**2 / kt: lambda a, _: a.positions[0, 0], 0.5: lambda _, e: e}
    for truth, function in functions.items():
        found = by_checks(Estimate(("x",), "", 0, 0, of_structure=function), checks, kt)
        assert (found.shift, found.model_error) == pytest.approx((truth, truth), rel=0.1)


def test_other_models_count_beyond_their_sampling_and_all_must_give_the_number():
    random, own = np.random.default_rng(8), Estimate(("x",), "", 0.0, 0.0)
    others = [Estimate(("x",), "", value, 4.0) for value in random.normal(0, 5, 3000)]
    assert by_models(own, others).model_error == pytest.approx(3, rel=0.1)
    assert by_models(own, [*others, None]).model_error is None
