"""GPAW in a Python of its own, where it can run under MPI."""

import shlex
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

from ase import Atoms
from ase.calculators.calculator import Calculator, all_changes
from ase.io import jsonio

from nnp_uq.errors import InputError, ReferenceFailed

_SCRIPT = Path(__file__).with_name("single_point.py")


class GPAWCalculator(Calculator):
    """`command` is followed by a script's name. The other keywords are GPAW's, as plain values."""

    implemented_properties: ClassVar[list[str]] = ["energy", "free_energy", "forces", "stress"]  # type: ignore[misc]
    discard_results_on_any_change = True

    def __init__(self, command: str = "gpaw python", directory: str | Path = ".", **gpaw: Any):
        self.command = command
        super().__init__(directory=directory, **gpaw)

    def calculate(
        self,
        atoms: Atoms | None = None,
        properties: Sequence[str] = ("energy",),
        system_changes: Sequence[str] = all_changes,
    ) -> None:
        super().calculate(atoms, properties, system_changes)
        assert self.atoms is not None
        if self.results and not system_changes:  # One run gives all that its mode has.
            return
        folder, atoms, self.results = Path(self.directory), self.atoms, {}
        structure = {
            "numbers": atoms.numbers,
            "positions": atoms.positions,
            "cell": atoms.cell.array,
            "pbc": atoms.pbc,
            "magmoms": atoms.get_initial_magnetic_moments(),
        }
        question = {"structure": structure, "parameters": dict(self.parameters)}
        (folder / "question.json").write_text(jsonio.encode(question))
        (answer := folder / "answer.json").unlink(missing_ok=True)
        shutil.copy(_SCRIPT, folder)
        self._run(folder)
        self.results = jsonio.decode(answer.read_text())

    def _run(self, folder: Path) -> None:
        words, errors = shlex.split(self.command), folder / "errors.txt"
        with errors.open("w") as output:
            try:
                status = subprocess.call(
                    [*words, _SCRIPT.name],
                    cwd=folder,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=subprocess.STDOUT,
                )
            except FileNotFoundError:
                raise InputError(f"there is no {words[0]} here to start GPAW with") from None
        if status:
            causes = [line for line in errors.read_text().splitlines() if "Error" in line]
            cause = causes[-1].strip() if causes else f"exit code {status}"
            raise ReferenceFailed(f"GPAW failed: {cause}")
