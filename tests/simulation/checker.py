"""Reads the records as plain JSON, and imports nothing of Moorage."""

import json
import re
from collections import Counter, defaultdict
from fractions import Fraction

SCALES = {"": 1, "m": Fraction(1, 1000), "k": 10**3, "M": 10**6, "G": 10**9}
SCALES |= {"Ki": 2**10, "Mi": 2**20, "Gi": 2**30}


def amount(quantity):
    number, suffix = re.fullmatch(r"([0-9.]+)(\w*)", quantity).groups()
    return Fraction(number) * SCALES[suffix]


def results(claim):
    return claim.get("status", {}).get("allocation", {}).get("devices", {}).get("results", [])


def consumers(claim):
    listed = claim.get("status", {}).get("reservedFor", ())
    return {each["uid"] for each in listed if each["resource"] == "pods"}


def is_placed(pod):
    conditions = pod.get("status", {}).get("conditions", ())
    return any((each["type"], each["status"]) == ("PodScheduled", "True") for each in conditions)


def is_finished(pod):
    return pod.get("status", {}).get("phase") in ("Succeeded", "Failed")


def claim_names(pod):
    entries = pod["spec"].get("resourceClaims", []) + pod.get("status", {}).get(
        "resourceClaimStatuses", []
    )
    return [each["resourceClaimName"] for each in entries if "resourceClaimName" in each]


def cache_class(pod):
    fields = [each["class"] for each in pod["spec"].get("qosResources", ())]
    return pod["metadata"].get("annotations", {}).get("qos.moorage.dev/cache", *fields)


class Checker:
    def __init__(self):
        self.objects = defaultdict(dict)  # by kind, then by namespace and name
        self.seq = 0
        self.seen = Counter()  # the types of commands and events

    def read(self, encoded):
        """Safety: holds after every decision."""
        record = json.loads(encoded)
        self.seen[record["command"]["action"]["type"]] += 1
        for event in record["events"]:
            self.seq += 1
            self.seen[event["type"]] += 1
            assert event["seq"] == self.seq
            if "key" in event:
                kind, *name = event["key"]
                assert event["object"]["metadata"]["resourceVersion"] == str(self.seq)
                self.objects[kind][tuple(name)] = event["object"]
                if event["type"] == "deleted.v1":
                    del self.objects[kind][tuple(name)]
        self.decided(record["events"])

    def decided(self, events):
        for event in events:
            if event["type"] == "claim-allocated.v1":
                self._not_booked_twice(event["object"])
            elif event["type"] == "pod-placed.v1":
                self._has_what_it_needs(event["object"])
                self._fits_its_class(event["object"])

    def settled(self):
        """No leaks: holds whenever a standalone cell has nothing left to do."""
        pods = self.objects["Pod"].values()
        living = {pod["metadata"]["uid"] for pod in pods if not is_finished(pod)}
        groups = {each["metadata"]["uid"] for each in self.objects["PodGroup"].values()}
        for claim in self.objects["ResourceClaim"].values():
            assert consumers(claim) <= living, (
                f"{claim['metadata']['name']} is kept for a pod that ended"
            )
            assert consumers(claim) or not results(claim), (
                f"{claim['metadata']['name']} holds devices for nobody"
            )
            owners = {each["uid"] for each in claim["metadata"].get("ownerReferences", ())}
            is_going = consumers(claim) and "deletionTimestamp" in claim["metadata"]
            assert is_going or owners <= living | groups, f"{claim['metadata']['name']} is orphaned"
        for pod in pods:
            if is_placed(pod) and not is_finished(pod):
                self._holds_its_claims(pod)
            elif not is_finished(pod) and "deletionTimestamp" not in pod["metadata"]:
                assert pod["status"].get("conditions"), f"{pod['metadata']['name']} waits untold"

    def _not_booked_twice(self, claim):
        held = [each for other in self.objects["ResourceClaim"].values() for each in results(other)]
        # A claim keeps a CPU that has gone offline, which the capacity no longer counts.
        statuses = (each["status"] for each in self.objects["ResourceClaim"].values())
        unplugged = {each.get("shareID") for s in statuses for each in s.get("devices", ())}
        for result in results(claim):
            device = result["driver"], result["pool"], result["device"]
            uses = [
                u
                for u in held
                if (u["driver"], u["pool"], u["device"]) == device and not u.get("adminAccess")
            ]
            if result.get("adminAccess"):
                continue
            assert len(uses) == 1 or all("shareID" in use for use in uses), (
                f"{device} is held twice"
            )
            for name in result.get("consumedCapacity", ()):
                whole = [use for use in uses if name != "cpu" or use["shareID"] not in unplugged]
                used = sum(amount(use["consumedCapacity"].get(name, "0")) for use in whole)
                own = amount(result["consumedCapacity"][name])
                assert not own or used <= amount(self._published(device)["capacity"][name]["value"])

    def _published(self, device):
        specs = (each["spec"] for each in self.objects["ResourceSlice"].values())
        own = (spec for spec in specs if (spec["driver"], spec["pool"]["name"]) == device[:2])
        return next(each for spec in own for each in spec["devices"] if each["name"] == device[2])

    def _has_what_it_needs(self, pod):
        self._holds_its_claims(pod)
        name = pod["spec"]["nodeName"]
        node = self.objects["Node"].get(("", name))
        if node and pod["spec"].get("schedulerName") != "moorage":  # else kube-scheduler's to check
            there = [p for p in self.objects["Pod"].values() if is_placed(p) and not is_finished(p)]
            cpus = [self._cpus(p) for p in there if p["spec"]["nodeName"] == name]
            offered = node["status"].get("allocatable") or node["status"]["capacity"]
            assert not self._cpus(pod) or sum(cpus) <= amount(offered["cpu"]), f"{name} is overfull"

    def _fits_its_class(self, pod):
        if not (name := cache_class(pod)):
            return
        node = pod["spec"]["nodeName"]
        [(level, [cache])] = self.objects["Node"]["", node]["status"]["qosResources"].items()
        [offered] = [each for each in cache["classes"] if each["name"] == name]
        there = [p for p in self.objects["Pod"].values() if is_placed(p) and not is_finished(p)]
        peers = [p for p in there if (p["spec"]["nodeName"], cache_class(p)) == (node, name)]
        per_pod = level == "podQoSResources"
        used = sum(1 if per_pod else len(p["spec"]["containers"]) for p in peers)
        assert used <= offered.get("capacity", used), f"class {name} of {node} is overfull"
        for holder in [pod["status"]] if per_pod else pod["status"]["containerStatuses"]:
            assert holder["qosResources"] == [{"name": "cache", "class": name}]

    def _cpus(self, pod):
        containers = pod["spec"].get("containers", ())
        return sum(
            amount(c.get("resources", {}).get("requests", {}).get("cpu", "0")) for c in containers
        )

    def _holds_its_claims(self, pod):
        meta = pod["metadata"]
        for name in claim_names(pod):
            claim = self.objects["ResourceClaim"][meta["namespace"], name]
            assert meta["uid"] in consumers(claim), f"{meta['name']} lacks {name}"
