"""Judges what a cluster stored. It imports nothing of Moorage.

Pods and claims are in dicts by "NAMESPACE/NAME". All devices here are local to a node, and in a
pool that is named after it.
"""

from collections import Counter, defaultdict


def faults(changes):
    """Yield what must not be so at any moment. `changes` are those of an `EtcdWatch`."""
    pods, claims, holders, members = {}, {}, defaultdict(set), defaultdict(set)
    reported = set()
    for revision, kind, name, stored in changes:
        if kind == "Pod":
            pods[name] = stored
            found = [*_lacks(name, stored, claims), *_starts_early(name, stored, members)]
        else:
            before, claims[name] = claims.get(name), stored
            found = list(_held_twice(name, before, stored, holders))
            for user in _users(name, before):
                found += _lacks(user, pods.get(user), claims)
        for finding in found:
            if finding not in reported:
                reported.add(finding)
                yield f"{finding} at revision {revision}"


def unsettled(pods, claims):
    """Yield what must not be so for long, in a cluster that has room for all of its pods."""
    bound = Counter(_gang(name, pod) for name, pod in pods.items() if node_of(pod))
    for name, pod in pods.items():
        gang = _gang(name, pod)
        if not node_of(pod):
            if gang and bound[gang]:
                yield f"gang {gang} is not whole: {name} waits, and {bound[gang]} are bound"
            else:
                yield f"{name} waits although there is room: {_why_it_waits(pod)}"
    for name, claim in claims.items():
        if devices(claim) and not any(node_of(pods.get(user)) for user in _users(name, claim)):
            yield f"claim {name} leaks {', '.join(devices(claim))}"


def differences(cluster_claims, served_claims):
    """Yield the claims about whose devices the cluster and claim-api disagree."""
    for name in sorted(cluster_claims.keys() | served_claims.keys()):
        there, here = devices(cluster_claims.get(name)), devices(served_claims.get(name))
        if there != here or (name in cluster_claims) != (name in served_claims):
            yield f"claim {name} has {there} in the cluster, and {here} in the cell"


def node_of(pod):
    return pod and pod["spec"].get("nodeName")


def devices(claim):
    """Return what a claim holds. Of a device that is shared, those are its single CPUs."""
    given = _allocated(claim)
    held = []
    for result in given.get("results", ()):
        if "shareID" in result:
            cpus = given["config"][-1]["opaque"]["parameters"]["cpus"][result["request"]]
            held += [f"{result['pool']}/cpu-{number}" for number in _numbers(cpus)]
        else:
            held.append(f"{result['driver']}/{result['pool']}/{result['device']}")
    return sorted(set(held))


def _allocated(claim):
    return (claim or {}).get("status", {}).get("allocation", {}).get("devices", {})


def _numbers(ranges):
    for part in ranges.split(","):
        first, _, last = part.partition("-")
        yield from range(int(first), int(last or first) + 1)


def _consumers(claim):
    return (claim or {}).get("status", {}).get("reservedFor", ())


def _users(name, claim):
    return [_beside(name, consumer["name"]) for consumer in _consumers(claim)]


def _beside(name, other):
    return f"{name.partition('/')[0]}/{other}"


def _gang(name, pod):
    label = pod["metadata"].get("labels", {}).get("moorage.dev/gang")
    return label and _beside(name, label)


def _why_it_waits(pod):
    conditions = pod["status"].get("conditions", ())
    return " ".join(condition.get("message", "") for condition in conditions) or "no reason given"


def _held_twice(name, before, after, holders):
    for device in devices(before):
        holders[device].discard(name)
    for device in devices(after):
        holders[device].add(name)
        if len(holders[device]) > 1:
            yield f"{device} is held by {' and '.join(sorted(holders[device]))}"


def _lacks(name, pod, claims):
    if not node_of(pod) or "deletionTimestamp" in pod["metadata"]:
        return
    made = {each["name"]: each for each in pod["status"].get("resourceClaimStatuses", ())}
    for entry in pod["spec"].get("resourceClaims", ()):
        claim = claims.get(_beside(name, made.get(entry["name"], entry).get("resourceClaimName")))
        nodes = {result["pool"] for result in _allocated(claim).get("results", ())}
        is_reserved = any(each["uid"] == pod["metadata"]["uid"] for each in _consumers(claim))
        if nodes != {node_of(pod)} or not is_reserved:
            yield f"{name} is bound to {node_of(pod)} without its allocation for {entry['name']}"


def _starts_early(name, pod, members):
    if pod and (gang := _gang(name, pod)):
        members[gang].add(name)
        size = int(pod["metadata"]["annotations"]["moorage.dev/gang-size"])
        if node_of(pod) and len(members[gang]) < size:
            yield f"{name} is bound when {len(members[gang])} of its gang of {size} exist"
