"""What `audit` finds on small fleets."""

import json
from pathlib import Path

import pytest

from tests.support import dumps, objects, queues

HERE, PLUGIN = Path(__file__).parent, "nvidia.com/gpu"
FLEET = [objects.device_class(), objects.node("n", cpu="8"), objects.gpus("n", 4)]


def audit(*manifests):
    done = dumps.run("audit", "--on", "-", "-o", "json", stdin=manifests)
    assert done.exit_code == 0, done.stderr
    for form in "table", "html":
        assert dumps.run("audit", "--on", "-", "-o", form, stdin=manifests).exit_code == 0
    return json.loads(done.stdout)


def counts(report):
    return {c["name"]: (c["total"], c["used"], c["free"], c["usable"]) for c in report["classes"]}


def running(name, *gpus, cpu="1"):
    own = {"driver": objects.DRIVER, "device_class": "gpu", "cpu": cpu}
    return dumps.holding(f"team/{name}", "n", [f"gpu-{number}" for number in gpus], **own)


def test_a_misaligned_pod_is_listed_though_no_better_place_exists():
    screen = dumps.run("audit", "--on", HERE / "misaligned-running-pod.yaml").stdout

    assert "default/running on n1: spread over 2 PCIe roots; no better place exists" in screen


def test_partitions_of_two_cards_could_be_on_one():
    published = objects.gpus("n", 4)
    for number, device in enumerate(published["spec"]["devices"]):
        has = {"pcieRoot": "pci0000:00", "pciBusID": f"0000:0{1 + number // 2}:00.0"}
        device["attributes"] = {name: {"string": value} for name, value in has.items()}

    [found] = audit(*FLEET[:2], published, *running("one", 0, 2))["misaligned"]

    assert (found["aligned"], found["possible"]) == ("pcie-root", "card")


def test_scattered_gpus_are_named_with_the_move_that_helps():
    done = dumps.run("audit", "--on", HERE / "scattered-gpus-need-a-move.yaml", "-o", "json")
    report = json.loads(done.stdout)

    assert counts(report) == {PLUGIN: (16, 12, 4, 4)}
    assert report["room"][0]["blocks"] == [{"size": 2, "nodes": 2}]
    assert [each["pods"] for each in report["waiting"]] == [["default/big"]]
    assert [(a["gain"], a["devices"]) for a in report["advice"]] == [
        ("pod default/big can start", 2)
    ]


def test_a_device_that_is_held_twice():
    report = audit(*FLEET, *running("one", 0, 1), *running("other", 1))

    assert report["heldTwice"] == ["gpu.example.com/n/gpu-1"]
    assert counts(report) == {"gpu": (4, 2, 2, 2)}


@pytest.mark.parametrize("phase", [None, "Succeeded", "Failed"])
def test_a_device_that_is_held_by_nobodys_pod(phase):
    claim, pod = running("gone", 0)
    ended = [pod | {"status": {"phase": phase}}] if phase else []
    report = audit(*FLEET, claim, *ended, *running("there", 1))

    assert report["unowned"] == [{"claim": "team/gone", "devices": ["gpu.example.com/n/gpu-0"]}]


@pytest.mark.parametrize(("cpu", "usable"), [("8", 0), ("4", 1), ("2", 3)])
def test_devices_that_are_stranded_for_want_of_cpu(cpu, usable):
    report = audit(*FLEET, *running("hungry", 0, cpu=cpu))
    stranded = [(each["node"], each["devices"], each["lacks"]) for each in report["stranded"]]

    assert counts(report) == {"gpu": (4, 1, 3, usable)}
    assert stranded == ([("n", 3 - usable, "cpu")] if usable < 3 else [])


def test_a_cordoned_node_is_free_and_not_usable():
    report = audit(*FLEET, objects.node("closed", spec={"unschedulable": True}, **{PLUGIN: "8"}))

    assert (counts(report)[PLUGIN], report["wholeNodesFree"]) == ((8, 0, 8, 0), 1)


