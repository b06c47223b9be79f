"""The few broad kinds of reason for which a pod can wait."""

from enum import StrEnum


class Category(StrEnum):
    """Few, for metrics. In order of how near a node comes, the nearest first."""

    UNDECIDED = "undecided"
    ALIGNMENT = "alignment"
    CONSTRAINT = "constraint"
    NEIGHBOURS = "neighbours"  # affinity, spread or a host port
    DEVICES_BUSY = "devices-busy"
    RESOURCES = "resources"
    HELD = "held"  # for a pod or a gang that waits for others to leave
    DEVICES_TAINTED = "devices-tainted"
    POOL = "pool"
    NO_DEVICES = "no-devices"
    NODE_RULES = "node-rules"
    NO_NODES = "no-nodes"
    SELECTOR = "selector"
    NO_CLASS = "no-class"
    BAD_POD = "bad-pod"
    BLOCKED = "blocked"  # by a gate, or a claim that is missing or cannot be used
    QUOTA = "quota"  # or a queue's limit
    SHARE = "share"  # its queue has had its part of what others want too
    GANG = "gang"  # it lacks members, or they do not fit together
    PREEMPTING = "preempting"  # its victims have yet to leave
    BINDING = "binding"
    DRIVER = "driver"  # of a driver-managed claim
