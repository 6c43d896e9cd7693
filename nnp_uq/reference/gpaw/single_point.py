"""Run by GPAW's Python on every MPI rank, so it imports nothing of nnp-uq."""

from contextlib import suppress
from pathlib import Path

from ase import Atoms
from ase.io import jsonio


def main() -> None:
    from gpaw import GPAW, mpi

    question = jsonio.decode(Path("question.json").read_text(), always_array=False)
    atoms = Atoms(**question["structure"])
    atoms.calc = GPAW(**{"txt": "gpaw.txt", **question["parameters"]})
    results = {
        "forces": atoms.get_forces(),
        "energy": atoms.get_potential_energy(),
        "free_energy": atoms.get_potential_energy(force_consistent=True),
    }
    if atoms.pbc.any():
        with suppress(NotImplementedError):  # Only plane waves have it.
            results["stress"] = atoms.get_stress()
    else:
        results["dipole"] = atoms.get_dipole_moment()
    if mpi.world.rank == 0:
        Path("answer.json").write_text(jsonio.encode(results))


if __name__ == "__main__":
    main()