def test_device_plugin_gpus_are_counted_and_packed():
    manifests = []
    for name in "abc":
        pod = objects.pod(name, namespace="team", nodeName=name)
        pod["spec"]["containers"][0]["resources"] = {"limits": {PLUGIN: "2"}}
        manifests += [objects.node(name, **{PLUGIN: "8"}), pod]
    report = audit(*manifests)

    assert counts(report) == {PLUGIN: (24, 6, 18, 18)}
    assert report["teams"] == [{"namespace": "team", "class": PLUGIN, "devices": 6}]
    assert (report["wholeNodesFree"], report["repacked"]["wholeNodesFree"]) == (0, 2)


def test_a_mig_device_takes_its_whole_gpu_out_of_what_is_free():
    slices = list(dumps.on_node(dumps.real("nvidia/slices/a100x2-dynamic-mig.yaml"), "n"))
    devices = (device for each in slices for device in each["spec"].get("devices", ()))
    small = next(each["name"] for each in devices if "1g5gb" in each["name"].replace(".", ""))
    fleet = [*dumps.real("nvidia/deviceclasses.yaml"), objects.node("n", cpu="96"), *slices]
    held = dumps.holding("team/small", "n", [small], device_class="mig.nvidia.com", cpu="1")
    report = audit(*fleet, *held)

    assert counts(report)["gpu.nvidia.com"] == (2, 0, 1, 1)
    assert counts(report)["mig.nvidia.com"][3] == 2 * 7 - 1  # an A100 has seven slots
    assert (report["heldTwice"], report["wholeNodesFree"]) == ([], 0)


def test_shares_count_as_parts_and_are_not_held_twice():
    shared = dumps.real("dra-example-driver/variants/resourceslice-shared.yaml")
    manifests = [objects.device_class(), objects.node("n", cpu="8"), *dumps.on_node(shared, "n")]
    for number, name in enumerate(["one", "other"]):
        claim, pod = running(name, 0)
        quarter = {"compute": "25", "memory": "20Gi"}
        claim["spec"] = dumps.asking(1, "gpu", capacity={"requests": quarter})
        share = {"shareID": f"00000000-0000-4000-8000-00000000000{number}"}
        claim["status"]["allocation"]["devices"]["results"][0] |= share | {
            "consumedCapacity": quarter
        }
        manifests += [claim, pod]
    report = audit(*manifests)

    assert (report["heldTwice"], report["teams"][0]["devices"]) == ([], 0.5)
    assert report["repacked"] == {"wholeNodesFree": 0, "misaligned": 0, "unplaced": 0}


def test_waiting_pods_are_grouped_by_cause():
    large = [objects.pod(f"large-{n}", requests={"cpu": "9"}) for n in range(3)]
    report = audit(*FLEET, objects.pod("lost", nodeSelector={"no": "such"}), *large)

    assert [len(each["pods"]) for each in report["waiting"]] == [3, 1]
    assert "cpu" in report["waiting"][0]["cause"]


def test_a_waiting_gang_is_told_how_many_of_it_would_fit():
    members = [objects.member(f"p{n}", "g", 2, requests={"cpu": "5"}) for n in range(2)]
    [waiting] = audit(*FLEET, *members)["waiting"]

    assert waiting["cause"] == "The gang default/g needs room for 2 pods, and there is room for 1"


def test_a_fleet_with_no_devices_is_said_to_have_none():
    assert audit(objects.node("n"))["classes"] == []
    assert "No DeviceClass" in dumps.run("audit", "--on", "-", stdin=[objects.node("n")]).stdout


@pytest.mark.parametrize(
    ("words", "said"),
    [([], "give the fleet"), (["--on", "-", "--by", "rack"], "no node has the label rack")],
)
def test_a_bad_flag_is_named(words, said):
    done = dumps.run("audit", *words, stdin=FLEET)

    assert (done.exit_code, said in done.stderr) == (2, True)


