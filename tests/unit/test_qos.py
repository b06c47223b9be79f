"""QoS classes, from a node's files to a pod's status."""

import json

import msgspec
import pytest

from moorage_node_agent.enforcement import runtime_classes
from moorage_node_agent.nri import Classes, NewContainer, PinningError
from moorage_node_agent.qos import QosFiles, QosReader, UnusableFile
from moorage_objects.refusals import Refused
from moorage_schemas.core import Pod, QosOffer
from moorage_solver.pods.qos import offered
from tests.support import agents, objects
from tests.support.core import Core
from tests.support.sysfs import Sysfs

RDT_POD = "rdt.resources.beta.kubernetes.io/pod"
RDT_MAIN = "rdt.resources.beta.kubernetes.io/container.main"
RDT_CONFIG = """
partitions:
  default:
    l3Allocation: "100%"
    classes:
      gold: {l3Allocation: "80%"}
      bronze:
      hidden: {kubernetes: {denyPodAnnotation: true}}
"""


def resource(name, **classes):
    return {"name": name, "classes": [{"name": n, "capacity": c} for n, c in classes.items()]}


OFFER = {
    "containerQoSResources": [resource("k8s.io/rdt", gold=2, bronze=0)],
    "podQoSResources": [resource("example.com/network", fast=1)],
}


def node(name="n", offer=OFFER):
    made = objects.node(name, cpu="8")
    made["status"]["qosResources"] = offer
    return made


def choices(classes):
    return [{"name": name, "class": value} for name, value in (classes or {}).items()]


def pod(name="p", whole=None, main=None, annotations=None, others=(), init=(), **options):
    made = objects.pod(name, qosResources=choices(whole), **options)
    made["metadata"]["annotations"] = annotations or {}
    made["spec"]["containers"][0]["resources"]["qosResources"] = choices(main)
    made["spec"]["containers"] += [{"name": each, "image": "example"} for each in others]
    made["spec"]["initContainers"] = list(init)
    return made


def assigned(core, name="p"):
    status = core.get("Pod", name)["status"]
    holders = [status | {"name": ""}, *status.get("containerStatuses", ())]
    return {(h["name"], c["name"]): c["class"] for h in holders for c in h.get("qosResources", ())}


def slots(offer):
    return {(slot.resource, slot.name): capacity for slot, capacity in offered(offer)}


@pytest.mark.parametrize(
    "wishes",
    [
        {"whole": {"rdt": "bronze", "example.com/network": "fast"}, "main": {"k8s.io/rdt": "gold"}},
        {
            "annotations": {
                RDT_POD: "bronze",
                RDT_MAIN: "gold",
                "example.com.qos.moorage.dev/network": "fast",
            }
        },
        {
            "whole": {"rdt": "bronze", "example.com/network": "fast"},
            "annotations": {RDT_POD: "bronze", "qos.moorage.dev/rdt.container.main": "gold"},
        },
    ],
)
def test_fields_and_annotations_give_the_same_classes(wishes):
    core = Core(objects.node("a", cpu="8"), node(), pod(others=["side"], **wishes))
    assert core.node_of("p") == "n"
    assert assigned(core) == {
        ("", "example.com/network"): "fast",
        ("main", "k8s.io/rdt"): "gold",
        ("side", "k8s.io/rdt"): "bronze",
    }
    assert "Container main has class gold of k8s.io/rdt." in core.why("p")


def test_a_class_of_two_admits_two_containers_and_the_third_waits_until_one_goes(tmp_path):
    host = Sysfs(tmp_path / "host")
    (tmp_path / "io.yaml").write_text("Classes:\n  slow: [{Weight: 80}]\n  fast: []\n")
    own = {"containerQoSResources": [resource("blockio", fast=2)]}
    (tmp_path / "own.json").write_text(json.dumps(own))
    files = QosFiles(blockio=tmp_path / "io.yaml", own=tmp_path / "own.json")
    core = Core()
    core.submit(agents.observation(host, classes=QosReader(tmp_path, files).read()[0]))
    for name in "abc":
        core.create(pod(name, main={"blockio": "fast"}))
    core.create(pod("d", main={"blockio": "slow"}))
    assert [core.node_of(name) for name in "abcd"] == ["host", "host", None, "host"]
    assert "not enough room in class fast of QoS resource k8s.io/blockio" in core.why("c")
    core.finish("a")
    assert assigned(core, "c") == {("main", "k8s.io/blockio"): "fast"}


