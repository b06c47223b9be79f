"""Judges the notes of a standalone cell's clients. It imports nothing of Moorage."""

from collections import Counter


def version(each):
    return int(each["metadata"]["resourceVersion"])


def by_name(objects):
    return sorted(objects, key=lambda each: each["metadata"]["name"])


def faults(writes, reads, watched, final, stored_versions):
    """`final` and `stored_versions` are each collection's objects and versions at the end."""
    for path, events in watched.items():
        seen = [version(event["object"]) for event in events]
        if seen != stored_versions[path]:
            odd = set(seen) ^ set(stored_versions[path])
            yield f"the watch of {path} has a gap or a repeat: {odd}"
        folded = {}
        for event in events:
            folded[event["object"]["metadata"]["name"]] = (
                event["type"] != "DELETED" and event["object"]
            )
        if [each for _, each in sorted(folded.items()) if each] != by_name(final[path]):
            yield f"the watch of {path} does not add up to its list"
        yield from _booked_twice(events)

    happened = {
        (path, e["object"]["metadata"]["name"], version(e["object"]))
        for path, events in watched.items()
        for e in events
    }
    effects = Counter(
        (path, e["object"]["metadata"]["name"], e["type"])
        for path, events in watched.items()
        for e in events
    )
    for method, path, name, status, at in writes:
        if status and status < 300 and (path, name, at) not in happened:
            yield f"the acknowledged {method} of {name} at {at} is lost"
        if path.endswith("pods"):  # each is written at most once in each way
            count = effects[path, name, "ADDED" if method == "POST" else "DELETED"]
            if count > (status is None or status < 300 or status == 504):
                yield f"the {method} of {name} got {status}, and took effect {count} times"
    for name, known, status, at in reads:
        if status == 404 or (status == 200 and at < known):
            yield f"{name} was read at {at} after {known} was acknowledged"


def untried(reads, claim_events):
    """A run in which nothing happened proves nothing."""
    if not any(status == 200 for _, _, status, _ in reads):
        yield "no read succeeded"
    if not any(event["object"].get("status", {}).get("allocation") for event in claim_events):
        yield "no claim was allocated"


def _booked_twice(events):
    held = {}
    for event in events:
        claim = event["object"]
        name, allocation = claim["metadata"]["name"], claim.get("status", {}).get("allocation")
        held = {device: holder for device, holder in held.items() if holder != name}
        for result in (
            allocation["devices"]["results"] if allocation and event["type"] != "DELETED" else ()
        ):
            if (holder := held.setdefault((result["pool"], result["device"]), name)) != name:
                yield f"{result['device']} is held by {holder} and {name} at {version(claim)}"
