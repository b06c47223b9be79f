"""What a driver is given on the node, and what it gives back. The checkpoint stores these."""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct

from moorage_client import Object


class Device(Struct, frozen=True, kw_only=True, omit_defaults=True):
    request: str
    """The request's name, with no subrequest: what a container's `claims[].request` names."""
    pool: str
    name: str
    config: tuple[Any, ...] = ()
    """The opaque parameters for this driver and request. Later ones take precedence."""
    admin_access: bool = False
    share_id: str | None = None
    consumed_capacity: dict[str, str] = {}


class Claim(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One driver's part of an allocated claim."""

    namespace: str
    name: str
    uid: str
    devices: tuple[Device, ...] = ()
    """Empty for a driver-managed claim."""
    resource_handle: str = ""
    """What the controller of a driver-managed claim wrote when it allocated."""
    consumers: frozenset[str] = frozenset()
    """The UIDs of the pods that it was reserved for when it was last read."""


class Edits(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Changes to a container. Device nodes, mounts and hooks are objects as CDI spells them."""

    env: Mapping[str, str] = {}
    device_nodes: Sequence[Object] = []
    mounts: Sequence[Object] = []
    hooks: Sequence[Object] = []


class Prepared(Struct, frozen=True, kw_only=True, omit_defaults=True):
    edits: Edits = Edits()
    """For every container that uses the claim."""
    requests: Mapping[str, Edits] = {}
    """For the containers that use one request, or the whole claim."""
    state: Any = None
    """Any JSON value. It is kept across restarts, and handed to `unprepare`."""


def consumers(claim: Object) -> frozenset[str]:
    reserved = (claim.get("status") or {}).get("reservedFor") or []
    return frozenset(entry["uid"] for entry in reserved if entry.get("resource") == "pods")


def part_for(driver: str, claim: Object) -> Claim | None:
    """Return a driver's part of a claim, or None if nothing in it is allocated from that driver."""
    status = claim.get("status") or {}
    if (allocation := status.get("allocation")) is None:
        return None
    allocated = allocation.get("devices") or {}
    devices = tuple(
        _device(result, allocated.get("config") or [])
        for result in allocated.get("results") or []
        if result["driver"] == driver
    )
    if not devices and status.get("driverName") != driver:
        return None
    metadata = claim["metadata"]
    return Claim(
        namespace=metadata["namespace"],
        name=metadata["name"],
        uid=metadata["uid"],
        devices=devices,
        resource_handle=allocation.get("resourceHandle", ""),
        consumers=consumers(claim),
    )


def _device(result: Object, configs: list[Object]) -> Device:
    request = result["request"].partition("/")[0]
    applying = [
        config
        for config in configs
        if (config.get("opaque") or {}).get("driver") == result["driver"]
        and {request, result["request"]}.intersection(config.get("requests") or [request])
    ]
    applying.sort(key=lambda config: config.get("source") != "FromClass")
    capacity = result.get("consumedCapacity") or {}
    return Device(
        request=request,
        pool=result["pool"],
        name=result["device"],
        config=tuple(config["opaque"].get("parameters") for config in applying),
        admin_access=bool(result.get("adminAccess")),
        share_id=result.get("shareID"),
        consumed_capacity={name: str(amount) for name, amount in capacity.items()},
    )
