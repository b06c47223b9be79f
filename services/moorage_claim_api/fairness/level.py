"""One priority level: its seats, and shuffle-sharded queues that are served fairly."""

import hashlib
from collections import Counter, deque
from functools import lru_cache

import anyio

from moorage_claim_api.fairness.shares import Demand, Share

QUEUES, HAND, QUEUE_LENGTH = 64, 8, 50
_GUESS = 0.003  # seconds that a request is charged until its real cost is known
_LONGEST_RETRY = 32


class Rejected(Exception):
    """A request got no seat, and should be sent again after so many seconds."""

    def __init__(self, reason: str, retry_after: int) -> None:
        self.reason, self.retry_after = reason, retry_after


@lru_cache(maxsize=8192)
def hand_of(level: str, flow: str) -> tuple[int, ...]:
    """Return the queues that a flow may use. Two flows seldom have all of theirs in common."""
    value = int.from_bytes(hashlib.sha256(f"{level}\0{flow}".encode()).digest()[:8], "little")
    left = list(range(QUEUES))
    hand = []
    for _ in range(HAND):
        value, index = divmod(value, len(left))
        hand.append(left.pop(index))
    return tuple(hand)


class _Queue:
    def __init__(self) -> None:
        self.waiting: deque[Seat] = deque()
        self.running = 0
        self.served = 0.0  # seat-seconds, on a scale that all busy queues share


class Seat:
    """One request's place in a queue and, once it is granted, its right to run."""

    def __init__(self, level: "Level", queue: _Queue, flow: str) -> None:
        self.queue = queue
        self.flow = flow
        self.granted = anyio.Event()
        self.since = 0.0
        self._level: Level | None = level

    def release(self) -> None:
        """Give up the seat, or the place in the queue. Only the first call counts."""
        if self._level:
            self._level.leave(self)
            self._level = None


class Level:
    """Hands one priority level's seats to the requests that wait, fairly among flows."""

    def __init__(self, name: str, share: Share) -> None:
        self.name = name
        self.share = share
        self.demand = Demand(anyio.current_time())
        self.running = 0
        self._queues = [_Queue() for _ in range(QUEUES)]
        self._backlogged: dict[_Queue, None] = {}
        self._held: Counter[str] = Counter()  # seats, by flow
        self._progress = 0.0  # where the last request that was dispatched stood
        self._turn = 0
        self._retry_after, self._drops, self._counted_since = 1, 0, 0.0

    async def enter(self, flow: str, patience: float) -> Seat:
        """Wait up to `patience` seconds for a seat, and return it. Raises `Rejected`."""
        hand, self._turn = hand_of(self.name, flow), (self._turn + 1) % HAND
        dealt = (self._queues[index] for index in hand[self._turn :] + hand[: self._turn])
        queue = min(dealt, key=lambda queue: len(queue.waiting) + queue.running)
        if len(queue.waiting) >= QUEUE_LENGTH:
            raise self._rejection("queue-full")
        if not (queue.waiting or queue.running):
            queue.served = self._progress  # idling neither earns credit nor keeps a debt
        seat = Seat(self, queue, flow)
        queue.waiting.append(seat)
        self._backlogged[queue] = None
        self.demand.change(anyio.current_time(), +1)
        self.dispatch()
        if seat.granted.is_set():
            return seat
        try:
            with anyio.fail_after(patience):
                await seat.granted.wait()
        except BaseException as error:
            seat.release()
            if isinstance(error, TimeoutError):
                raise self._rejection("time-out") from None
            raise
        return seat

    def dispatch(self) -> None:
        """Grant free seats to the queues that have been served the least."""
        # Half at most for one flow, so that another need not wait for its slow requests to end.
        most = max(1, self.share.limit // 2)
        while self.running < self.share.limit or not self.running:
            ready = [
                queue for queue in self._backlogged if self._held[queue.waiting[0].flow] < most
            ]
            if not ready:
                return
            queue = min(ready, key=lambda queue: queue.served)
            self._progress = max(self._progress, queue.served)
            seat = queue.waiting[0]
            self._dequeue(seat)
            queue.served += _GUESS
            queue.running += 1
            self._held[seat.flow] += 1
            self.running += 1
            seat.since = anyio.current_time()
            seat.granted.set()

    def leave(self, seat: Seat) -> None:
        """Take back a seat, or take its request out of the queue."""
        time = anyio.current_time()
        self.demand.change(time, -1)
        if seat.granted.is_set():
            seat.queue.served += time - seat.since - _GUESS
            seat.queue.running -= 1
            self._held -= Counter([seat.flow])
            self.running -= 1
        else:
            self._dequeue(seat)
        self.dispatch()

    def _dequeue(self, seat: Seat) -> None:
        seat.queue.waiting.remove(seat)
        if not seat.queue.waiting:
            del self._backlogged[seat.queue]

    def _rejection(self, reason: str) -> Rejected:
        """Return a rejection. The longer the drops go on, the longer clients must stay away."""
        time, pause = anyio.current_time(), self._retry_after
        if (elapsed := time - self._counted_since) >= pause:
            if elapsed < 2 * pause and self._drops >= 3 * pause:
                self._retry_after = min(2 * pause, _LONGEST_RETRY)
            elif elapsed >= 2 * pause or self._drops < pause:
                self._retry_after = max(1, pause - int(elapsed // pause))
            self._drops, self._counted_since = 0, time
        self._drops += 1
        return Rejected(reason, self._retry_after)
