"""Messages and progress. Users' text is never read as markup."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.live import Live
from rich.text import Text

out = Console(markup=False, highlight=False, emoji=False)
_err = Console(stderr=True, markup=False, highlight=False, emoji=False)

# Seconds between updates: on a terminal, and in a log file, where it grows to the second value.
_LIVE_INTERVAL = 0.25
_LOG_INTERVALS = (5.0, 300.0)


def say(message: str, error: bool = False) -> None:
    (_err if error else out).print(message, soft_wrap=True)


class ConsoleHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        say(prefix + record.getMessage(), error=True)


@contextmanager
def progress_line() -> Iterator[Callable[[float, str], None]]:
    """Give a function of the share done and a status; it adds the time left."""
    first: tuple[float, float] | None = None
    due = last = 0.0
    live = Live(console=_err, auto_refresh=False)

    def show(done: float, status: str) -> None:
        nonlocal first, due, last
        now = time.monotonic()
        if first is None or done < last:  # Each stage of a job has its own pace.
            first = now, done
        last = done
        if now < due and done < 1:
            return
        if done > first[1]:
            left = (now - first[0]) * (1 - done) / (done - first[1])
            status += f"  {timedelta(seconds=round(left))} left"
        line = f"{done:4.0%}  {status}"
        if _err.is_terminal:
            live.update(Text(line), refresh=True)
            due = now + _LIVE_INTERVAL
        else:
            say(line, error=True)
            due = now + min(max(_LOG_INTERVALS[0], (now - first[0]) / 4), _LOG_INTERVALS[1])

    if _err.is_terminal:
        with live:
            yield show
    else:
        yield show
