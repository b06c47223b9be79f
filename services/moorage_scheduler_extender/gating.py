"""What kube-scheduler and autoscalers may see of a pod that waits.

More hardware would not be for a pod that only its queue holds back, so nobody should buy any.
"""

from moorage_ledger.cluster import turns
from moorage_ledger.scheduling import cluster_terms, feedback, nominations, preemption, waiting
from moorage_ledger.state.state import State
from moorage_schemas.causes import Cause
from moorage_schemas.core import Pod
from moorage_schemas.meta import Key
from moorage_solver.categories import Category
from moorage_solver.pods.standing import priority_of, reserved_node

_BY_QUEUE = ("waits-for-share", "queue-limit", "gang-over-limit", "no-such-queue", "queue-not-open")
_GANG_WAS_TRIED = ("gang-does-not-fit", "gang-undecided")


def is_held_by_queue(why: Cause) -> bool:
    """Tell whether a pod, or a member that its gang needs, waits for its queue alone."""
    inner = why.get("reason")
    return why.code in _BY_QUEUE or (isinstance(inner, Cause) and is_held_by_queue(inner))


def needs_kube_scheduler(state: State, key: Key, pod: Pod) -> bool:
    """Tell whether a waiting pod has no turns, or could evict only once it has had an offer."""
    if not pod.waiting:
        return False
    if not turns.has_turns(state, pod):
        return True
    is_urgent = priority_of(pod) > 0 and cluster_terms.allow_eviction(state)
    may_evict = is_urgent or preemption.may_preempt(state, [pod])
    if not (may_evict and feedback.needs_offer(state, pod)):
        return False
    if not (queues := state.fleet.queues):
        return True
    # A gate cannot be put back, so it stays until a turn has shown what the pod waits for.
    if (why := waiting.recorded(state, key)) is None:
        return False
    if not is_held_by_queue(why):
        if state.categories.get(key) == Category.GANG:  # which may only lack members
            return why.code in _GANG_WAS_TRIED or bool(reserved_node(pod))
        return state.categories.get(key) != Category.BLOCKED
    account = queues.account_of(pod)
    own = account.capped(priority_of(pod))
    return any(priority_of(other) < own for _, other in queues.running(account))


def shown_node(state: State, key: Key, pod: Pod) -> str:
    """Return the node that is held for a waiting pod, unless others may be let onto it meanwhile.

    kube-scheduler counts a nominated pod's requests against its node, and would veto those others.
    """
    if not (node := reserved_node(pod)):
        return ""
    may_be_passed = state.fleet.queues and nominations.is_reservation(state, key)
    return "" if may_be_passed or nominations.is_open_meanwhile(state, key) else node
