"""Parks the bind calls of a gang until enough of its members have come as far."""

import anyio

from moorage_ledger.lifecycle import pending_writes
from moorage_ledger.scheduling.gang_terms import GangTerms
from moorage_ledger.state.state import State
from moorage_scheduler_extender import member_order
from moorage_scheduler_extender.live import LivePods
from moorage_schemas.core import Pod
from moorage_schemas.meta import Key
from moorage_solver.pods.standing import gang_of


class _Gathering:
    def __init__(self) -> None:
        self.attempts: dict[str, str] = {}  # of the members that have come, by uid
        self.enough = anyio.Event()


class Barrier:
    """One point in a bind that no member passes until those that have reached it make a gang."""

    def __init__(self, state: State, pods: LivePods) -> None:
        self._state = state
        self._pods = pods
        self._gatherings: dict[Key, _Gathering] = {}

    async def reach(self, pod: Pod) -> None:
        """Wait for the pod's gang. The pod counts as having come while its assignment stands."""
        if (gang := gang_of(pod)) is None:
            return
        gathering = self._gatherings.setdefault(gang, _Gathering())
        gathering.attempts[pod.metadata.uid] = pending_writes.attempt(pod)
        enough = gathering.enough
        self._look_at(gang)
        await enough.wait()

    def look_again(self) -> None:
        """Follow the ledger, in which members may have been bound or gangs have gone."""
        for gang in list(self._gatherings):
            self._look_at(gang)

    def _look_at(self, gang: Key) -> None:
        gathering, membership = self._gatherings[gang], self._state.gangs.get(gang)
        members = membership.running.items() if membership else ()
        assigned = {key: pod for key, pod in members if pending_writes.attempt(pod)}
        absent = {
            key
            for key, pod in assigned.items()
            if gathering.attempts.get(pod.metadata.uid) != pending_writes.assignment(pod)
        }
        if not assigned:
            del self._gatherings[gang]
            return
        if len(absent) == len(assigned):
            return
        absent -= member_order.bound_later(self._state, self._pods, next(iter(assigned.values())))
        if assigned.keys().isdisjoint(GangTerms(self._state, gang).short(absent)):
            gathering.enough.set()
            gathering.enough = anyio.Event()
