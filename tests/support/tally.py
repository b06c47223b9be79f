"""Adds facts up as a billing program would, from their JSON alone."""

import json
from collections import Counter

# A fact that begins something, the one that ends it, and the fields that say what it is.
_PAIRS = {
    "consumers": ("consumer-reserved.v1", "consumer-released.v1", ("claim", "consumer")),
    "nodes": ("node-added.v1", "node-removed.v1", ("node",)),
}


def check_adds_up(lines, final_objects):
    """Nothing ends that had not begun, and what has not ended is what the objects show."""
    tally = {name: Counter() for name in ("devices", "published", *_PAIRS)}
    placed = {}
    for fact in (json.loads(line)["fact"] for line in lines):
        for name, sign, item in _entries(fact):
            tally[name][item] += sign
            assert tally[name][item] >= 0, fact
        if fact["type"] == "pod-placed.v1":
            assert fact["pod"]["uid"] not in placed, fact
            placed[fact["pod"]["uid"]] = fact["node"]
        elif fact["type"] in ("pod-unplaced.v1", "pod-gone.v1"):
            assert placed.pop(fact["pod"]["uid"], "") == fact["node"], fact
    shown = Counter(entry for document in final_objects for entry in _shown(document))
    assert Counter({(name, i): n for name in tally for i, n in (+tally[name]).items()}) == shown
    pods = {each["metadata"]["uid"]: each for each in final_objects if each["kind"] == "Pod"}
    assert placed == {uid: pod["spec"]["nodeName"] for uid, pod in pods.items() if _is_placed(pod)}


def _entries(fact):
    for name, (begins, ends, fields) in _PAIRS.items():
        if fact["type"] in (begins, ends):
            item = tuple(fact[f] if f == "node" else fact[f]["uid"] for f in fields)
            yield name, 1 if fact["type"] == begins else -1, item
    if sign := {"devices-allocated.v1": 1, "devices-freed.v1": -1}.get(fact["type"]):
        for device in fact["devices"]:
            yield "devices", sign, _held(fact["claim"]["uid"], device)
    if sign := {"devices-published.v1": 1, "devices-withdrawn.v1": -1}.get(fact["type"]):
        for name in fact["devices"]:
            yield "published", sign, (fact["driver"], fact["pool"], name)


def _shown(document):
    uid, status = document["metadata"]["uid"], document.get("status", {})
    if document["kind"] == "ResourceClaim":
        for result in status.get("allocation", {}).get("devices", {}).get("results", ()):
            yield "devices", _held(uid, result)
        for consumer in status.get("reservedFor", ()):
            yield "consumers", (uid, consumer["uid"])
    elif document["kind"] == "Node":
        yield "nodes", (document["metadata"]["name"],)
    elif document["kind"] == "ResourceSlice":
        spec = document["spec"]
        for device in spec.get("devices", ()):
            yield "published", (spec["driver"], spec["pool"]["name"], device["name"])


def _held(uid, device):
    amounts = tuple(sorted(device.get("consumedCapacity", {}).items()))
    use = bool(device.get("adminAccess")), device.get("shareID"), amounts
    return uid, device["driver"], device["pool"], device["device"], *use


def _is_placed(pod):
    conditions = pod.get("status", {}).get("conditions", ())
    scheduled = [each["status"] for each in conditions if each["type"] == "PodScheduled"]
    has_started = pod.get("status", {}).get("phase", "Pending") != "Pending"
    return pod["spec"].get("nodeName") and (scheduled == ["True"] if scheduled else has_started)
