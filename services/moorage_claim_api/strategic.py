"""Kubernetes' strategic merge patch: a JSON merge patch whose lists can merge by a key."""

from typing import Any

from moorage_objects.refusals import bad_request
from moorage_schemas.meta import Json

_CONTAINERS = ("containers", "initContainers", "ephemeralContainers")
_IN_CONTAINER = {
    "env": "name",
    "ports": "containerPort",
    "volumeMounts": "mountPath",
    "volumeDevices": "devicePath",
}
# By the field that holds the list, and the list. The key of a list of strings is empty.
_MERGE_KEYS = {
    ("metadata", "finalizers"): "",
    ("metadata", "ownerReferences"): "uid",
    **{("spec", field): "name" for field in _CONTAINERS},
    **{(parent, field): key for parent in _CONTAINERS for field, key in _IN_CONTAINER.items()},
    ("spec", "hostAliases"): "ip",
    ("spec", "imagePullSecrets"): "name",
    ("spec", "podCIDRs"): "",
    ("spec", "resourceClaims"): "name",
    ("spec", "schedulingGates"): "name",
    ("spec", "topologySpreadConstraints"): "topologyKey",
    ("spec", "volumes"): "name",
    ("status", "addresses"): "type",
    ("status", "conditions"): "type",
    ("status", "hostIPs"): "ip",
    ("status", "podIPs"): "ip",
    ("status", "reservedFor"): "uid",
    ("status", "resourceClaimStatuses"): "name",
}


def strategic_merge(original: Json, patch: Json, parent: str = "") -> Json:
    """Return an object with a strategic merge patch applied."""
    match patch.get("$patch"):
        case "replace":
            original = {}
        case "delete":
            return {}
        case None | "merge":
            pass
        case other:
            raise bad_request(f"unknown $patch directive {other!r}")
    merged = dict(original)
    if "$retainKeys" in patch:
        kept = _list(patch, "$retainKeys")
        merged = {name: value for name, value in merged.items() if name in kept}
    for name, value in patch.items():
        old = merged.get(name)
        if name.startswith("$"):
            continue
        if value is None:
            merged.pop(name, None)
        elif isinstance(value, dict):
            merged[name] = strategic_merge(old if isinstance(old, dict) else {}, value, name)
        elif isinstance(value, list) and (key := _MERGE_KEYS.get((parent, name))) is not None:
            merged[name] = _merge_list(old if isinstance(old, list) else [], value, name, key)
        else:
            merged[name] = value
    for directive in sorted(patch):  # deletions before orders
        action, _, name = directive.partition("/")
        if not (action.startswith("$") and isinstance(items := merged.get(name), list)):
            continue
        if action == "$deleteFromPrimitiveList":
            merged[name] = [item for item in items if item not in _list(patch, directive)]
        elif action == "$setElementOrder":
            merged[name] = _ordered(items, _list(patch, directive), _MERGE_KEYS.get((parent, name)))
    return merged


def _merge_list(original: list[Any], patch: list[Any], name: str, key: str) -> list[Any]:
    if (replace := {"$patch": "replace"}) in patch:
        return [item for item in patch if item != replace]
    merged = {_identity(item, key) + str(index): item for index, item in enumerate(original)}
    slots = {_identity(item, key): slot for slot, item in reversed(merged.items())}
    for item in patch:
        if key and not (isinstance(item, dict) and key in item):
            raise bad_request(f"each item of {name} in a strategic merge patch needs its {key}")
        slot = slots.setdefault(identity := _identity(item, key), identity)
        if not key:
            merged[slot] = item
        elif item.get("$patch") == "delete":
            merged.pop(slot, None)
        else:
            merged[slot] = strategic_merge(merged.get(slot, {}), item, name)
    return list(merged.values())


def _ordered(items: list[Any], order: list[Any], key: str | None) -> list[Any]:
    """Return the named items in the given order. Those that others added keep their places."""
    ranks = {_identity(item, key): rank for rank, item in enumerate(order)}
    named = [item for item in items if _identity(item, key) in ranks]
    in_order = iter(sorted(named, key=lambda item: ranks[_identity(item, key)]))
    return [next(in_order) if _identity(item, key) in ranks else item for item in items]


def _identity(item: Any, key: str | None) -> str:
    return repr([item.get(key) if key and isinstance(item, dict) else item])


def _list(patch: Json, directive: str) -> list[Any]:
    if not isinstance(items := patch[directive], list):
        raise bad_request(f"{directive} must be a list")
    return items
