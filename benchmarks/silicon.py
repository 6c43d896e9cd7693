"""Errors on silicon's test file, and the diamond crystal's equation of state."""

import numpy as np
from ase import units
from ase.build import bulk
from ase.eos import EquationOfState

import nnp_uq
from benchmarks import common
from benchmarks.models import trained
from nnp_uq.calculators import NNPCalculator


def main(data):
    path = trained(data, "silicon-default")
    scores = nnp_uq.evaluate(path, data / "silicon/test.xyz").summary()["overall"]
    calculator = NNPCalculator(path)
    cells = [bulk("Si", a=a) for a in np.linspace(5.36, 5.58, 9)]
    energies = [calculator.get_potential_energy(cell) for cell in cells]
    volume, _, modulus = EquationOfState(
        [cell.get_volume() for cell in cells], energies, "birchmurnaghan"
    ).fit()
    figures = {
        "minutes": f"{nnp_uq.inspect(path)['history']['training']['seconds'] / 60:.1f}",
        "energy MAE, meV/atom": f"{1e3 * scores['energy_mae']:.2f}",
        "force MAE, eV/Å": f"{scores['force_mae']:.3f}",
        "stress MAE, GPa": f"{scores['stress_mae'] / units.GPa:.2f}",
        "lattice constant, Å": f"{(4 * volume) ** (1 / 3):.3f}",
        "bulk modulus, GPa": f"{modulus / units.GPa:.1f}",
    }
    common.print_table(list(figures), [figures.values()])


if __name__ == "__main__":
    main(common.data_folder(__doc__))