def test_a_pod_level_class_counts_pods_and_an_init_container_lends_its_place():
    init = [{"name": "init", "image": "example"}]
    wishes = {"whole": {"rdt": "gold", "example.com/network": "fast"}, "others": ["side"]}
    assert Core(node(), pod(init=init, **wishes)).node_of("p")
    core = Core(node(), pod(init=[init[0] | {"restartPolicy": "Always"}], **wishes))
    assert "needs 3; has 2 free" in core.why("p")


def test_a_class_and_devices_are_one_decision():
    core = Core(objects.device_class(), objects.template(), node("a"), objects.gpus("b", 1))
    core.create(pod(main={"rdt": "gold"}, template="one-gpu"))
    assert not objects.held(core.all("ResourceClaim"))
    core.load(node("b"))
    assert core.node_of("p") == "b"


@pytest.mark.parametrize(
    ("main", "why"),
    [
        ({"rdt": "glod"}, "No node offers the class glod of k8s.io/rdt; the closest is gold."),
        ({"netwrk": "fast"}, "QoS resource netwrk; the closest is example.com/network."),
        ({"example.com/network": "fast"}, "is pod-level, so the pod must ask for it"),
    ],
)
def test_what_no_node_offers_is_named(main, why):
    core = Core(node(), pod(main=main))
    assert not core.node_of("p")
    assert why in core.why("p")


def test_nodes_that_kube_scheduler_has_vetted_are_checked_too():
    core = Core(node(), objects.node("bare", cpu="8"))
    view = msgspec.convert(pod(annotations={RDT_POD: "gold"}), Pod)
    assert list(core.state.placer.fitting(view, [], ["bare", "n"]).values()) == [["n"]]


@pytest.mark.parametrize(
    ("manifest", "why"),
    [
        (pod(whole={"rdt": "gold"}, annotations={RDT_POD: "x"}), "contradicts spec.qosResources"),
        (pod(main={"rdt": "gold"}, annotations={RDT_MAIN: "x"}), "contradicts spec.containers"),
        (pod(annotations={RDT_MAIN + "x": "gold"}), "no container 'mainx'"),
        (pod(annotations={RDT_POD + "s": "gold"}), "must end in /pod or /container.NAME"),
        (pod(main={"rdt": ""}), "class: Required"),
        (pod(main={"rdt": "not a name"}), "must consist of letters"),
        (node(offer={"podQoSResources": [resource("rdt", a=1)]}), "is a container-level"),
        (node(offer={"podQoSResources": [resource("x", a=-1)]}), "must not be negative"),
        (node(offer={key: [resource("x", a=1)] for key in OFFER}), "listed twice"),
    ],
)
def test_bad_wishes_and_offers_are_refused(manifest, why):
    with pytest.raises(Refused, match=why):
        Core(manifest)


def test_a_placed_pod_keeps_its_classes():
    core = Core(node(), pod(annotations={RDT_POD: "bronze"}))
    edited = core.get("Pod", "p")
    edited["metadata"]["annotations"][RDT_POD] = "gold"
    with pytest.raises(Refused, match="cannot change"):
        core.update(edited)
    forged = {"phase": "Running", "qosResources": choices({"rdt": "gold"})}
    core.update(core.get("Pod", "p") | {"status": forged}, status=True)
    assert assigned(core) == {("main", "k8s.io/rdt"): "bronze"}


def test_the_agents_offer_changes_and_leaves_what_others_wrote(tmp_path):
    host = Sysfs(tmp_path)
    core = Core(node("host", {"podQoSResources": [resource("by-hand", a=0)]}))
    core.create(pod(main={"rdt": "gold"}))
    core.submit(agents.observation(host, classes=msgspec.convert(OFFER, QosOffer)))
    assert core.node_of("p") == "host"
    core.submit(agents.observation(host))
    assert core.get("Node", "host")["status"]["qosResources"] == {
        "podQoSResources": [{"name": "by-hand", "classes": [{"name": "a"}]}]
    }
    core.create(pod("late", main={"rdt": "gold"}))
    assert [core.node_of("p"), core.node_of("late")] == ["host", None]


