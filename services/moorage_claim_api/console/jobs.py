"""Pods and gangs as jobs, in the order of their turns. A gang is one job."""

from collections import Counter
from typing import NamedTuple

from moorage_ledger.scheduling import precedence
from moorage_ledger.state.state import State
from moorage_schemas.core import Pod
from moorage_schemas.meta import Key, Object
from moorage_solver.pods.standing import nominee_of, priority_of


class Turn(NamedTuple):
    """Where a job stands among those of its queue. The lowest comes first."""

    urgency: int  # its priority, negated
    since: str
    seq: int  # of a version, which tells apart the jobs of one second
    job: Key


class Jobs:
    """The pods that have not finished, by job. A job waits while any of its pods does."""

    def __init__(self, state: State) -> None:
        self.pods: dict[Key, dict[Key, Pod]] = {}
        self.waiting: dict[Key, Turn] = {}
        self.running: dict[Key, Turn] = {}
        self.pods_waiting: Counter[str] = Counter()  # by namespace, as `moorage status` counts
        self.pods_placed: Counter[str] = Counter()
        self._state = state
        self._stale: set[Key] = set()

    def replace(self, key: Key, old: Object | None, new: Object | None) -> None:
        """Take in one change to one object."""
        if isinstance(old, Pod) and not old.finished:
            del self.pods[nominee_of(old)][key]
            self._count(old, -1)
        if isinstance(new, Pod) and not new.finished:
            self.pods.setdefault(nominee_of(new), {})[key] = new
            self._count(new, 1)
        if key.kind == "Queue" and getattr(old, "spec", None) != getattr(new, "spec", None):
            self._stale.update(self.pods)  # it may cap their priorities

    def sort_one(self) -> bool:
        """Give one changed job its turn. Return False if there was none."""
        if not self._stale:
            return False
        job = self._stale.pop()
        self.waiting.pop(job, None)
        self.running.pop(job, None)
        if not (pods := self.pods[job]):
            del self.pods[job]
            return True
        state, waiting = self._state, {key: pod for key, pod in pods.items() if pod.waiting}
        own = waiting or pods
        since, seq = min(
            (p.metadata.creation_timestamp, state.objects[k].seq) for k, p in own.items()
        )
        pod = min(own.values(), key=priority_of)
        priority = precedence.of(state).position(state, job, pod, priority_of(pod), seq).priority
        (self.waiting if waiting else self.running)[job] = Turn(-priority, since, seq, job)
        return True

    def _count(self, pod: Pod, sign: int) -> None:
        self._stale.add(nominee_of(pod))
        self.pods_waiting[pod.metadata.namespace] += sign * pod.waiting
        self.pods_placed[pod.metadata.namespace] += sign * pod.placed
