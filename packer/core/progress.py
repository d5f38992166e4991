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
def status(line: Callable[[float], str]) -> Iterator[None]:
    """Shows `line(seconds so far)` while the block runs. A quick block prints nothing."""
    live, started, finished = sys.stderr.isatty(), time.monotonic(), threading.Event()

    def show() -> None:
        """It draws by the clock, so that a long clip or a loading model does not look like a hang."""
        while not finished.wait(_DRAW_EVERY_S if live else _LOG_EVERY_S):
            text = line(time.monotonic() - started)
            print(f"\r\x1b[K{text}" if live else text, end="" if live else "\n", file=sys.stderr, flush=True)

    ticker = threading.Thread(target=show, daemon=True)
    ticker.start()
    try:
        yield
    finally:
        finished.set()
        ticker.join()
        if live:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)


@contextmanager
def progress(label: str, total: int | None, unit: str = "clips") -> Iterator[Callable[[int], None]]:
    """Yields a function to call with the number of items just finished."""
    started, done = time.monotonic(), 0
    first_s, first_done = 0.0, 0  # the first report: it waited for processes to start, so the rest is faster

    def advance(count: int) -> None:
        nonlocal done, first_s, first_done
        done += count
        if not first_done:
            first_s, first_done = time.monotonic() - started, done

    def line(elapsed_s: float) -> str:
        text = f"{label}: {done:,}{f'/{total:,}' if total else ''} {unit} in {clock(elapsed_s)}"
        if done > first_done and elapsed_s > first_s:
            rate = (done - first_done) / (elapsed_s - first_s)
            text += f", {rate:,.1f}/s" + (f", {clock(max(total - done, 0) / rate)} left" if total else "")
        return text

    with status(line):
        yield advance


def clock(seconds: float) -> timedelta:
    return timedelta(seconds=round(seconds))
