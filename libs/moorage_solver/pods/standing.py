"""Where a pod stands: its priority, its gang, its claims, and the node that it has or awaits."""

from typing import NamedTuple

from moorage_schemas.cluster import GATE, OTHER_RULES
from moorage_schemas.core import Pod
from moorage_schemas.gangs import MEMBERSHIP, membership_of
from moorage_schemas.meta import Key
from moorage_schemas.queues import QUEUE, QUEUE_HINT
from moorage_schemas.scheduling import GANG, GROUP_GANG

# Reasons in the condition of a waiting pod that has a nominated node.
BINDING = "BindingConditionsPending"  # its devices are allocated, and not yet ready
RESERVED = "RoomHeld"  # the node is closed to pods that are no more urgent


Team = tuple[str, str]  # a namespace, and the queue that some of its pods have chosen, or ""


class Nomination(NamedTuple):
    """A node's promise to a waiting pod or gang. Only a higher priority gets past it."""

    nominee: Key
    priority: int
    team: Team


def pod_key(pod: Pod) -> Key:
    """Return the key under which the pod is stored."""
    return Key("Pod", pod.metadata.namespace, pod.metadata.name)


def priority_of(pod: Pod) -> int:
    """Return the pod's priority, which is 0 if it has none."""
    return pod.spec.priority or 0


def team_of(pod: Pod) -> Team:
    """Return all that decides which queue a pod is in."""
    meta = pod.metadata
    return meta.namespace, meta.labels.get(QUEUE) or meta.annotations.get(QUEUE_HINT, "")


def gates_of(pod: Pod) -> tuple[str, ...]:
    """Return the scheduling gates that keep a pod from its turn. Moorage's own does not."""
    return tuple([gate.name for gate in pod.spec.scheduling_gates if gate.name != GATE])


def other_rules(pod: Pod) -> list[str]:
    """Return the kinds of rule that a pod of a cluster has and only kube-scheduler reads."""
    text = pod.metadata.annotations.get(OTHER_RULES)
    return text.split(",") if text else []


def claim_keys(pod: Pod) -> list[Key]:
    """Return the claims that the pod names or has had made, each once."""
    return [Key("ResourceClaim", pod.metadata.namespace, n) for n in dict.fromkeys(pod.claim_names)]


def gang_of(pod: Pod) -> Key | None:
    """Return the key of the pod's gang, which is of the kind "Gang" and names no object.

    Pods of a PodGroup that is no gang count as a gang that needs only one of them.
    """
    meta = pod.metadata
    if MEMBERSHIP in meta.annotations and (membership := membership_of(pod)):
        return Key("Gang", meta.namespace, membership.gang)
    if group := pod.spec.scheduling_group:
        return Key("Gang", meta.namespace, GROUP_GANG + group.pod_group_name)
    return Key("Gang", meta.namespace, meta.labels[GANG]) if GANG in meta.labels else None


def pod_group_of(pod: Pod) -> Key | None:
    """Return the PodGroup that a pod names, which may be only a role of its gang."""
    group = pod.spec.scheduling_group
    return Key("PodGroup", pod.metadata.namespace, group.pod_group_name) if group else None


def gang_of_group(group: Key) -> Key:
    """Return the key of the gang that a PodGroup defines."""
    return Key("Gang", group.namespace, GROUP_GANG + group.name)


def node_of(pod: Pod) -> str:
    """Return the node whose resources the pod takes, or ""."""
    if not (pod.spec.node_name or pod.status.nominated_node_name) or pod.finished:
        return ""
    return pod.spec.node_name if pod.placed else binding_node(pod)


def binding_node(pod: Pod) -> str:
    """Return the node of a pod that waits for its devices' binding conditions, or ""."""
    return _nominated(pod, BINDING)


def reserved_node(pod: Pod) -> str:
    """Return the node that is closed to others for a waiting pod, or ""."""
    node = _nominated(pod, RESERVED)
    return node if node and pod.waiting else ""


def nominee_of(pod: Pod) -> Key:
    """Return what takes the pod's turn in the queue: its gang, or else the pod itself."""
    return gang_of(pod) or pod_key(pod)


def _nominated(pod: Pod, reason: str) -> str:
    if node := pod.status.nominated_node_name:
        for condition in pod.status.conditions:
            if condition.type == "PodScheduled" and condition.reason == reason:
                return node
    return ""
