"""Ghost atoms' rows, copied from the ranks that own them.

Stock LAMMPS does that for a Python potential in Kokkos builds only. Without it each rank would
compute its ghosts anew, from a shell that grows by a cutoff with every layer.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

Routes = Mapping[int, np.ndarray]  # rows, by rank


class Halo:
    """Each method is collective. A rank's own atoms come first in its rows, and then its ghosts."""

    def __init__(self, ranks: Any) -> None:
        self._ranks = ranks  # an mpi4py communicator
        self._known: tuple[int, bytes] | None = None
        self._ghosts: Routes = {}
        self._lent: Routes = {}

    def follow(self, tags: np.ndarray, own: int) -> None:
        """Find the owners again if any rank's atoms have changed."""
        is_new, self._known = (now := (own, tags.tobytes())) != self._known, now
        if not self._ranks.allreduce(is_new):
            return
        owners, rows = self._look_up(tags[:own], tags[own:]).T
        by_owner = self._by_rank(owners)
        asked = self._ranks.alltoall([rows[each] for each in by_owner])
        self._ghosts = {rank: own + each for rank, each in enumerate(by_owner) if len(each)}
        self._lent = {rank: each for rank, each in enumerate(asked) if len(each)}

    def spread(self, rows: np.ndarray) -> None:
        for places, values in self._swap(rows, self._lent, self._ghosts):
            rows[places] = values

    def collect(self, rows: np.ndarray) -> None:
        """Add the ghosts' rows to their owners'."""
        for places, values in self._swap(rows, self._ghosts, self._lent):
            np.add.at(rows, places, values)

    def total(self, rows: np.ndarray) -> None:
        """Give each atom and its ghosts the sum of their rows."""
        self.collect(rows)
        self.spread(rows)

    def gathered(self, rows: np.ndarray) -> tuple[np.ndarray, int]:
        """All ranks' rows, and where these start among them."""
        parts = self._ranks.allgather(rows)
        return np.concatenate(parts), sum(map(len, parts[: self._ranks.rank]))

    def _look_up(self, own: np.ndarray, ghosts: np.ndarray) -> np.ndarray:
        """Each ghost's rank and row. No rank hears of all: tag t is listed on rank t % size."""
        ranks = self._ranks
        entries = np.column_stack([own, np.full(len(own), ranks.rank), np.arange(len(own))])
        listed = np.concatenate(
            ranks.alltoall([entries[each] for each in self._by_rank(own % ranks.size)])
        )
        listed, wanted = listed[listed[:, 0].argsort()], self._by_rank(ghosts % ranks.size)
        questions = ranks.alltoall([ghosts[each] for each in wanted])
        answers = ranks.alltoall(
            [listed[listed[:, 0].searchsorted(each), 1:] for each in questions]
        )
        found = np.empty((len(ghosts), 2), np.int64)
        found[np.concatenate(wanted)] = np.concatenate(answers)
        return found

    def _by_rank(self, ranks: np.ndarray) -> list[np.ndarray]:
        ends = np.bincount(ranks, minlength=self._ranks.size).cumsum()
        return np.split(ranks.argsort(kind="stable"), ends[:-1])

    def _swap(
        self, rows: np.ndarray, sent: Routes, received: Routes
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        outgoing = {rank: rows.take(places, 0) for rank, places in sent.items()}
        incoming = {
            rank: np.empty((len(places), *rows.shape[1:]), rows.dtype)
            for rank, places in received.items()
        }
        requests = [self._ranks.Irecv(values, rank) for rank, values in incoming.items()]
        requests += [self._ranks.Isend(values, rank) for rank, values in outgoing.items()]
        for request in requests:
            request.Wait()
        return zip(received.values(), incoming.values(), strict=True)
