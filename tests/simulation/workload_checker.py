"""The promises of gangs, preemption and quotas. It too imports nothing of Moorage."""

from collections import Counter

from tests.simulation.checker import Checker, cache_class, is_finished, is_placed, results

GPUS = "gpu.deviceclass.resource.k8s.io/devices"


def name_of(pod):
    return pod["metadata"]["name"]


def priority(pod):
    return pod["spec"].get("priority", 0)


def gang(pod):
    named = pod["spec"].get("schedulingGroup", {}).get("podGroupName")
    return named or pod["metadata"].get("labels", {}).get("moorage.dev/gang")


def is_leaving(pod):
    return "deletionTimestamp" in pod["metadata"]


def is_running(pod):
    return is_placed(pod) and not is_finished(pod) and not is_leaving(pod)


def held_node(pod):
    reasons = [each.get("reason") for each in pod["status"].get("conditions", ())]
    waits = "RoomHeld" in reasons and not (is_finished(pod) or is_leaving(pod))
    return pod["status"]["nominatedNodeName"] if waits else None


class WorkloadChecker(Checker):
    def __init__(self):
        super().__init__()
        self._owed = {}  # by the name of a pod that has evicted others: its priority

    def decided(self, events):
        super().decided(events)
        placed = [each["object"] for each in events if each["type"] == "pod-placed.v1"]
        for pod in placed:
            self._respects_held_nodes(pod)
            self._within_its_quota_of_classes(pod)
        for pod in {gang(each): each for each in placed if gang(each)}.values():
            self._has_its_gang(pod)
        if any(each["type"] == "claim-allocated.v1" and results(each["object"]) for each in events):
            self._within_its_quota_of_devices(events)
        if notices := [each for each in events if each.get("reason") == "Preempted"]:
            self._preempted_fairly(notices, events)

    def settled(self):
        super().settled()
        for pod in self._pods():
            if gang(pod) and not is_placed(pod):
                owned = (c for c in self.objects["ResourceClaim"].values() if self._owns(pod, c))
                assert not any(map(results, owned)), f"{name_of(pod)} waits, and holds devices"
            if self._owed.pop(name_of(pod), None) is not None:
                assert is_placed(pod) or held_node(pod), f"{name_of(pod)} evicted others in vain"
        self._owed.clear()
        for quota in self.objects["ResourceQuota"].values():
            assert quota["status"]["used"] == {GPUS: str(self._gpus())}

    def _pods(self):
        return self.objects["Pod"].values()

    def _owns(self, pod, claim):
        owners = claim["metadata"].get("ownerReferences", ())
        return any(each["uid"] == pod["metadata"]["uid"] for each in owners)

    def _has_its_gang(self, pod):
        members = [each for each in self._pods() if gang(each) == gang(pod)]
        notes = pod["metadata"].get("annotations", {})
        size, label = notes.get("moorage.dev/gang-size"), notes.get("moorage.dev/gang-require")
        if group := self.objects["PodGroup"].get(("default", gang(pod))):
            size = group["spec"]["schedulingPolicy"]["gang"]["minCount"]
        running = list(filter(is_running, members))
        done = [each for each in members if each["status"].get("phase") == "Succeeded"]
        assert len(running) + len(done) >= int(size), f"{gang(pod)} is placed in part"
        self.seen["gang"] += 1
        if label:
            nodes = (self.objects["Node"].get(("", each["spec"]["nodeName"])) for each in running)
            racks = {each["metadata"].get("labels", {}).get(label) for each in nodes if each}
            assert len(racks - {None}) == 1, f"{gang(pod)} is in {racks}"
            self.seen["gang in one rack"] += 1

    def _respects_held_nodes(self, pod):
        for holder in self._pods():
            if held_node(holder) == pod["spec"]["nodeName"]:
                is_fellow = gang(pod) and gang(pod) == gang(holder)
                assert is_fellow or priority(pod) > priority(holder), f"{name_of(pod)} took room"
        # A more urgent pod may take what a preemptor has made.
        self._owed = {
            name: rank
            for name, rank in self._owed.items()
            if name == name_of(pod) or rank >= priority(pod)
        }

    def _preempted_fairly(self, notices, events):
        waiting = (each["object"] for each in events if each["type"] == "pod-waiting.v1")
        holders = list(filter(held_node, waiting))
        assert holders, "pods are evicted, and no room is held"
        assert all(each["spec"].get("preemptionPolicy") != "Never" for each in holders)
        self._owed |= {name_of(each): priority(each) for each in holders}
        for notice in notices:
            victim = notice["object"]
            assert priority(victim) < min(map(priority, holders))
            assert f"default/{gang(holders[0]) or name_of(holders[0])}:" in notice["explanation"]
            left = (each for each in self._pods() if gang(victim) and gang(each) == gang(victim))
            assert not any(map(is_running, left)), f"{gang(victim)} is evicted in part"
            self.seen["gang evicted" if gang(victim) else "pod evicted"] += 1
        self.seen["gang evicts" if gang(holders[0]) else "pod evicts"] += 1

    def _gpus(self):
        held = (each for claim in self.objects["ResourceClaim"].values() for each in results(claim))
        return sum(each["driver"] == "gpu.example.com" for each in held)

    def _within_its_quota_of_devices(self, events):
        allocated = (each["object"] for each in events if each["type"] == "claim-allocated.v1")
        drivers = {result["driver"] for claim in allocated for result in results(claim)}
        for quota in self.objects["ResourceQuota"].values() if "gpu.example.com" in drivers else ():
            assert self._gpus() <= int(quota["spec"]["hard"][GPUS]), "the quota is exceeded"
            self.seen["within quota"] += 1

    def _within_its_quota_of_classes(self, pod):
        holding = (each for each in self._pods() if is_placed(each) and not is_finished(each))
        used = Counter(map(cache_class, holding))
        for quota in self.objects["ResourceQuota"].values() if cache_class(pod) else ():
            [cache] = quota["spec"]["qosResources"]["pod"]
            allowed = {each["name"]: each["capacity"] for each in cache["classes"]}
            assert used[cache_class(pod)] <= allowed.get(cache_class(pod), 0)
