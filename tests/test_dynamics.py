"""The integrators against closed forms, on springs and an ideal gas."""

import numpy as np
import pytest
from ase import Atoms, units
from ase.calculators.calculator import BaseCalculator
from ase.constraints import FixAtoms

from nnp_uq.dynamics.integrators import Dynamics, check_structure
from nnp_uq.errors import InputError
from nnp_uq.workflows.run_settings import MDSettings

THERMOSTATS = ["langevin", "bussi", "nose-hoover"]


class Springs(BaseCalculator):
    """Between all pairs, with a rest length of 1 Å."""

    implemented_properties = ("energy", "forces", "stress")

    def __init__(self, stiffness):
        super().__init__(use_cache=False)
        self.stiffness = stiffness

    def calculate(self, atoms, *_):
        arms = atoms.positions[:, None] - atoms.positions
        lengths = np.linalg.norm(arms, axis=-1) + np.eye(len(atoms))
        forces = -self.stiffness * ((1 - 1 / lengths)[..., None] * arms).sum(1)
        energy = self.stiffness / 4 * np.sum((lengths - 1) ** 2)
        self.results = {"energy": energy, "forces": forces, "stress": np.zeros(6)}


def tetrahedron():
    corners = np.array([(1, 1, 1), (1, -1, -1), (-1, 1, -1), (-1, -1, 1)]) / np.sqrt(8)
    return Atoms("HHeLiC", corners, calculator=Springs(4.0))


def settings_of(**changes):
    defaults = {"structure": "unused", "model": "unused", "temperature": 300, "timestep": 1.5}
    return MDSettings.parse({**defaults, "steps": 1, **changes}).resolved({})


def sample(atoms, measure, **changes):
    dynamics = Dynamics(atoms, settings_of(**changes), seed=0)
    return np.array([measure(dynamics) for step in dynamics.steps() if step])


@pytest.mark.parametrize("integrator", THERMOSTATS)
def test_each_vibration_of_a_molecule_holds_half_kt_after_a_ramp(integrator):
    atoms = tetrahedron()
    ramp = {"temperature": 100, "final_temperature": 300, "ramp_steps": 600}
    energies, kelvins = sample(
        atoms,
        lambda dynamics: (atoms.get_potential_energy(), dynamics.temperature),
        **ramp | {"integrator": integrator, "steps": 5000, "friction": 0.1, "damping": 12},
    ).T
    assert kelvins[:300].mean() == pytest.approx(150, rel=0.25)
    assert kelvins[700:].mean() == pytest.approx(300, rel=0.1)
    assert energies[700:].mean() == pytest.approx(6 * units.kB * 300 / 2, rel=0.12)


@pytest.mark.parametrize("integrator", [*THERMOSTATS, "nve"])
def test_no_integrator_moves_a_fixed_atom(integrator):
    atoms = tetrahedron()
    atoms.set_constraint(FixAtoms([3]))
    places = sample(atoms, lambda _: atoms.get_positions(), integrator=integrator, steps=50)
    moves = np.abs(places - tetrahedron().positions).max((0, 2))
    assert moves[3] == 0 and moves[:3].min() > 0.01


@pytest.mark.parametrize("integrator", ["npt", "npt-anisotropic"])
def test_an_ideal_gas_takes_its_volume(integrator):
    positions = np.random.default_rng(0).uniform(0, 8, (30, 3))
    atoms = Atoms("Ar30", positions, cell=[8, 8, 8], pbc=True, calculator=Springs(0.0))
    options = {"pressure": 0.2, "timestep": 5, "damping": 100, "pressure_damping": 300}
    volumes = sample(
        atoms, lambda _: atoms.get_volume(), integrator=integrator, steps=2000, **options
    )
    expected = 30 * units.kB * 300 / (0.2 * units.GPa)
    assert volumes[300:].mean() == pytest.approx(expected, rel=0.08)


def test_settings_that_would_be_ignored_are_refused():
    for changes, message in [
        ({"pressure": 1}, "needs the integrator npt"),
        ({"integrator": "nve", "final_temperature": 500}, "needs a thermostat"),
        ({"ramp_steps": 5}, "needs a final_temperature"),
    ]:
        with pytest.raises(InputError, match=message):
            settings_of(**changes)
    with pytest.raises(InputError, match="periodic"):
        check_structure(tetrahedron(), settings_of(integrator="npt"))


def test_by_default_atoms_in_a_cell_keep_their_momenta():
    """In an ideal gas nothing but the thermostat can change them."""

    def memory(**changes):
        atoms = Atoms(
            "Ar100", np.random.default_rng(0).uniform(0, 20, (100, 3)), calculator=Springs(0)
        )
        settings = settings_of(steps=100, timestep=5, **changes).with_thermostat(True, {})
        atoms.set_cell([20] * 3), atoms.set_pbc(True)
        momenta = [atoms.get_momenta().ravel() for _ in Dynamics(atoms, settings, 0).steps()]
        return np.corrcoef(momenta[0], momenta[-1])[0, 1]

    assert memory() > 0.999 and memory(friction=0.01) < 0.2


def test_a_molecule_and_an_earlier_run_keep_langevins_thermostat():
    assert settings_of().with_thermostat(False, {}).integrator == "langevin"
    assert settings_of().with_thermostat(True, {"integrator": "langevin"}).integrator == "langevin"