def test_like_pods_of_two_queues_wait_for_their_own_causes():
    teams = [queues.queue("team"), queues.queue("owed", guaranteed=4)]
    for team in "team", "owed":
        teams += objects.template(namespace=team), objects.pod("p", "one-gpu", namespace=team)
    own = {"driver": objects.DRIVER, "device_class": "gpu", "cpu": "1"}
    teams += dumps.holding("owed/one", "n", ["gpu-3"], **own)
    causes = audit(*FLEET, *running("most", 0, 1, 2), *teams)["waiting"]

    assert {(*each["pods"], "share" in each["cause"]) for each in causes} == {
        ("team/p", True),
        ("owed/p", False),
    }


def test_a_node_with_only_nics_is_no_free_node_of_a_fleet_with_gpus():
    plain = objects.node("web", cpu="8", **{"vpc.amazonaws.com/pod-eni": "9", PLUGIN: "0"})
    report = audit(*FLEET, *running("one", 0), plain)

    assert (report["wholeNodesFree"], report["repacked"]["wholeNodesFree"]) == (0, 0)
    assert audit(plain)["wholeNodesFree"] == 1


def test_advice_to_move_a_pod_with_a_volume_comes_with_a_note():
    own = {"driver": objects.DRIVER, "device_class": "gpu", "cpu": "1"}
    other = [objects.node("m", cpu="8"), objects.gpus("m", 4)]
    other += dumps.holding("team/large", "m", ["gpu-0", "gpu-1"], **own)
    claim, pod = running("small", 0)
    pod["spec"]["volumes"] = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    done = dumps.run("audit", "--on", "-", stdin=[*FLEET, *other, claim, pod])

    assert "their zones are not checked" in done.stderr


def two_half_used_nodes(has, held):
    """Each has a pod of two GPUs. `has` gives a GPU's attributes, and `held` those of node m."""
    manifests = [objects.device_class()]
    for node, own in ("n", (0, 1)), ("m", held):
        published = objects.gpus(node, 4)
        for number, device in enumerate(published["spec"]["devices"]):
            device["attributes"] = has(number) | {"numaNode": {"int": 0}}
        names = [f"gpu-{number}" for number in own]
        given = {"driver": objects.DRIVER, "device_class": "gpu", "cpu": "1"}
        pod = dumps.holding(f"team/on-{node}", node, names, **given)
        manifests += [objects.node(node, cpu="8"), published, *pod]
    return manifests


def bridges(node):
    """GPUs 0 and 1 are linked, and so are 2 and 3."""
    zones = [
        {
            "name": f"gpu-0000:0{number}:00.0",
            "type": "GPU",
            "attributes": [{"name": "gpu-links", "value": f"0000:0{number ^ 1}:00.0=1"}],
        }
        for number in range(4)
    ]
    kind = {"apiVersion": "topology.node.k8s.io/v1alpha2", "kind": "NodeResourceTopology"}
    return kind | {"metadata": {"name": node}, "zones": zones}


@pytest.mark.parametrize("by_links", [True, False], ids=["links", "partitions"])
@pytest.mark.parametrize(("held", "moved"), [((0, 1), "team/on-m"), ((0, 2), None)])
def test_no_move_is_advised_that_costs_a_pod_its_link_or_partition(by_links, held, moved):
    def has(number):
        if by_links:
            return {"pciBusID": {"string": f"0000:0{number}:00.0"}}
        return {"partition2": {"int": number // 2}}

    manifests = two_half_used_nodes(has, held) + [bridges(node) for node in "nm" if by_links]
    if not moved:  # then only the other pod could move, to GPUs 1 and 3
        del manifests[-3 if by_links else -1]["metadata"]["ownerReferences"]

    moves = [move["pod"] for each in audit(*manifests)["advice"] for move in each["moves"]]

    assert moves == ([moved] if moved else [])
