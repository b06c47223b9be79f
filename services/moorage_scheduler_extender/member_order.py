"""Lets kube-scheduler see a gang's members in the order in which the allocator placed them.

That matters to a member with pod affinity or a hard spread. Its node suits it only once the
members before it have theirs, and kube-scheduler counts a pod only once it has accepted it.

kube-scheduler may have refused such a member earlier, and accepting a sibling does not make it look
again. On 1.37 a change of the member's labels does. On 1.34 only the sibling's Binding does, so a
member that stays unheard is *stuck*, and those before it are bound without waiting for it.
"""

from collections.abc import Iterator

from moorage_ledger.lifecycle import pending_writes
from moorage_ledger.scheduling import feedback
from moorage_ledger.state.state import State
from moorage_scheduler_extender.live import LivePod, LivePods
from moorage_schemas.core import Pod
from moorage_schemas.meta import Key
from moorage_solver.pods.standing import gang_of

# kube-scheduler's words for the rules that a sibling can come to satisfy.
_FOR_WANT_OF_PODS = "didn't match pod affinity rules", "didn't match pod topology spread"


def is_too_early(state: State, pods: LivePods, pod: Pod) -> bool:
    """Tell whether an assigned pod comes after a sibling that kube-scheduler has yet to accept."""
    turn = feedback.of(state, pod).turn
    return bool(turn) and any(other < turn for other, _ in _unaccepted(state, pods, pod))


def next_after(state: State, pods: LivePods, pod: Pod) -> Key | None:
    """Return the sibling whose time has come, now that this pod has been accepted or has left."""
    turn, key = min(_unaccepted(state, pods, pod), default=(0, None))
    return key if turn else None


def misses_siblings(state: State, pods: LivePods, pod: Pod, live: LivePod) -> bool:
    """Tell whether kube-scheduler has refused a member for want of siblings that are not bound.

    If a volume is among its reasons, their Bindings might not be enough.
    """
    turn = feedback.of(state, pod).turn
    if not (turn and live.is_refused_by_others) or "volume" in live.verdict.lower():
        return False
    return any(words in live.verdict for words in _FOR_WANT_OF_PODS) and any(
        feedback.of(state, sibling).turn < turn for sibling, _ in _unbound(state, pods, pod)
    )


def bound_later(state: State, pods: LivePods, member: Pod) -> set[Key]:
    """Return the members of a pod's gang that are stuck, and those that come after one."""
    stuck = [
        feedback.of(state, pod).turn
        for pod, live in _unbound(state, pods, member)
        if live.stuck == pending_writes.assignment(pod) and live.stuck != live.accepted
    ]
    if not stuck:
        return set()
    first = min(stuck)
    return {key for turn, key in _unaccepted(state, pods, member) if turn >= first}


def _unaccepted(state: State, pods: LivePods, member: Pod) -> Iterator[tuple[int, Key]]:
    for pod, live in _unbound(state, pods, member):
        if pending_writes.assignment(pod) != live.accepted:
            yield feedback.of(state, pod).turn, live.key


def _unbound(state: State, pods: LivePods, member: Pod) -> Iterator[tuple[Pod, LivePod]]:
    """Yield the members of a pod's gang that have an assignment and no Binding."""
    membership = state.gangs.get(gang) if (gang := gang_of(member)) else None
    for key, pod in membership.running.items() if membership else ():
        if (live := pods.get(key)) and pending_writes.assignment(pod):
            yield pod, live
