"""Messages and progress. Users' text is never read as markup."""

import logging
import time
from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from itertools import pairwise

from rich.console import Console
from rich.live import Live
from rich.text import Text

out = Console(markup=False, highlight=False, emoji=False)
_err = Console(stderr=True, markup=False, highlight=False, emoji=False)

# Seconds between updates: on a terminal, and in a log file, where it grows to the second value.
_LIVE_INTERVAL = 0.25
_LOG_INTERVALS = (5.0, 300.0)
_MOST_NOTES, _LEAST_SHARE, _STEADY = 400, 0.1, 1.3


def say(message: str, error: bool = False) -> None:
    (_err if error else out).print(message, soft_wrap=True)


class ConsoleHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        say(prefix + record.getMessage(), error=True)


class Pace:
    """Foretells the time left only while the pace is steady. A run that learns starts a hundred
    times slower than it goes on."""

    def __init__(self) -> None:
        self._times: list[float] = []
        self._shares: list[float] = []

    def note(self, now: float, done: float) -> None:
        if self._shares and done < self._shares[-1]:  # Each stage of a job has its own pace.
            self._times, self._shares = [], []
        if len(self._times) > _MOST_NOTES:
            self._times, self._shares = self._times[::2], self._shares[::2]
        if not self._times or now - self._times[-1] > (now - self._times[0]) / _MOST_NOTES:
            self._times.append(now)
            self._shares.append(done)

    def seconds_left(self) -> float | None:
        """If the last three quarters of the time so far were alike, and covered enough."""
        times, shares = self._times, self._shares
        quarter = (times[-1] - times[0]) / 4
        marks = [
            shares[min(bisect_left(times, times[0] + n * quarter), len(times) - 1)]
            for n in (1, 2, 3)
        ]
        gains = [after - before for before, after in pairwise([*marks, shares[-1]])]
        if sum(gains) < _LEAST_SHARE * (1 - shares[0]) or max(gains) > _STEADY * min(gains):
            return None
        return (1 - shares[-1]) * 3 * quarter / sum(gains) if sum(gains) else None


@contextmanager
def progress_line() -> Iterator[Callable[[float | None, str], None]]:
    """Give a function of the share done and a status; it adds the time left, if that is known."""
    started, due, pace = time.monotonic(), 0.0, Pace()
    live = Live(console=_err, auto_refresh=False)

    def show(share: float | None, status: str) -> None:
        nonlocal due
        pace.note(now := time.monotonic(), done := share or 0.0)
        if now < due and done < 1:
            return
        if done < 1 and (left := pace.seconds_left()) is not None:
            status += f"  about {timedelta(seconds=round(left))} left"
        line = status if share is None else f"{done:4.0%}  {status}"
        if _err.is_terminal:
            live.update(Text(line), refresh=True)
            due = now + _LIVE_INTERVAL
        else:
            say(line, error=True)
            due = now + min(max(_LOG_INTERVALS[0], (now - started) / 4), _LOG_INTERVALS[1])

    if _err.is_terminal:
        with live:
            yield show
    else:
        yield show
