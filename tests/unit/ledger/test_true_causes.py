"""An explanation names all that is lacking, and nothing that is not."""

import json

import pytest

from moorage_objects.manifests import read_manifests
from moorage_schemas.causes import conditions
from tests.support import ledgers, objects
from tests.support.core import Core


def with_cpus(pod, cpus, **resources):
    pod["spec"]["containers"][0]["resources"] = {"limits": {"cpu": str(cpus), **resources}}
    return pod


def member(name, size, *templates, **spec):
    pod = objects.pod(name, *templates, **spec)
    pod["metadata"]["labels"] = {"moorage.dev/gang": "job"}
    pod["metadata"]["annotations"] = {"moorage.dev/gang-size": str(size)}
    return pod


def fleet(nodes, gpus):
    core = Core(objects.device_class(), objects.template(), objects.template("all", gpus))
    for name in nodes:
        core.create(objects.node(name, cpu="8"))
        core.create(objects.gpus(name, gpus))
    return core


@pytest.mark.parametrize("spec", [{}, {"nodeName": "a"}])
def test_a_node_that_lacks_both_gpus_and_cpus_says_both(spec):
    core = fleet("a", 1)
    core.create(with_cpus(objects.pod("holder", "one-gpu"), 6))
    core.create(with_cpus(objects.pod("next", "one-gpu", **spec), 6))
    assert core.why("next").splitlines()[1:] == [
        "1 node: claim own, request gpu: too few gpu devices are free, and also not enough cpu.",
        "  a: needs 1; has 0 free of 1.",
        "  Held by pod default/holder (gpu-0).",
        "  a: cpu: needs 6; has 2 free.",
    ]


def test_a_node_that_lacks_only_cpus_says_nothing_of_gpus():
    core = fleet("a", 2)
    core.create(with_cpus(objects.pod("holder", "one-gpu"), 6))
    core.create(with_cpus(objects.pod("next", "one-gpu"), 6))
    assert core.why("next") == "No node fits.\n1 node: not enough cpu.\n  a: needs 6; has 2 free."


@pytest.mark.parametrize(("size", "is_enough"), [(3, True), (4, False)])
def test_a_gang_hears_if_enough_gpus_are_free_in_the_wrong_places(size, is_enough):
    core = fleet("abcd", 4)
    for node in "abc":
        core.create(with_cpus(objects.pod(f"on-{node}", "one-gpu", nodeName=node), 1))
    for index in range(size):
        core.create(with_cpus(member(f"m{index}", size, "all"), 8))
    said = (
        "The fleet has 13 gpu devices free, which would be enough, but in the wrong places: "
        "they make 1 set of 4 on one node, and it needs 3."
    )
    assert (said in core.why("m0"), "wrong places" in core.why("m0")) == (is_enough, is_enough)
    assert "too few gpu devices are free, and also not enough cpu" in core.why("m0")


def test_like_pods_share_one_explanation(tmp_path):
    pods = [objects.pod(f"p{index}", "one-gpu") for index in range(50)]
    dump = objects.as_list(objects.device_class(), objects.template(), objects.gpus("a", 2), *pods)
    (path := tmp_path / "dump.json").write_text(json.dumps(dump))
    assert ledgers.moorage("plan", "-f", path, status=1).count("No node fits.") == 1


def test_a_member_with_node_affinity_and_no_claims_hears_the_true_cause():
    core = Core()
    for name, rack in (("a", "r1"), ("b", "r2")):
        node = objects.node(name, cpu="8")
        node["metadata"]["labels"] = {"rack": rack}
        core.create(node)
    for index, node in enumerate("ab"):
        term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
        required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
        pod = member(f"m{index}", 2, affinity={"nodeAffinity": required})
        pod["metadata"]["annotations"]["moorage.dev/gang-require"] = "rack"
        core.create(pod)
    assert "1 node: excluded by the pod's node affinity." in core.why("m0")
    assert "claim" not in core.why("m0")


@pytest.mark.parametrize(
    ("field", "name", "meant"),
    [
        ("annotations", "moorage.dev/alignment", "the annotation moorage.dev/align?"),
        ("annotations", "moorage.dev/gang", "the label moorage.dev/gang?"),
        ("labels", "moorage.dev/gang-size", "the annotation moorage.dev/gang-size?"),
    ],
)
def test_a_mistyped_name_gets_a_note(field, name, meant, tmp_path):
    pod = objects.pod("p")
    pod["metadata"][field] = {name: "1"}
    (path := tmp_path / "pod.json").write_text(json.dumps(pod))
    [note] = read_manifests([str(path)]).notes
    assert f"{name} has no effect; did you mean {meant}" in note


def test_a_status_that_is_sent_back_as_it_was_shown_keeps_its_causes():
    core, low = fleet(["n"], 1), objects.pod("low", "one-gpu")
    low["metadata"]["finalizers"] = ["example.com/slow"]
    core.create(low)
    core.create(objects.pod("high", "one-gpu", priority=5))
    stored = core.get("Pod", "low")
    assert "DisruptionTarget" in [each["type"] for each in stored["status"]["conditions"]]
    core.update(json.loads(conditions.shown(json.dumps(stored), None)), status=True)
    assert core.get("Pod", "low") == stored