def test_rdt_classes_come_from_resctrl_or_the_runtimes_file(tmp_path):
    (config := tmp_path / "rdt.yaml").write_text(RDT_CONFIG)
    configured = QosReader(tmp_path, QosFiles(rdt=config))
    offer, [warning] = configured.read()
    assert (slots(offer), "resctrl is not mounted" in warning) == ({}, True)

    for folder in ("info", "mon_groups", "silver", "not a name"):
        (tmp_path / "sys/fs/resctrl" / folder).mkdir(parents=True)
    (tmp_path / "proc").mkdir()
    (tmp_path / "proc/mounts").write_text("resctrl /sys/fs/resctrl resctrl rw 0 0\n")
    assert [name for _, name in slots(configured.read()[0])] == ["bronze", "gold"]
    offer, [warning] = QosReader(tmp_path, QosFiles()).read()
    assert [name for _, name in slots(offer)] == ["silver", "system/default"]
    assert "not a name" in warning


@pytest.mark.parametrize(
    "content",
    [
        b"[",
        b"- a",
        b"\xff\x00",
        b"podQosResources: []",
        b"podQoSResources: [{name: '!'}]",
        b"podQoSResources: [{name: a, classes: [{1: gold, on: x}]}]",
        b"podQoSResources: &a [*a]",
    ],
)
def test_a_file_that_breaks_is_named_and_its_last_classes_stand(tmp_path, content):
    (own := tmp_path / "own.yaml").write_text("\ufeff" + json.dumps(OFFER) + "\r\n")
    reader = QosReader(tmp_path, QosFiles(own=own))
    good, _ = reader.read()
    assert slots(good)["k8s.io/rdt", "gold"] == 2
    own.write_bytes(content)
    offer, [warning] = reader.read()
    assert (offer, str(own) in warning) == (good, True)
    with pytest.raises(UnusableFile):
        reader.check()


def test_the_runtime_is_told_the_classes_that_it_would_not_find_itself():
    def classes(annotations):
        container = NewContainer(
            name="main", namespace="n", pod_name="p", pod_uid="u", pod_annotations=annotations
        )
        return runtime_classes(container, msgspec.convert(OFFER, QosOffer))

    assert classes({RDT_POD: "the-runtimes-own"}) == Classes()
    assert classes({RDT_POD: "bronze", "qos.moorage.dev/rdt.container.main": "gold"}).rdt == "gold"
    with pytest.raises(PinningError, match="offers no class slow"):
        classes({"qos.moorage.dev/blockio": "slow"})


def test_a_container_that_asks_for_no_class_leaves_the_one_that_the_runtime_would_give():
    annotations = {RDT_POD: "gold", "qos.moorage.dev/rdt.container.main": ""}
    assert assigned(Core(node(), pod(annotations=annotations))) == {}
    container = NewContainer(
        name="main", namespace="n", pod_name="p", pod_uid="u", pod_annotations=annotations
    )
    assert runtime_classes(container, msgspec.convert(OFFER, QosOffer)) == Classes(rdt="")


def test_sources_that_are_too_many_together_do_not_cost_the_node_its_report(tmp_path):
    (io := tmp_path / "io.yaml").write_text("Classes: {slow: []}")
    own = {"containerQoSResources": [resource("blockio", **{f"c{n}": 1 for n in range(255)})]}
    (tmp_path / "own.json").write_text(json.dumps(own))
    reader = QosReader(tmp_path, QosFiles(blockio=io, own=tmp_path / "own.json"))
    good, _ = reader.read()
    io.write_text("Classes: {slow: [], slower: []}")
    offer, warnings = reader.read()
    Core().submit(agents.observation(Sysfs(tmp_path / "host"), classes=offer))
    assert (offer, ["at most 256" in each for each in warnings]) == (good, [True])
    with pytest.raises(UnusableFile, match="at most 256"):
        reader.check()
