"""What an agent would send for a sysfs tree, and manifests that claim CPUs and memory."""

import msgspec

from moorage_node_agent.observation import hardware_of
from moorage_schemas.commands import Observe
from moorage_schemas.resource import Allocation
from moorage_topology.compute import CPU_CLASS, cpuset_of
from moorage_topology.discovery import nccl
from moorage_topology.discovery.gpus import find_gpus
from moorage_topology.discovery.kubelet_files import KubeletConfig
from moorage_topology.discovery.offer import Reservation, reserve
from moorage_topology.discovery.sysfs import discover
from moorage_topology.kubelet.usage import zone_usage
from moorage_topology.machine import machine_of
from moorage_topology.nrt import Scope, TopologyPolicy
from tests.support.objects import manifest, pod


def observation(
    host,
    name="host",
    policy="none",
    scope="container",
    kubelet=None,
    source="sysfs",
    classes=None,
    options=None,
    offers_gpus=False,
    wiring=None,
    **reserved,
):
    machine = reserve(machine_of(discover(host).tree), Reservation(**reserved))
    machine = nccl.applied(machine, wiring) if wiring else machine
    usage = zone_usage(machine, kubelet) if kubelet else None
    manager = KubeletConfig((), TopologyPolicy(policy), Scope(scope), **(options or {})).read()
    cards = find_gpus(host, machine.devices).gpus if offers_gpus else None
    hardware = hardware_of(name, source, machine, "x86_64", manager, usage, classes, cards)
    return Observe(name, 5, hardware)


def ask(name="compute", device_class=CPU_CLASS, **capacity):
    exactly = {"deviceClassName": device_class}
    if capacity:
        exactly["capacity"] = {"requests": {key: str(value) for key, value in capacity.items()}}
    return {"name": name, "exactly": exactly}


def claim_of(name, *requests, **devices):
    return manifest(
        "ResourceClaim", name, "default", {"devices": {"requests": requests, **devices}}
    )


def claiming(name, *requests, align=None, devices=None, **spec):
    """A claim, and a pod of the same name that uses it."""
    user = pod(name, claims=[name], **spec)
    if align:
        user["metadata"]["annotations"] = {"moorage.dev/align": align}
    return msgspec.json.decode(
        msgspec.json.encode([claim_of(name, *requests, **(devices or {})), user])
    )


def submit(core, name, *requests, **options):
    """Gives what the claim got, or None if its pod waits."""
    for each in claiming(name, *requests, **options):
        core.create(each)
    return core.node_of(name) and cpuset(core.get("ResourceClaim", name))


def guaranteed(name, cpu, init=None, **more):
    def container(name, **limits):
        limits = {"memory": "100Mi"} | {key: str(value) for key, value in limits.items()}
        return {"name": name, "image": "example", "resources": {"limits": limits}}

    spec = {"containers": [container("app", cpu=cpu, **more)]}
    spec |= {"initContainers": [container("init", cpu=init)]} if init else {}
    return manifest("Pod", name, "default", spec)


def cpuset(claim):
    return cpuset_of(msgspec.convert(claim["status"]["allocation"], Allocation))


def condition(holder, name):
    conditions = holder.get("status", holder).get("conditions", ())
    return next((each for each in conditions if each["type"] == name), {})


def available(nrt, resource="cpu"):
    listed = (each for zone in nrt["zones"] for each in zone.get("resources", ()))
    return [each["available"] for each in listed if each["name"] == resource]


def attribute(nrt, name):
    return next((each["value"] for each in nrt.get("attributes", ()) if each["name"] == name), None)
