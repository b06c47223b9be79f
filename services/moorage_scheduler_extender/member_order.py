"""Lets kube-scheduler see a gang's members in the order in which the allocator placed them.

That matters to a member with pod affinity or a hard spread. Its node suits it only once the
members before it have theirs, and kube-scheduler counts a pod only once it has accepted it.
"""

from moorage_ledger.lifecycle import pending_writes
from moorage_ledger.scheduling import feedback
from moorage_ledger.state.state import State
from moorage_scheduler_extender.live import LivePods
from moorage_schemas.core import Pod
from moorage_schemas.meta import Key
from moorage_solver.pods.standing import gang_of


def is_too_early(state: State, pods: LivePods, pod: Pod) -> bool:
    """Tell whether an assigned pod comes after a sibling that kube-scheduler has yet to accept."""
    turn = feedback.of(state, pod).turn
    return bool(turn) and any(each < turn for each, _ in _unaccepted(state, pods, pod))


def next_after(state: State, pods: LivePods, pod: Pod) -> Key | None:
    """Return the sibling whose time has come, now that this pod has been accepted or has left."""
    turn, key = min(_unaccepted(state, pods, pod), default=(0, None))
    return key if turn else None


def _unaccepted(state: State, pods: LivePods, member: Pod) -> list[tuple[int, Key]]:
    membership = state.gangs.get(gang) if (gang := gang_of(member)) else None
    return [
        (feedback.of(state, pod).turn, key)
        for key, pod in (membership.running.items() if membership else ())
        if (live := pods.get(key)) and pending_writes.assignment(pod) not in ("", live.accepted)
    ]
