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
    """Raise `Refused` unless `allows` says that the user may do this."""
    if not allows(user, verb, kind, key, subresource, node):
        raise refusals.forbidden(key, denial(user, verb, kind, key, subresource))


def allows(
    user: User, verb: str, kind: Kind, key: Key, subresource: str = "", node: str = ""
) -> bool:
    """Tell whether a user may do this. `node` is the `spec.nodeName` of a field selector."""
    resource = _with(_CUSTOM if is_custom(kind.name) else kind.name, subresource)
    match user.role:
        case "admin":
            return True
        case "viewer":
            return verb in READS
        case "driver":
            return verb in READS or verb in _DRIVER.get(resource, ())
        case "tenant" if kind.namespaced:
            is_granted = verb in READS or verb in _TENANT.get(resource, ())
            return is_granted and sees(user, key.namespace)
        case "tenant" if kind.name == "Namespace":
            return verb in READS and sees(user, key.name)
        case "tenant":  # and of Queues it finds only its own
            return verb in READS and kind.name in (*_INVENTORY, "Queue")
        case "node":
            return _node_may(user, verb, resource, key, node)


def denial(user: User, verb: str, kind: Kind, key: Key, subresource: str = "") -> str:
    """Return the words in which a user is refused something."""
    where = f'in the namespace "{key.namespace}"' if key.namespace else "at the cluster scope"
    return f'{user.role} "{user.name}" cannot {verb} {_with(kind.plural, subresource)} {where}'


def _with(resource: str, subresource: str) -> str:
    return f"{resource}/{subresource}" if subresource else resource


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
