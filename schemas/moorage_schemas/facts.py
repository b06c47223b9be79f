"""What happened in a cell, in the terms of devices, pods and nodes.

Facts are not stored. `moorage_ledger.facts` derives them from any ledger, and `moorage facts`
prints each as a `Line`. Other people's programs read those lines, so add optional fields or new
tags, and never change the meaning of what is here. The docstrings go into the JSON Schema.
"""

from typing import Literal

from msgspec import Struct, field


class _Value(Struct, frozen=True, rename="camel", gc=False):
    """The base of all that a line holds. Every field is always written."""


class Reference(_Value, frozen=True):
    """One pod or claim. The uid tells it from others that have had the same name."""

    namespace: str
    name: str
    uid: str


class AllocatedDevice(_Value, frozen=True):
    """One device of an allocation. Admin access takes nothing from anybody else."""

    driver: str
    pool: str
    device: str
    request: str
    device_class: str
    admin_access: bool
    share_id: str | None = field(name="shareID")
    consumed_capacity: dict[str, str]


class _OfAllocation(_Value, frozen=True):
    claim: Reference
    node: str  # empty unless the allocation is tied to one node
    devices: tuple[AllocatedDevice, ...]


class DevicesAllocated(_OfAllocation, frozen=True, tag="devices-allocated.v1"):
    """A claim holds these devices from now on. A driver-managed claim lists none."""


class DevicesFreed(_OfAllocation, frozen=True, tag="devices-freed.v1"):
    """A claim has given up all of the devices that it was last allocated."""


class _OfConsumer(_Value, frozen=True):
    claim: Reference
    resource: str  # such as pods or podgroups
    consumer: Reference


class ConsumerReserved(_OfConsumer, frozen=True, tag="consumer-reserved.v1"):
    """A pod or another consumer may use a claim from now on."""


class ConsumerReleased(_OfConsumer, frozen=True, tag="consumer-released.v1"):
    """A consumer no longer uses a claim, whose devices may well stay allocated."""


class _OfPod(_Value, frozen=True):
    pod: Reference
    node: str  # empty for a pod that has none


class PodPlaced(_OfPod, frozen=True, tag="pod-placed.v1"):
    """A pod has a node, by Moorage's decision or because it arrived with one."""

    aligned: str  # as in the annotation moorage.dev/aligned
    gang: str  # the name of its gang or its PodGroup, or empty


class PodUnplaced(_OfPod, frozen=True, tag="pod-unplaced.v1"):
    """A pod's placement on this node was undone, as when a cluster refuses the binding."""


class PodFinished(_OfPod, frozen=True, tag="pod-finished.v1"):
    """A pod has reached the phase Succeeded or Failed, with a reason such as DeadlineExceeded."""

    phase: str
    reason: str = ""


class Preemptor(_Value, frozen=True):
    """The pod or the gang for which another pod is evicted."""

    kind: Literal["Pod", "Gang"]
    namespace: str
    name: str


class PodPreempted(_OfPod, frozen=True, tag="pod-preempted.v1"):
    """A pod that was chosen as a victim has begun to leave, so it can no longer be spared."""

    by: Preemptor


class PodGone(_OfPod, frozen=True, tag="pod-gone.v1"):
    """A pod no longer exists, whether it had been placed or not."""


class GangPlaced(_Value, frozen=True, tag="gang-placed.v1"):
    """One decision has placed these waiting members of a gang or a PodGroup."""

    namespace: str
    gang: str
    pods: tuple[Reference, ...]


class _OfNode(_Value, frozen=True):
    node: str


class NodeAdded(_OfNode, frozen=True, tag="node-added.v1"):
    """A node has joined the cell."""


class NodeRemoved(_OfNode, frozen=True, tag="node-removed.v1"):
    """A node has left the cell."""


class _OfSlice(_Value, frozen=True):
    slice: str
    driver: str
    pool: str
    node: str  # empty for devices that several nodes reach
    devices: tuple[str, ...]


class DevicesPublished(_OfSlice, frozen=True, tag="devices-published.v1"):
    """A ResourceSlice lists these devices, which it did not list before."""


class DevicesWithdrawn(_OfSlice, frozen=True, tag="devices-withdrawn.v1"):
    """A ResourceSlice no longer lists these devices. Claims that hold them keep them."""


class _OfTaint(_Value, frozen=True):
    driver: str  # each of these three is empty where a rule leaves it open
    pool: str
    device: str
    key: str
    value: str
    effect: str
    rule: str  # the DeviceTaintRule, or empty for a taint in the device's own slice


class DeviceTainted(_OfTaint, frozen=True, tag="device-tainted.v1"):
    """A slice has put a taint on one device, or a rule on all of those that it selects."""


class DeviceUntainted(_OfTaint, frozen=True, tag="device-untainted.v1"):
    """A taint has been lifted, or has gone together with its device or its rule."""


class _OfAddress(_OfNode, frozen=True):
    pci_address: str


class DeviceUnplugged(_OfAddress, frozen=True, tag="device-unplugged.v1"):
    """A node's agent no longer finds the device that was at this PCI address."""


class DeviceReplugged(_OfAddress, frozen=True, tag="device-replugged.v1"):
    """A node's agent no longer reports the device at this PCI address as missing."""


class _OfHeldHardware(_Value, frozen=True):
    claim: Reference
    driver: str
    pool: str
    device: str


class HardwareLost(_OfHeldHardware, frozen=True, tag="hardware-lost.v1"):
    """A device, CPUs or memory that a claim holds have gone from the machine."""


class HardwareRestored(_OfHeldHardware, frozen=True, tag="hardware-restored.v1"):
    """Hardware that a claim had lost is there again, and the claim still holds it."""


Fact = (
    DevicesAllocated
    | DevicesFreed
    | ConsumerReserved
    | ConsumerReleased
    | PodPlaced
    | PodUnplaced
    | PodFinished
    | PodPreempted
    | PodGone
    | GangPlaced
    | NodeAdded
    | NodeRemoved
    | DevicesPublished
    | DevicesWithdrawn
    | DeviceTainted
    | DeviceUntainted
    | DeviceUnplugged
    | DeviceReplugged
    | HardwareLost
    | HardwareRestored
)


class Line(_Value, frozen=True):
    """One fact, with the seq of its event and its time in milliseconds since 1970."""

    seq: int
    time: int
    fact: Fact
