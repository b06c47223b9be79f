"""Lets one shelf stand for all that differ from it only in serial numbers and the like."""

from functools import lru_cache
from typing import NamedTuple

from msgspec.json import encode

from moorage_solver.locality import place_names
from moorage_solver.shelf import Form, Shelf


class Model(NamedTuple):
    shelf: Shelf
    private: frozenset[str]  # attributes, less their domains, whose values may be another node's


def model_of(shelf: Shelf, aliases: tuple[str, ...]) -> Model:
    return shelf.keep(aliases, lambda: _find(shelf, aliases))


def _find(shelf: Shelf, aliases: tuple[str, ...]) -> Model:
    texts: dict[str, list[str | None]] = {}
    for device in shelf.devices:
        for name, attribute in device.spec.attributes.items():
            texts.setdefault(name, []).append(attribute.string)
    places = place_names(aliases)
    private = {
        name: None
        for name, own in texts.items()
        if None not in own and len(set(own)) == len(own) and _short(name) not in places
    }
    outline = [
        (
            each.id.driver,
            {n: None if n in private else value for n, value in each.spec.attributes.items()},
            each.spec.capacity,
        )
        for each in shelf.devices
    ]
    first = _first_with(shelf.form, encode(outline))
    if not first:
        first.append(Model(shelf, frozenset(map(_short, private))))
    return first[0]


@lru_cache(maxsize=1024)
def _first_with(form: Form, outline: bytes) -> list[Model]:
    return []


def _short(attribute: str) -> str:
    return attribute.rpartition("/")[2]
