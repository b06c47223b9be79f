"""Gangs, and preemption for devices, through the real kube-scheduler."""

from tests.infra.processes import until
from tests.integration.cluster.waits import told, until_inventory_is_mirrored

BUDGETS = "/apis/policy/v1/namespaces/{}/poddisruptionbudgets"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def beside_the_leader(gang):
    term = {"labelSelector": {"matchLabels": {"leads": gang}}}
    return {"podAffinity": {REQUIRED: [term | {"topologyKey": "kubernetes.io/hostname"}]}}


def leader_of(gang, pod):
    pod["metadata"].setdefault("labels", {})["leads"] = gang
    return pod


def test_of_two_interleaved_gangs_one_is_bound_whole_and_the_other_when_it_ends(cluster, site):
    site.nodes(8, devices=1)
    site.kube.create(*(site.member(gang, index, 6) for index in range(6) for gang in "ab"))
    first = until(lambda: min(site.nodes_of_pods(), default=""), "a pod to be bound")[0]
    second = "b" if first == "a" else "a"
    for index in range(6):
        site.bound(f"{first}-{index}")
        site.refused(f"{second}-{index}", saying="needs room for 6 pods")
    assert len(site.nodes_of_pods()) == len(site.held()) == 6
    for index in range(6):
        site.delete(f"{first}-{index}")
    assert len({site.bound(f"{second}-{index}") for index in range(6)}) == 6


def test_a_gang_keeps_to_one_rack_and_to_its_anti_affinity(site):
    site.node("alone", 3, labels={"rack": "small"})
    large = {site.node(f"n{index}", 3, labels={"rack": "large"}) for index in range(3)}
    site.node("near", 3, labels={"rack": "small"})
    apart = {"labelSelector": {"matchLabels": {"moorage.dev/gang": "g"}}}
    rules = [apart | {"topologyKey": "kubernetes.io/hostname"}]
    affinity = {"podAntiAffinity": {REQUIRED: rules}}
    site.kube.create(*(site.member("g", i, 3, require="rack", affinity=affinity) for i in range(3)))
    assert {site.bound(f"g-{index}") for index in range(3)} == large


def test_members_that_kube_scheduler_has_refused_for_want_of_their_leader_join_it(cluster, site):
    site.node("small", 2)
    large, urgent = site.node("large", 3), {"priorityClassName": site.urgent()}
    until_inventory_is_mirrored(cluster, site.name)
    for index in (1, 2):
        site.kube.create(site.member("g", index, 3, affinity=beside_the_leader("g"), **urgent))
        site.refused(f"g-{index}", saying="pod affinity")
    site.kube.create(leader_of("g", site.member("g", 0, 3, **urgent)))
    assert {site.bound(f"g-{index}") for index in range(3)} == {large}


def test_a_gang_that_is_spread_over_zones_waits_for_room_in_both(cluster, site):
    zone_of = {site.node("a", 4, labels={"zone": "a"}): "a"}
    zone_of[site.node("b", 1, labels={"zone": "b"})] = "b"
    until_inventory_is_mirrored(cluster, site.name)
    spread = {"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule"}
    spread["labelSelector"] = {"matchLabels": {"moorage.dev/gang": "g"}}
    site.kube.create(
        *(site.member("g", i, 4, topologySpreadConstraints=[spread]) for i in range(4))
    )
    for index in range(4):
        site.refused(f"g-{index}", saying="needs room for 4 pods")
    assert site.nodes_of_pods() == {}
    zone_of[site.node("b-more", 1, labels={"zone": "b"})] = "b"
    assert sorted(zone_of[site.bound(f"g-{index}")] for index in range(4)) == list("aabb")


def test_a_gang_that_stays_below_its_minimum_lets_go(cluster, site):
    site.node("n", 3)
    for index in range(3):
        member = site.member("g", index, 3)
        member["metadata"]["annotations"]["moorage.dev/gang-grace-seconds"] = "1"
        site.kube.create(member)
    for index in range(3):
        site.bound(f"g-{index}")
    cluster.wait_until_agreed()
    site.delete("g-0")
    for name in "g-1", "g-2":
        assert "lets go if that lasts 1 s" in told(site, name, "GangBelowMinimum")
        assert "below its minimum for 1 s" in told(site, name, "GangLetGo")
    assert site.leaving() == ["g-1", "g-2"]


