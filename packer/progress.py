"""Progress and notes on stderr: a live line on a terminal, a line every few seconds in a log."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

_LOG_EVERY_S = 10.0
_DRAW_EVERY_S = 0.1


def note(message: str) -> None:
    print(("\r\x1b[K" if sys.stderr.isatty() else "") + message, file=sys.stderr, flush=True)


@contextmanager
def progress(label: str, total: int | None, unit: str = "clips") -> Iterator[Callable[[int], None]]:
    """Yields a function to call with the number of items just finished. Quick jobs print nothing."""
    live = sys.stderr.isatty()
    started = shown = time.monotonic()
    done = 0

    def advance(count: int) -> None:
        nonlocal done, shown
        done += count
        now = time.monotonic()
        if now - shown < (_DRAW_EVERY_S if live else _LOG_EVERY_S):
            return
        shown = now
        rate = done / (now - started)
        line = f"{label}: {done:,}{f'/{total:,}' if total else ''} {unit}, {rate:,.1f}/s"
        if total and rate:
            line += f", {timedelta(seconds=round((total - done) / rate))} left"
        print(f"\r\x1b[K{line}" if live else line, end="" if live else "\n", file=sys.stderr, flush=True)

    try:
        yield advance
    finally:
        if live:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
