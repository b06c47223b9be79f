"""What each role may do. Whatever is not granted here is refused."""

import msgspec

from moorage_claim_api.access.users import User
from moorage_objects import refusals
from moorage_schemas.kinds import Kind, is_custom
from moorage_schemas.meta import Key

READS = ("get", "list", "watch")
_EDITS = ("update", "patch")
_WRITES = ("create", *_EDITS, "delete", "deletecollection")
_CUSTOM = "custom"

# Kinds, with their subresources, and the verbs beyond reading.
_TENANT = {
    **dict.fromkeys(
        ("Pod", "ConfigMap", "ResourceClaim", "ResourceClaimTemplate", _CUSTOM), _WRITES
    ),
    **dict.fromkeys(("PodGroup", "CompositePodGroup", "PodDisruptionBudget"), _WRITES),
    **dict.fromkeys(("Pod/eviction", "Pod/lease", "Event"), ("create",)),
}
_DRIVER = {
    **dict.fromkeys(("ResourceSlice", "DeviceTaintRule", "Event", _CUSTOM), _WRITES),
    **dict.fromkeys(("ResourceClaim", "ResourceClaim/status", "PodScheduling/status"), _EDITS),
    f"{_CUSTOM}/status": _EDITS,
}
# What a tenant needs to see in order to write claims. None of it names another team's pods.
_INVENTORY = (
    "Node",
    "DeviceClass",
    "ResourceClass",
    "ResourceSlice",
    "DeviceTaintRule",
    "PriorityClass",
    "CustomResourceDefinition",
)


def check(
    user: User, verb: str, kind: Kind, key: Key, subresource: str = "", node: str = ""
) -> None:
    """`node` is what the request's field selector confines `spec.nodeName` to."""
    resource = (_CUSTOM if is_custom(kind.name) else kind.name) + f"/{subresource}" * bool(
        subresource
    )
    match user.role:
        case "admin":
            allowed = True
        case "viewer":
            allowed = verb in READS
        case "driver":
            allowed = verb in READS or verb in _DRIVER.get(resource, ())
        case "tenant" if kind.namespaced:
            allowed = sees(user, key.namespace) and (
                verb in READS or verb in _TENANT.get(resource, ())
            )
        case "tenant":
            allowed = verb in READS and (
                kind.name in _INVENTORY or (kind.name == "Namespace" and sees(user, key.name))
            )
        case "node":
            allowed = _node_may(user, verb, resource, key, node)
    if not allowed:
        where = f' in the namespace "{key.namespace}"' if key.namespace else " at the cluster scope"
        what = kind.plural + f"/{subresource}" * bool(subresource)
        raise refusals.forbidden(key, f'{user.role} "{user.name}" cannot {verb} {what}{where}')


def sees(user: User, namespace: str) -> bool:
    return user.namespaces is None or namespace in user.namespaces


def is_on(node: str, pod: str) -> bool:
    name: str = msgspec.json.decode(pod)["spec"].get("nodeName", "")
    return name == node


def _node_may(user: User, verb: str, resource: str, key: Key, node: str) -> bool:
    match resource:
        case "Node" | "NodeResourceTopology":
            return verb in READS and key.name == user.node
        case "Pod" | "ResourceClaim" if verb == "get":
            return True  # and it finds only its own
        case "Pod" | "ResourceSlice":
            return verb in READS and verb != "get" and node == user.node
    return (verb, resource) == ("create", "Event")