def test_a_gang_whose_claim_cannot_be_written_binds_nobody_until_it_is(cluster, site):
    site.nodes(3, devices=1)
    before = len(cluster.proxy.requests)
    cluster.proxy.refuse("PUT", r"/resourceclaims/g-2[^/]+/status$", 403, "denied by a webhook")
    again = cluster.proxy.hold("PUT", r"/resourceclaims/g-2[^/]+/status$")
    site.kube.create(*(site.member("g", index, 3) for index in range(3)))
    again.wait()
    assert not [path for _, path in cluster.proxy.requests[before:] if path.endswith("/binding")]
    events, why = f"/api/v1/namespaces/{site.name}/events", "Its bind was undone: denied"
    until(lambda: any(why in e["message"] for e in cluster.cell.items(events)), "the reason")

    cluster.restart_extender()  # with all three recorded, and two of their claims written
    assert len({site.bound(f"g-{index}") for index in range(3)}) == 3
    again.release()
    cluster.wait_until_agreed()


def test_an_urgent_pod_evicts_for_a_device_and_the_room_is_kept_for_it(cluster, kube, site):
    node = site.node("n", devices=1)
    site.pod("low")
    site.bound("low")
    site.pod("idle", None)
    site.pod("waits")
    site.refused("waits")
    site.pod("high", priorityClassName=site.urgent())
    assert until(lambda: site.leaving(), "a victim") == ["low"]
    site.refused("high", saying=f"{node} is held for it")
    site.pod("small", None)
    site.refused("small", saying=f"held for pod {site.name}/high")
    site.delete("low")
    assert site.bound("high") == site.bound("small") == node
    assert "waits" not in site.nodes_of_pods()

    def preempted():
        return [each for each in kube.items("Event", site.name) if each["reason"] == "Preempted"]

    [told] = until(preempted, "the victim's Event")
    assert told["involvedObject"]["name"] == "low"
    assert f"to make room for pod {site.name}/high" in told["message"]


def test_a_pod_gets_one_victims_cpus_and_anothers_device(cluster, site):
    node = site.node("n", devices=1, cpu="8")
    site.pod("holder")
    site.pod("busy", None, requests={"cpu": "8"})
    assert site.bound("holder") == site.bound("busy")
    cluster.wait_until_agreed()
    site.pod("high", priorityClassName=site.urgent(), requests={"cpu": "4"})
    for victim in ("busy", "holder"):
        until(lambda victim=victim: victim in site.leaving(), f"{victim} to be evicted")
        site.delete(victim)
    assert site.bound("high") == node


def test_a_disruption_budget_stops_a_preemption_until_it_allows_all_of_it(cluster, kube, site):
    site.node("n", devices=2)
    kube.create(*(site.member("low", index, 2) for index in range(2)))
    # With no kubelet and no disruption controller, their parts are played here.
    ready = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    for name in (victims := ["low-0", "low-1"]):
        site.bound(name)
        kube.patch("Pod", name, {"status": ready}, site.name, "status")
    terms = [{"key": "spare", "operator": "DoesNotExist"}]
    terms += [{"key": "moorage.dev/gang", "operator": "In", "values": ["low", "other"]}]
    spec = {"minAvailable": 1, "selector": {"matchExpressions": terms}}
    kube.call("POST", BUDGETS.format(site.name), {"metadata": {"name": "all"}, "spec": spec})

    def allow(count):
        counts = {"currentHealthy": 1 + count, "desiredHealthy": 1, "expectedPods": 1 + count}
        status = {"status": counts | {"observedGeneration": 1, "disruptionsAllowed": count}}
        path = f"{BUDGETS.format(site.name)}/all/status"
        kube.call("PATCH", path, status, "application/merge-patch+json")

    allow(0)
    site.pod("high", priorityClassName=site.urgent())
    site.refused("high", saying="disruption budget")
    allow(1)
    site.refused("high", saying="its disruption budget all allows 1 eviction")
    assert site.leaving() == []
    allow(2)
    until(lambda: site.leaving() == victims, "the victims", 120)
    cluster.verify()
