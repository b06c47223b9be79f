"""The budget of one decision, which all of its searches for a gang or for victims share.

Work is charged by what is asked for, as if nothing were cached, so a cache never changes where the
budget ends. A step is about a microsecond.
"""

from collections.abc import Iterator
from contextlib import contextmanager

DECISION_STEPS = 10_000_000
PLACING = 400  # one member
COUNTING = 5  # the members of one shape that one node would hold
VACATING = 50  # one node, or the removal of one pod

_UNLIMITED = 1 << 62


class Effort:
    """The steps that are left. Outside `of_a_decision` they do not run out."""

    def __init__(self, steps: int = _UNLIMITED, whole: "Effort | None" = None) -> None:
        """One that is part of a `whole` spends that too."""
        self._left, self._whole = steps, whole

    @contextmanager
    def of_a_decision(self) -> Iterator[None]:
        """Limit what the block may spend."""
        self._left = DECISION_STEPS
        try:
            yield
        finally:
            self._left = _UNLIMITED

    @property
    def is_spent(self) -> bool:
        """Whether searches must stop, so that their failure proves nothing."""
        return self._left < 0 or (self._whole is not None and self._whole.is_spent)

    def spend(self, steps: int) -> bool:
        """Count some steps before they are taken, and tell whether they can be afforded."""
        self._left -= steps
        if self._whole:
            self._whole.spend(steps)
        return not self.is_spent
