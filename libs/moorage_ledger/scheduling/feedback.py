"""What the cluster has taught the allocator about a waiting pod, and what follows for its turn.

kube-scheduler has rules that the core does not read, such as a volume's zone. A node is taken to
pass them until it is vetoed. Only an eviction, which cannot be undone, waits for an offer.
"""

from collections.abc import Collection, Iterable
from functools import lru_cache
from typing import Any

import msgspec
from msgspec.structs import replace

from moorage_ledger.lifecycle import pending_writes
from moorage_ledger.scheduling import waiting
from moorage_ledger.state.state import State
from moorage_schemas.causes import Cause, cause
from moorage_schemas.cluster import FEEDBACK, Feedback, OtherRule
from moorage_schemas.core import Pod
from moorage_schemas.meta import Json, Key
from moorage_solver.categories import Category
from moorage_solver.gangs.members import Member, Scope
from moorage_solver.pods.placement import Unplaced
from moorage_solver.pods.standing import other_rules

NONE = Feedback()
_FIRST_PAUSE = 1000  # milliseconds
_LONGEST_PAUSE = 60_000


def of(state: State, pod: Pod) -> Feedback:
    """Return what is known of the pod, which is `NONE` itself if nothing is."""
    text = pod.metadata.annotations.get(FEEDBACK)
    return _decoded(text) if text and state.in_cluster else NONE


def update(pod: Json, **changes: Any) -> None:
    """Change some fields of a pod's feedback."""
    text = pod["metadata"].get("annotations", {}).get(FEEDBACK)
    new = replace(_decoded(text) if text else NONE, **changes)
    pending_writes.annotate(pod, FEEDBACK, msgspec.json.encode(new, order="sorted").decode())


def pause_after(failures: int) -> int:
    """Return how many milliseconds to wait after so many failures. It doubles up to a minute."""
    return min(_LONGEST_PAUSE, _FIRST_PAUSE << min(failures - 1, 16)) if failures > 0 else 0


def barred(state: State, pod: Pod) -> frozenset[str]:
    """Return the nodes that kube-scheduler has withheld from the pod."""
    packed = of(state, pod).barred
    return state.node_sets.unpack(packed) if packed else frozenset()


def allowed_nodes(state: State, pod: Pod) -> Scope:
    """Return the nodes that the pod may be assigned to."""
    withheld = barred(state, pod)
    return frozenset(state.fleet.nodes.keys() - withheld) if withheld else None


def needs_offer(state: State, pod: Pod) -> bool:
    """Tell whether kube-scheduler may bar the pod from a node that the core finds suitable."""
    if not state.in_cluster:
        return False
    return OtherRule.VOLUMES in other_rules(pod) or bool(of(state, pod).barred)


def as_preemptor(state: State, member: Member) -> Member:
    """Return a pod as it stands in a search for victims, on the nodes where it may evict."""
    if not needs_offer(state, member.pod):
        return member._replace(nodes=None)
    return member._replace(nodes=state.node_sets.unpack(of(state, member.pod).offered))


def protected(state: State, pods: Iterable[Pod], time: int) -> set[Key]:
    """Return the pods that the cluster has lately refused to evict for these."""
    lists = (each.protected for pod in pods if (each := of(state, pod)).protected_until > time)
    return {state.by_uid[uid] for uids in lists for uid in uids if uid in state.by_uid}


def retry_at(state: State, pods: Iterable[Pod], time: int) -> int | None:
    """Return when evictions that were refused to these pods may be tried again."""
    ends = (of(state, pod).protected_until for pod in pods)
    return min((end for end in ends if end > time), default=None)


def obstacle(state: State, keys: Collection[Key]) -> Cause | None:
    """Return what these pods were last told keeps them from evicting."""
    told = (waiting.recorded(state, key) for key in keys)
    found = (each.get("obstacle") for each in told if each)
    return next((each for each in found if isinstance(each, Cause)), None)


def obstructed(why: Unplaced | None, obstacle: Cause) -> Unplaced:
    """Say why a pod does not fit, and what keeps it from evicting those in its way."""
    both = cause(
        "obstructed",
        reason=why.cause.gist if why else None,
        obstacle=obstacle,
        details=(why.cause, obstacle) if why else (obstacle,),
    )
    return Unplaced(both, category=Category.PREEMPTING.value)


def with_bars(state: State, pod: Pod, why: Unplaced) -> Unplaced:
    """Add to a refusal that it says nothing of the nodes that kube-scheduler has withheld."""
    if not (withheld := barred(state, pod)):
        return why
    note = cause("barred", nodes=len(withheld))
    if why.category == Category.NO_NODES:
        return replace(why, cause=note, category=Category.NODE_RULES.value)
    return replace(why, cause=why.cause.with_details(note))


@lru_cache(maxsize=256)
def _decoded(text: str) -> Feedback:
    try:
        return msgspec.json.decode(text, type=Feedback)
    except msgspec.DecodeError:  # the first release mirrored a user's annotation of this name
        return Feedback()
