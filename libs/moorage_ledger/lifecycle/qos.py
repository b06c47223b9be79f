"""The QoS classes in a pod's status."""

import msgspec

from moorage_schemas.meta import Json
from moorage_solver.pods.qos import Assigned

FIELD = "qosResources"
_STATUSES = {"initContainers": "initContainerStatuses", "containers": "containerStatuses"}
_RESIZED = ("allocatedResources", "resources")  # of a container's status


def assign(pod: Json, assigned: Assigned | None) -> None:
    """Record the classes that a pod was given, in place of any that it had."""
    _clear(status := pod.setdefault("status", {}))
    if assigned is None:
        return
    whole, containers = assigned
    if whole:
        status[FIELD] = _plain(whole)
    given = dict(containers)
    for kind, field in _STATUSES.items():
        for container in pod["spec"].get(kind, ()):
            if classes := given.get(container["name"]):
                # Typed clients refuse a container's status that lacks any of these.
                blank = {"name": container["name"], "image": container.get("image", "")}
                blank |= {"imageID": "", "ready": False, "restartCount": 0}
                _entry(status, field, blank)[FIELD] = _plain(classes)


def keep(old: Json, new: Json) -> None:
    """Carry a pod's QoS classes from its old status to its new one, whatever the new one says."""
    _clear(new)
    if FIELD in old:
        new[FIELD] = old[FIELD]
    for field in _STATUSES.values():
        for entry in old.get(field, ()):
            if FIELD in entry:
                blank = {name: value for name, value in entry.items() if name not in _RESIZED}
                _entry(new, field, blank)[FIELD] = entry[FIELD]


def _clear(status: Json) -> None:
    status.pop(FIELD, None)
    for field in _STATUSES.values():
        for entry in status.get(field, ()):
            entry.pop(FIELD, None)


def _entry(status: Json, field: str, blank: Json) -> Json:
    entries: list[Json] = status.setdefault(field, [])
    if all(each.get("name") != blank.get("name") for each in entries):
        entries.append(dict(blank))
    return next(each for each in entries if each.get("name") == blank.get("name"))


def _plain(value: object) -> object:
    return msgspec.json.decode(msgspec.json.encode(value))
