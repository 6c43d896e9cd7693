"""The pair style of a learning run: each step's forces wait for the run's word."""

import time
from collections.abc import Sequence
from multiprocessing.connection import Client
from typing import Any

import numpy as np

from nnp_uq.engines import messages
from nnp_uq.engines.messages import Reply, Step
from nnp_uq.engines.pair import PairStyle
from nnp_uq.errors import InputError
from nnp_uq.model.file import load_model

_LONGEST_NAP = 0.01  # s


class Line:
    """From all ranks to the run, through the first."""

    def __init__(self, ranks: Any, address: str) -> None:
        self.ranks = ranks
        self._connection = Client(address, "AF_UNIX") if ranks.rank == 0 else None

    def ask(self, message: Any) -> Any:
        answer = None
        if self._connection is not None:
            try:
                self._connection.send(message)
                answer = self._connection.recv()
            except (EOFError, OSError):
                raise InputError("the run has ended, so LAMMPS does") from None
        # A rank that waited inside MPI would spin, on a core that the reference needs.
        arrival, started = self.ranks.Ibarrier(), time.monotonic()
        while not arrival.Test():
            time.sleep(min((time.monotonic() - started) / 10, _LONGEST_NAP))
        return self.ranks.bcast(answer)


class LearningPairStyle(PairStyle):
    def __init__(self, lmp: Any, elements: Sequence[str], cutoff: float, line: Line) -> None:
        super().__init__(lmp, elements, cutoff)
        self._line = line
        self.model_file: str | None = None
        self.timestep: int | None = None  # of the last forces, while a `run` is under way
        self.restart: str | None = None  # that the run has asked for, and halted LAMMPS for
        self.fixes: tuple[str, ...] = ()
        self._tallied: int | None = None

    def load(self, file: str | None) -> None:
        if file is not None:
            self.use(load_model(file))
            self.model_file = file

    def _compute(self, data: Any) -> None:
        ranks, own = self._line.ranks, self._lmp.extract_setting("nlocal")
        table, virials, tags = self._table(own), np.zeros((own, 3, 3)), self._column("id", own)
        if self._domain is not None:
            found = self._evaluate(data, self._domain)
            table[:, messages.FORCE], table[:, messages.ENERGY] = found.forces, found.energies
            table[:, messages.EPISTEMIC : messages.CHARGE] = np.column_stack(found[3:6])
            table[:, messages.CHARGE] = np.nan if found.charges is None else found.charges
            virials = found.virials
        step, order = None, np.empty(0, np.int64)
        if parts := ranks.gather((tags, table, virials.sum(0))):
            all_tags, tables, totals = zip(*parts, strict=True)
            order = (joined := np.concatenate(all_tags)).argsort()
            _, cell, pbc = self._box()
            step = Step(
                np.concatenate(tables)[order],
                cell,
                pbc,
                np.sum(totals, 0),
                self._elapsed(),
                self.fixes,
            )
            order = joined[order]
        reply: Reply = self._line.ask(step)
        if (amendment := reply.amendment) is None:
            energies, forces = table[:, messages.ENERGY].copy(), table[:, messages.FORCE]
            self._give(data, energies, forces, virials, table[:, messages.EPISTEMIC])
        else:
            rows = ranks.bcast(order).searchsorted(tags)
            energies, forces = amendment.energies[rows], amendment.forces[rows]
            virials = virials + amendment.virial / len(amendment.forces)
            self._give(data, energies, forces, virials, amendment.epistemic[rows])
        self._charge = reply.charge
        self.load(reply.model)
        if self.timestep is not None:
            self.timestep = self._lmp.extract_global("ntimestep")
            self._halt_for(reply.restart)

    def _halt_for(self, restart: str | None) -> None:
        """A run goes on with a line of output, so it halts only after a step that tallies all."""
        assert self.timestep is not None
        if restart is not None and self._tallied == self.timestep:
            self.restart = restart
            self._lmp.force_timeout()
        elif restart is not None:
            self._tallied = self.timestep + 1
            self._lmp.addstep_compute_all(self._tallied)

    def _elapsed(self) -> float:
        if self.timestep is None:
            return 0.0
        steps = self._lmp.extract_global("ntimestep") - self.timestep
        return 1000 * self._lmp.extract_global("dt") * steps

    def _table(self, own: int) -> np.ndarray:
        """With the atoms as they would lie had none been wrapped into the box."""
        lmp, table = self._lmp, np.zeros((own, messages.COLUMNS))
        types, (corner, cell, _) = self._column("type", own), self._box()
        bits, mask, middle = map(lmp.extract_setting, ("IMGBITS", "IMGMASK", "IMGMAX"))
        images = (self._column("image", own)[:, None] >> bits * np.arange(3) & mask) - middle
        has_own_masses = lmp.extract_setting("rmass_flag")
        masses = (
            self._column("rmass", own) if has_own_masses else lmp.numpy.extract_atom("mass")[types]
        )
        table[:, messages.NUMBER], table[:, messages.MASS] = self._numbers[types], masses
        table[:, messages.POSITION] = self._column("x", own) - corner + images @ cell
        table[:, messages.VELOCITY] = self._column("v", own)
        return table
