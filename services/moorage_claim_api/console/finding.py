"""The nodes, pods, gangs, claims and queues that a typed name may mean."""

from itertools import islice

from moorage_claim_api.console.picture import Picture
from moorage_claim_api.console.visibility import Visibility, subject_of
from moorage_schemas.meta import Json, Key
from moorage_solver.pods.node_rules import named_node
from moorage_solver.pods.standing import node_of, reserved_node
from moorage_store.history import History

MAX_FOUND = 12
_MOST_NAMESPACES = 200  # in which to look for a pod that is gone
_KINDS = {
    spelling: kind
    for kind, spellings in {
        "Node": "node nodes",
        "Pod": "pod pods po",
        "Gang": "gang gangs podgroup podgroups",
        "Queue": "queue queues",
        "ResourceClaim": "claim claims resourceclaim resourceclaims",
    }.items()
    for spelling in spellings.split()
}


async def find(picture: Picture, past: History, text: str, visibility: Visibility) -> list[Json]:
    """Return what `[KIND/][NAMESPACE/]NAME` names, or else what has that in its name.

    A claim is found only if nothing else is, since it is often named after its pod.
    """
    *before, name = text.lower().replace("/", " ").split() or [""]
    kind = _KINDS[before.pop(0)] if before and before[0] in _KINDS else ""
    namespace = "/".join(before)

    def is_wanted(key: Key) -> bool:
        is_own = visibility.sees(key.namespace) and namespace in ("", key.namespace)
        return is_own and kind in ("", key.kind)

    alike = [key for key in _keys(picture, visibility) if name in key.name and is_wanted(key)]
    named = [key for key in alike if key.name.rpartition("/")[2] == name]
    found = _without_claims(named)
    if not found and kind in ("", "Pod") and text.isprintable():
        teams = [namespace] if namespace else visibility.namespaces or _namespaces(picture)
        gone = filter(is_wanted, (Key("Pod", t, name) for t in islice(teams, _MOST_NAMESPACES)))
        found = [key for key in gone if await past.of_object(key, picture.seq, 1)]
    found = found or named or _without_claims(alike) or alike
    return [
        subject_of(key) | {"node": _node_for(picture, key)} for key in sorted(found)[:MAX_FOUND]
    ]


def _without_claims(keys: list[Key]) -> list[Key]:
    return [key for key in keys if key.kind != "ResourceClaim"]


def _node_for(picture: Picture, key: Key) -> str:
    """Return the node that an object is, is on or is promised, or an empty string."""
    if key.kind == "Node":
        return key.name
    if (claim := picture.fleet.claims.get(key)) and claim.status.allocation:
        return named_node(claim.status.allocation.node_selector) or ""
    if pod := picture.fleet.placed_pods.pods.get(key):
        return node_of(pod)
    nodes = (node_of(pod) or reserved_node(pod) for pod in picture.jobs.pods.get(key, {}).values())
    return min(filter(None, nodes), default="")


def _keys(picture: Picture, visibility: Visibility) -> list[Key]:
    queues = picture.fleet.queues.queues
    return [
        *(Key("Node", "", name) for name in picture.tiles),
        *(key for key in picture.state.objects if key.kind in ("Pod", "ResourceClaim")),
        *(job for job in picture.jobs.pods if job.kind == "Gang"),
        *(Key("Queue", "", name) for name in queues if visibility.sees_queue(queues[name])),
    ]


def _namespaces(picture: Picture) -> list[str]:
    declared = (key.name for key in picture.state.objects if key.kind == "Namespace")
    return sorted({"default", *declared, *picture.state.contents} - {""})
