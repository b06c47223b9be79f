"""Gives each request a seat at its role's priority level. Admins need none."""

from typing import NoReturn

import anyio
from prometheus_client import Counter, Gauge, Histogram

from moorage_claim_api.access.access_file import Role
from moorage_claim_api.access.users import User
from moorage_claim_api.fairness.level import Level, Rejected, Seat
from moorage_claim_api.fairness.shares import PERIOD, Share, adjust

# The name, the shares and the lendable percentage of Kubernetes' own levels.
_LEVELS: dict[Role, tuple[str, int, int]] = {
    "node": ("node-high", 40, 25),
    "driver": ("system", 30, 33),
    "tenant": ("workload-low", 100, 90),
    "viewer": ("global-default", 20, 50),
}

_LABELS = ["priority_level"]
_NOMINAL = Gauge("apiserver_flowcontrol_nominal_limit_seats", "Seats before any lending", _LABELS)
_CURRENT = Gauge("apiserver_flowcontrol_current_limit_seats", "Seats in this period", _LABELS)
_RUNNING = Gauge("apiserver_flowcontrol_current_executing_seats", "Seats in use", _LABELS)
_QUEUED = Gauge("apiserver_flowcontrol_current_inqueue_requests", "Requests in queues", _LABELS)
_WAITED = Histogram(
    "apiserver_flowcontrol_request_wait_duration_seconds", "Time in a queue", _LABELS
)
_REJECTED = Counter("apiserver_flowcontrol_rejected_requests", "429s", [*_LABELS, "reason"])


class Gate:
    """Shares a fixed number of seats among the priority levels."""

    def __init__(self, seats: int) -> None:
        total = sum(shares for _, shares, _ in _LEVELS.values())
        self._seats = seats
        self._levels = {
            role: Level(name, Share.of(seats, shares, total, lendable))
            for role, (name, shares, lendable) in _LEVELS.items()
        }
        for level in self._levels.values():
            _export(level)

    async def enter(self, user: User, seconds: float) -> Seat | None:
        """Return a seat for a user's request, or None if that user needs none.

        It waits for at most a quarter of the request's time, and then raises `Rejected`.
        """
        if (level := self._levels.get(user.role)) is None:
            return None
        try:
            with _WAITED.labels(level.name).time():
                return await level.enter(user.name, seconds / 4)
        except Rejected as rejected:
            _REJECTED.labels(level.name, rejected.reason).inc()
            raise

    async def keep_adjusting(self) -> NoReturn:
        """Lend idle seats to busy levels, once in every period."""
        levels = list(self._levels.values())
        while True:
            await anyio.sleep(PERIOD)
            for level in levels:
                level.demand.end_period(anyio.current_time(), level.share)
            adjust([level.share for level in levels], self._seats)
            for level in levels:
                level.dispatch()


def _export(level: Level) -> None:
    _NOMINAL.labels(level.name).set(level.share.nominal)
    _CURRENT.labels(level.name).set_function(lambda: level.share.limit)
    _RUNNING.labels(level.name).set_function(lambda: level.running)
    _QUEUED.labels(level.name).set_function(lambda: level.demand.seats - level.running)
