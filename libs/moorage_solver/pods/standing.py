"""Where a pod stands: its priority, its gang, its claims, and the node that it has or awaits."""

from typing import NamedTuple

from moorage_schemas.core import Pod
from moorage_schemas.meta import Key
from moorage_schemas.scheduling import GANG

# Reasons in the condition of a waiting pod that has a nominated node.
BINDING = "BindingConditionsPending"  # its devices are allocated, and not yet ready
RESERVED = "RoomHeld"  # the node is closed to pods that are no more urgent

_GROUP = "podgroup/"  # no label's value has a slash


class Nomination(NamedTuple):
    """On a node that is held for a pod or a gang. Only a higher priority gets past it."""

    nominee: Key
    priority: int


def priority_of(pod: Pod) -> int:
    return pod.spec.priority or 0


def claim_keys(pod: Pod) -> list[Key]:
    return [Key("ResourceClaim", pod.metadata.namespace, n) for n in dict.fromkeys(pod.claim_names)]


def gang_of(pod: Pod) -> Key | None:
    """No object has such a key. Pods of a PodGroup that is no gang count as a gang of one."""
    meta = pod.metadata
    if group := pod.spec.scheduling_group:
        return Key("Gang", meta.namespace, _GROUP + group.pod_group_name)
    return Key("Gang", meta.namespace, meta.labels[GANG]) if GANG in meta.labels else None


def gang_of_group(group: Key) -> Key:
    return Key("Gang", group.namespace, _GROUP + group.name)


def group_of(gang: Key) -> Key | None:
    """The PodGroup that defines a gang, unless a label does."""
    is_group = gang.name.startswith(_GROUP)
    return Key("PodGroup", gang.namespace, gang.name[len(_GROUP) :]) if is_group else None


def display_name(key: Key) -> str:
    """A pod or a gang, as explanations name it."""
    return f"{key.kind.lower()} {key.namespace}/{key.name.removeprefix(_GROUP)}"


def node_of(pod: Pod) -> str:
    """Where the pod takes room, or ""."""
    if pod.finished:
        return ""
    return pod.spec.node_name if pod.placed else binding_node(pod)


def binding_node(pod: Pod) -> str:
    """Where room is kept for a pod that waits for its devices' binding conditions, or ""."""
    return _nominated(pod, BINDING)


def reserved_node(pod: Pod) -> str:
    """The node that is held for a waiting pod, or ""."""
    node = _nominated(pod, RESERVED)
    return node if node and pod.waiting else ""


def nominee_of(pod: Pod) -> Key:
    return gang_of(pod) or Key("Pod", pod.metadata.namespace, pod.metadata.name)


def _nominated(pod: Pod, reason: str) -> str:
    if node := pod.status.nominated_node_name:
        for each in pod.status.conditions:
            if each.type == "PodScheduled" and each.reason == reason:
                return node
    return ""
