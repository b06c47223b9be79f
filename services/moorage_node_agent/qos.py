"""Finds the QoS classes that this node offers."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from moorage_objects.conform import conform
from moorage_schemas.core import Node, QosClass, QosOffer, QosResource
from moorage_topology import qos

_MAX_BYTES = 2**20
_ROOT_CLASS = "system/default"
_NOT_CLASSES = ("info", "mon_data", "mon_groups")


class QosFiles(NamedTuple):
    rdt: Path | None = None  # the runtime's
    blockio: Path | None = None  # the runtime's
    own: Path | None = None  # shaped as a Node's status.qosResources


class UnusableFile(Exception):
    """Its text names the file and the cause."""


class QosReader:
    """Reads the QoS classes from the runtime's files, the agent's own file and resctrl.

    A file that has become unusable keeps its last good classes: it may be half written.
    """

    def __init__(self, root: Path, files: QosFiles) -> None:
        self._root = root
        self._sources: list[tuple[Path | None, Callable[[Any], QosOffer]]] = [
            (files.rdt, _rdt),
            (files.blockio, _blockio),
            (files.own, _own),
        ]
        self._read: dict[int, tuple[bytes, QosOffer]] = {}
        self._has_rdt_file = files.rdt is not None
        self._last = QosOffer()

    def check(self) -> None:
        """Raise `UnusableFile` unless the files can be used, alone and together."""
        _together(*map(self._offer, range(len(self._sources))))

    def read(self) -> tuple[QosOffer, list[str]]:
        """Return the classes that are offered now, and warnings."""
        offers, warnings = [], []
        for index in range(len(self._sources)):
            try:
                offers.append(self._offer(index))
            except UnusableFile as error:
                warnings.append(f"{error}; the classes that it last had stand")
                offers.append(self._read.get(index, (b"", QosOffer()))[1])
        rdt, blockio, own = offers
        groups = _resctrl_groups(self._root)
        if groups is None and self._has_rdt_file:
            warnings.append("resctrl is not mounted, so the runtime's RDT classes are not offered")
            rdt = QosOffer()
        elif groups and not self._has_rdt_file:  # a runtime assigns only those in its file
            usable = [name for name in groups if not _problems(_of(qos.RDT, [name]))]
            warnings += (f"{name!r} cannot name an RDT class" for name in {*groups} - {*usable})
            rdt = _of(qos.RDT, usable[: qos.MAX_CLASSES])
        try:
            self._last = _together(rdt, blockio, own)
        except UnusableFile as error:
            warnings.append(f"{error}; the last offer stands")
        return self._last, warnings

    def _offer(self, index: int) -> QosOffer:
        path, parse = self._sources[index]
        if path is None:
            return QosOffer()
        try:
            with path.open("rb") as file:
                content = file.read(_MAX_BYTES + 1)
            if len(content) > _MAX_BYTES:
                raise ValueError("it is larger than 1 MiB")
            if index not in self._read or self._read[index][0] != content:
                offer = parse(_mapping(msgspec.yaml.decode(content), "the file"))
                if problems := _problems(offer):
                    raise ValueError(problems)
                self._read[index] = content, offer
        except OSError as error:
            raise UnusableFile(f"cannot read {path}: {error.strerror}") from None
        except (ValueError, RecursionError, msgspec.DecodeError) as error:
            raise UnusableFile(f"cannot use {path}: {' '.join(str(error).split())}") from None
        return self._read[index][1]


def _resctrl_groups(root: Path) -> list[str] | None:
    """Return the names of the resctrl groups, or None if resctrl is not mounted."""
    try:
        mounts = (root / "proc/mounts").read_text(errors="replace")
        if found := re.search(r"^\S+ /(\S+) resctrl ", mounts, re.MULTILINE):
            names = (each.name for each in (root / found[1]).iterdir() if each.is_dir())
            return [_ROOT_CLASS, *sorted(name for name in names if name not in _NOT_CLASSES)]
    except OSError:
        pass
    return None


def _rdt(config: dict[str, Any]) -> QosOffer:
    """Return the classes of a runtime's RDT file, less those that pods may not name."""
    names = []
    for partition in _section(config, "partitions").values():
        for name, each in _section(_mapping(partition, "a partition"), "classes").items():
            if not _section(_mapping(each, "a class"), "kubernetes").get("denyPodAnnotation"):
                names.append(name or _ROOT_CLASS)
    return _of(qos.RDT, sorted(names))


def _blockio(config: dict[str, Any]) -> QosOffer:
    return _of(qos.BLOCKIO, sorted(_section(config, "classes")))


def _own(config: dict[str, Any]) -> QosOffer:
    clean, found = conform({"status": {"qosResources": _text_keys(config)}}, Node)
    if faults := found.wrong + found.unknown:
        raise ValueError(str(faults[0]).replace("status.qosResources.", ""))
    return msgspec.convert(clean, Node).status.qos_resources


def _text_keys(value: object) -> object:
    """YAML reads a key such as `1` or `on` as a number or a boolean."""
    if isinstance(value, dict):
        return {str(key): _text_keys(item) for key, item in value.items()}
    return list(map(_text_keys, value)) if isinstance(value, list) else value


def _together(rdt: QosOffer, blockio: QosOffer, own: QosOffer) -> QosOffer:
    """Return three offers as one. Raises `UnusableFile` if that is over a limit.

    Such an offer would have the node's whole report refused.
    """
    offer = _with_own(qos.overlaid(rdt, blockio), own)
    if problems := _problems(offer):
        raise UnusableFile(f"cannot add the agent's QoS classes to those found: {problems}")
    return offer


def _with_own(found: QosOffer, own: QosOffer) -> QosOffer:
    """The agent's settings add resources and classes, and give capacities to those found."""
    known, merged = qos.resources_of(found), []
    for resource in own.container_resources:
        name = qos.canonical(resource.name)
        classes = (known[name][0].classes if name in known else ()) + resource.classes
        by_name = {each.name: each for each in classes}
        merged.append(QosResource(name, resource.mutable, tuple(by_name.values())))
    return qos.overlaid(found, QosOffer(own.pod_resources, tuple(merged)))


def _of(resource: str, names: list[str]) -> QosOffer:
    classes = tuple(map(QosClass, names))
    return QosOffer((), (QosResource(resource, classes=classes),) if classes else ())


def _problems(offer: QosOffer) -> str:
    faults = list(qos.offer_faults(offer))[:3]
    return "; ".join(f"{field} {value!r:.80} {cause}" for field, value, cause in faults)


def _section(config: dict[str, Any], name: str) -> dict[str, Any]:
    """Return the mapping under a key, whose case does not matter, as for the runtimes."""
    return _mapping(next((v for key, v in config.items() if key.lower() == name), None), name)


def _mapping(value: object, what: str) -> dict[str, Any]:
    if not isinstance(value, dict | None):
        raise ValueError(f"{what} must be a mapping")
    return {str(key): item for key, item in (value or {}).items()}
