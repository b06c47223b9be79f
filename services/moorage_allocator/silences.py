"""Which agents and holders of leases have fallen silent. No I/O: the time is passed in.

It has a clock of its own, which runs only while a heartbeat would have been heard. It lives for one
term, so a new leader gives everyone a full period.
"""

from collections.abc import Iterator
from typing import NamedTuple

from moorage_ledger.nodes.topology import MISSED_HEARTBEATS, agent_status
from moorage_ledger.state.state import State
from moorage_schemas.commands import LeaseExpired, NodeHeard, NodeSilent
from moorage_schemas.core import Pod
from moorage_schemas.meta import Key

# Ticks that are further apart mean that the allocator was busy or paused, and heard nothing.
_LONGEST_STEP = 1.0


class _Watch(NamedTuple):
    uid: str
    seconds: float
    heard_at: float


class Silences:
    """Tracks when each agent and lease holder was last heard."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._watches: dict[Key, _Watch] = {}
        self._silent: set[Key] = set()  # nodes that the ledger knows to be so
        self._clock = 0.0
        self._ticked_at: float | None = None
        for key in state.objects:
            self.changed(key)

    @property
    def is_watching(self) -> bool:
        """Tell whether anyone could fall silent, so that `tick` must be called."""
        return bool(self._watches)

    def changed(self, key: Key) -> None:
        """Call it for each object that a decision has changed."""
        entry = self._state.objects.get(key)
        view = entry.view if entry else None
        seconds: float | None = None
        self._silent.discard(key)
        if isinstance(view, Pod) and self._state.settings.mode == "standalone":
            seconds = view.lease_seconds
        elif (agent := agent_status(view)) and agent.silent:
            self._silent.add(key)
        elif agent:
            seconds = MISSED_HEARTBEATS * agent.heartbeat_seconds
        if not (view and seconds):
            self._watches.pop(key, None)
            return
        uid, old = view.metadata.uid, self._watches.get(key)
        self._watches[key] = _Watch(
            uid, seconds, old.heard_at if old and old.uid == uid else self._clock
        )

    def heard(self, key: Key) -> NodeHeard | None:
        """Note a sign of life. Gives the command to decide, if that is news."""
        if watch := self._watches.get(key):
            self._watches[key] = watch._replace(heard_at=self._clock)
        return NodeHeard(key.name) if key in self._silent else None

    def tick(self, now: float, *, caught_up: bool) -> list[NodeSilent | LeaseExpired]:
        """Move the clock on, and return a command for each who has been silent too long.

        `caught_up` says that the log has just answered, and that all it held at the last tick is
        taken.
        """
        last, self._ticked_at = self._ticked_at, now
        if last is None or not caught_up:
            return []
        # Only up to the last tick is it certain that nothing was sent.
        certain, self._clock = self._clock, self._clock + min(now - last, _LONGEST_STEP)
        return list(self._overdue(certain))

    def forgive(self) -> None:
        """Count everyone as just heard: after an outage of the log, all need time to connect."""
        self._ticked_at = None
        for key in self._watches:
            self.heard(key)

    def _overdue(self, clock: float) -> Iterator[NodeSilent | LeaseExpired]:
        for key, (uid, seconds, heard_at) in self._watches.items():
            if clock - heard_at > seconds:
                yield LeaseExpired(key, uid) if key.kind == "Pod" else NodeSilent(key.name)
