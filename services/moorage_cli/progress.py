"""A sign of life on stderr, for work that takes more than a moment."""

import sys
import threading
import time

import click

from moorage_cli import output

_QUIET_SECONDS = 1.0
_REDRAW_SECONDS = 0.2
_LOG_SECONDS = 10


class Progress:
    """Shows how far a block of work is. Call it with the part that is done, if that is known.

    On a terminal, a thread redraws one line, so it also counts the seconds of work that never
    reports. Elsewhere, each part that is reported may add a line.
    """

    def __init__(self, doing: str) -> None:
        self._doing = doing
        self._began = time.monotonic()
        self._next = self._began + _QUIET_SECONDS
        self._done: float | None = None
        self._ended = threading.Event()
        drawer = threading.Thread(target=self._draw, daemon=True)
        self._drawer = drawer if sys.stderr.isatty() else None

    def __call__(self, done: float) -> None:
        self._done = done
        if not self._drawer and time.monotonic() >= self._next:
            self._next = time.monotonic() + _LOG_SECONDS
            output.note(f"{self._doing}: {done:.0%}")

    def __enter__(self) -> "Progress":
        if self._drawer:
            self._drawer.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        if self._drawer:
            self._drawer.join()

    def _draw(self) -> None:
        if self._ended.wait(_QUIET_SECONDS):
            return
        while not self._ended.is_set():
            seconds = time.monotonic() - self._began
            how_far = f"{seconds:.0f} s" if self._done is None else f"{self._done:.0%}"
            click.echo(f"{self._doing}: {how_far}\x1b[K\r", err=True, nl=False)
            self._ended.wait(_REDRAW_SECONDS)
        click.echo("\x1b[K", err=True, nl=False)
