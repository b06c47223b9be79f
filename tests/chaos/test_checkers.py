"""Each kind of finding, from notes that are made up."""

from tests.chaos import checker, cluster_checker
from tests.support import objects


def test_the_standalone_checker_sees_each_kind_of_fault():
    def event(name, version, device=None):
        status = (
            {"allocation": {"devices": {"results": [{"pool": "n", "device": device}]}}}
            if device
            else {}
        )
        return {
            "type": "ADDED",
            "object": {
                "metadata": {"name": name, "resourceVersion": str(version)},
                "status": status,
            },
        }

    events = [event("a", 1, "gpu-0"), event("b", 3, "gpu-0")]
    writes = [("POST", "pods", "lost", 201, 2), ("POST", "pods", "a", 503, 0)]
    found = checker.faults(
        writes, [("a", 3, 200, 1)], {"pods": events}, {"pods": []}, {"pods": [1, 2, 3]}
    )
    expected = [
        "has a gap",
        "does not add up",
        "held by a and b",
        "is lost",
        "took effect",
        "was read at 1",
    ]
    assert all(words in fault for words, fault in zip(expected, found, strict=True))


def pod(name, node=None, claims=(), gang_of=None):
    manifest = (
        objects.member(name, "g", gang_of) if gang_of else objects.pod(name, claims=claims)
    ) | {"status": {}}
    manifest["metadata"]["uid"] = name
    manifest["spec"]["nodeName"] = node
    return manifest


def claim(*users, cpus=None):
    result = {"request": "r", "driver": "d", "pool": "n", "device": "gpu-0"}
    config = [{"opaque": {"parameters": {"cpus": {"r": cpus}}}}]
    devices = {"results": [result | ({"shareID": "s"} if cpus else {})], "config": config}
    consumers = [{"name": user, "uid": user} for user in users]
    return {"status": {"allocation": {"devices": devices}, "reservedFor": consumers}}


def faults(*changes):
    numbered = [
        (revision, "Pod" if name.startswith("p") else "ResourceClaim", f"ns/{name}", stored)
        for revision, (name, stored) in enumerate(changes, 1)
    ]
    return list(cluster_checker.faults(numbered))


def test_a_device_may_change_hands_but_not_be_in_two():
    assert faults(("a", claim()), ("a", None), ("b", claim())) == []
    assert faults(("a", claim()), ("b", claim()), ("a", None)) == [
        "d/n/gpu-0 is held by ns/a and ns/b at revision 2"
    ]


def test_claims_may_share_a_zone_but_not_a_cpu():
    assert faults(("a", claim(cpus="0-2")), ("b", claim(cpus="3")), ("c", claim(cpus="1,4"))) == [
        "n/cpu-1 is held by ns/a and ns/c at revision 3"
    ]


def test_a_bound_pod_has_its_allocation_from_first_to_last():
    bound, allocated = ("p", pod("p", "n", ["a"])), ("a", claim("p"))
    lacks = "ns/p is bound to {} without its allocation for a at revision {}".format
    assert faults(allocated, bound, ("p", None), ("a", None)) == []
    assert faults(bound, allocated) == [lacks("n", 1)]
    assert faults(allocated, bound, ("a", claim())) == [lacks("n", 3)]
    assert faults(allocated, ("p", pod("p", "other", ["a"]))) == [lacks("other", 2)]


def test_a_gang_does_not_start_before_it_is_complete():
    assert faults(("p1", pod("p1", gang_of=2)), ("p2", pod("p2", "n", gang_of=2))) == []
    assert faults(("p1", pod("p1", "n", gang_of=2))) == [
        "ns/p1 is bound when 1 of its gang of 2 exist at revision 1"
    ]


def test_what_is_half_done_in_a_quiet_cluster_is_named():
    pods = pod("p1", "n", gang_of=2), pod("p2", gang_of=2), pod("p3")
    by_name = {f"ns/{each['metadata']['name']}": each for each in pods}
    assert list(
        cluster_checker.unsettled(by_name, {"ns/a": claim("gone"), "ns/b": claim("p1")})
    ) == [
        "gang ns/g is not whole: ns/p2 waits, and 1 are bound",
        "ns/p3 waits although there is room: no reason given",
        "claim ns/a leaks d/n/gpu-0",
    ]
    assert list(cluster_checker.differences({"ns/a": {}}, {"ns/a": claim()})) == [
        "claim ns/a has [] in the cluster, and ['d/n/gpu-0'] in the cell"
    ]
