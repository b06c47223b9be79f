"""A machine as the objects that an observation carries. No I/O."""

from collections.abc import Sequence

import msgspec
from msgspec import Raw

from moorage_schemas.commands import Hardware
from moorage_schemas.core import QosOffer
from moorage_schemas.meta import Json
from moorage_schemas.quantity import UNIT, quantity
from moorage_topology import compute, gpus, zones
from moorage_topology.kubelet.usage import Usage, with_limits
from moorage_topology.machine import Machine
from moorage_topology.nrt import Managers, nrt_of

_IDS = {"machineID": zones.MACHINE_ID, "bootID": zones.BOOT_ID, "systemUUID": zones.SYSTEM_UUID}
# Typed clients refuse a nodeInfo that lacks any of these.
_UNKNOWN = "containerRuntimeVersion kernelVersion kubeProxyVersion kubeletVersion osImage".split()
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64", "loongarch64": "loong64"}
_MAX_LABEL = 63


def hardware_of(
    name: str,
    source: str,
    machine: Machine,
    architecture: str,
    manager: Managers,
    usage: Usage | None,
    classes: QosOffer | None = None,
    cards: Sequence[gpus.Gpu] | None = None,
) -> Hardware:
    """`usage` is None on a node with no kubelet, and `cards` on one that offers no GPUs."""
    topology, pods = nrt_of(machine, name, *manager), {}
    if usage:
        topology = with_limits(topology, usage)
        pods = {"/".join(pod): holds.shares() for pod, holds in usage.pods.items()}
    node = _node(name, machine, _ARCHITECTURES.get(architecture, architecture), usage)
    if classes and classes != QosOffer():
        node["status"]["qosResources"] = classes
    slices = tuple(map(_raw, compute.slices_of(machine, name)))
    offered = () if cards is None else (_raw(gpus.slice_of(cards, name)),)
    return Hardware(source, _raw(node), _raw(topology), slices, pods, offered)


def _node(name: str, machine: Machine, architecture: str, usage: Usage | None) -> Json:
    supply, devices = machine.supply, usage.devices if usage else {}
    labels = {"kubernetes.io/os": "linux", "kubernetes.io/arch": architecture}
    if len(name) <= _MAX_LABEL:
        labels["kubernetes.io/hostname"] = name
    info = {field: machine.ids.get(attribute, "") for field, attribute in _IDS.items()}
    info |= {"architecture": architecture, "operatingSystem": "linux"}
    physical = {resource: supply.capacity[resource] for resource in supply.offered}
    return {
        "metadata": {"name": name, "labels": labels},
        "status": {
            "capacity": _quantities(physical | devices),
            "allocatable": _quantities(supply.offered | devices),
            "nodeInfo": info | dict.fromkeys(_UNKNOWN, ""),
        },
    }


def _quantities(amounts: dict[str, int]) -> dict[str, str]:
    return {
        name: quantity(amount * UNIT) if zones.is_memory(name) else str(amount)
        for name, amount in amounts.items()
    }


def _raw(value: object) -> Raw:
    return Raw(msgspec.json.encode(value))
