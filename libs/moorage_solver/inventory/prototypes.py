"""Lets one device set stand for all that differ from it only in serial numbers and the like."""

from collections import defaultdict
from typing import NamedTuple

from msgspec.json import encode

from moorage_schemas.interning import Interner
from moorage_solver.inventory.device_set import DeviceSet
from moorage_solver.inventory.locality import place_names

_prototypes = Interner(1024)


class Prototype(NamedTuple):
    """The first device set of its build, which stands in for the later ones."""

    device_set: DeviceSet
    private: frozenset[str]  # attributes, less their domains, whose values may be another node's


def prototype_of(device_set: DeviceSet, aliases: tuple[str, ...]) -> Prototype:
    """Return the prototype of all device sets that are built like this one."""
    return device_set.keep(aliases, lambda: _find(device_set, aliases))


def _find(device_set: DeviceSet, aliases: tuple[str, ...]) -> Prototype:
    texts: dict[str, list[str | None]] = defaultdict(list)
    for device in device_set.devices:
        for name, attribute in device.spec.attributes.items():
            texts[name].append(attribute.string)
    places = place_names(aliases)
    private = {
        name: None
        for name, own in texts.items()
        if None not in own and len(set(own)) == len(own) and _short(name) not in places
    }
    outline = [
        (
            device.id.driver,
            {n: None if n in private else value for n, value in device.spec.attributes.items()},
            device.spec.capacity,
        )
        for device in device_set.devices
    ]
    candidate = Prototype(device_set, frozenset(map(_short, private)))
    return _prototypes.intern_by((device_set.layout, encode(outline)), candidate)


def _short(attribute: str) -> str:
    return attribute.rpartition("/")[2]
