"""Published devices, and the traits by which a search tells them apart."""

from typing import NamedTuple

from msgspec import Struct

from moorage_schemas._core import NodeSelector
from moorage_schemas._quantity import nanos
from moorage_schemas._resource import Device, DeviceAttribute, ResourceSliceSpec

Value = tuple[str, int | bool | str]  # with its type, since types must match too


class DeviceId(NamedTuple):
    driver: str
    pool: str
    name: str

    def __str__(self) -> str:
        return "/".join(self)


class Traits(Struct, frozen=True, cache_hash=True):
    """All that a demand can see of a device. Devices with equal traits are interchangeable."""

    driver: str
    attributes: tuple[tuple[str, Value], ...]  # by qualified name
    capacity: tuple[tuple[str, int], ...]

    def attribute(self, qualified: str) -> Value | None:
        return next((value for name, value in self.attributes if name == qualified), None)


class Published(Struct, frozen=True, eq=False):
    """One device of a pool's newest generation."""

    id: DeviceId
    spec: Device
    node_name: str | None
    node_selector: NodeSelector | None  # with neither, every node reaches it

    @classmethod
    def of(cls, device: Device, in_slice: ResourceSliceSpec) -> "Published":
        where = device if in_slice.per_device_node_selection else in_slice
        device_id = DeviceId(in_slice.driver, in_slice.pool.name, device.name)
        return cls(device_id, device, where.node_name or None, where.node_selector)

    def traits(self, reads: frozenset[str] | None) -> Traits:
        """Its traits for a demand that reads only the attributes with these names."""
        attributes = (
            (self._qualified(name), _value(attribute))
            for name, attribute in self.spec.attributes.items()
            if reads is None or name.rpartition("/")[2] in reads
        )
        capacity = ((self._qualified(n), nanos(c.value)) for n, c in self.spec.capacity.items())
        return Traits(self.id.driver, tuple(sorted(attributes)), tuple(sorted(capacity)))

    def _qualified(self, name: str) -> str:
        return name if "/" in name else f"{self.id.driver}/{name}"


def _value(attribute: DeviceAttribute) -> Value:
    if attribute.integer is not None:
        return "int", attribute.integer
    if attribute.boolean is not None:
        return "bool", attribute.boolean
    if attribute.version is not None:
        return "version", attribute.version
    return "string", attribute.string or ""
