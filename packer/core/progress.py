"""Progress and notes on stderr: a live line on a terminal, a line every few seconds in a log."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

_LOG_EVERY_S = 10.0
_DRAW_EVERY_S = 0.5


def note(message: str) -> None:
    print(("\r\x1b[K" if sys.stderr.isatty() else "") + message, file=sys.stderr, flush=True)


@contextmanager
def progress(label: str, total: int | None, unit: str = "clips") -> Iterator[Callable[[int], None]]:
    """Yields a function to call with the number of items just finished. Quick jobs print nothing."""
    live = sys.stderr.isatty()
    started = time.monotonic()
    done = 0
    finished = threading.Event()

    def advance(count: int) -> None:
        nonlocal done
        done += count

    def show() -> None:
        """By the clock, not by the item: a long clip or a loading model must not look like a hang."""
        while not finished.wait(_DRAW_EVERY_S if live else _LOG_EVERY_S):
            elapsed_s = time.monotonic() - started
            line = f"{label}: {done:,}{f'/{total:,}' if total else ''} {unit} in {_clock(elapsed_s)}"
            if done:
                line += f", {done / elapsed_s:,.1f}/s"
            if done and total:
                line += f", {_clock(max(total - done, 0) * elapsed_s / done)} left"
            print(f"\r\x1b[K{line}" if live else line, end="" if live else "\n", file=sys.stderr, flush=True)

    ticker = threading.Thread(target=show, daemon=True)
    ticker.start()
    try:
        yield advance
    finally:
        finished.set()
        ticker.join()
        if live:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)


def _clock(seconds: float) -> timedelta:
    return timedelta(seconds=round(seconds))
