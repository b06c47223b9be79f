"""Quotas, priority classes and gangs, as files give them."""

import json

import pytest

from moorage_objects import versions
from moorage_objects.manifests import read_manifests
from moorage_objects.refusals import BadManifests
from moorage_schemas.kinds import KINDS
from tests.support import objects
from tests.support.quotas import GPUS, allowed, pod_group, priority_class, quota

GANG = "moorage.dev/gang"
MEMBER = {"schedulingGroup": {"podGroupName": "group"}}


@pytest.fixture
def read(tmp_path):
    def read(*manifests):
        (tmp_path / "f.json").write_text(json.dumps(manifests))
        return read_manifests([str(tmp_path / "f.json")])

    return read


def pod(label=None, spec=None, **annotations):
    manifest = objects.pod("p", **spec or {})
    manifest["metadata"]["labels"] = {} if label is None else {GANG: label}
    manifest["metadata"]["annotations"] = {f"{GANG}-{n}": v for n, v in annotations.items()}
    return manifest


def topology(*keys):
    return {"schedulingConstraints": {"topology": [{"key": key} for key in keys]}}


def entries(count):
    return [{"name": f"c{i}", "resourceClaimName": "c"} for i in range(count)]


@pytest.mark.parametrize(
    ("manifest", "words"),
    [
        (priority_class("a", 10**9 + 1), "value: Forbidden: maximum allowed"),
        (priority_class("a", -(2**31) - 1), "value: Invalid"),
        (priority_class("system-a", 1), "reserved"),
        (priority_class("system-node-critical", 1), "reserved"),
        (priority_class("a", 1, preemptionPolicy="never"), "preemptionPolicy: Unsupported"),
        (pod(spec={"preemptionPolicy": "No"}), "spec.preemptionPolicy: Unsupported"),
        (pod_group(size=0), "minCount: Invalid value: 0: must be from 1 to 2048"),
        (pod_group(size=2049), "minCount: Invalid"),
        (pod_group(schedulingPolicy={}), "exactly one of"),
        (pod_group(schedulingPolicy={"basic": {}, "gang": {"minCount": 1}}), "exactly one of"),
        (pod_group(**topology("rack", "row")), "topology: Too many: 2"),
        (pod_group(**topology("rack=1")), r"topology\[0\].key: Invalid"),
        (pod_group(resourceClaims=entries(5)), "resourceClaims: Too many: 5"),
        (pod_group(resourceClaims=[{"name": "a"}]), "exactly one of resourceClaimName"),
        (pod_group(disruptionMode="All"), "disruptionMode: Unsupported"),
        (pod_group(version="v1beta1", disruptionMode="Pod"), "must be {single"),
        (pod_group(version="v1beta1", podGroupTemplateRef={}), 'field "spec.podGroupTemplateRef'),
        (pod("g"), r"gang-size\]: Required"),
        (pod("", size="1"), "the gang's name"),
        *((pod("g", size=size), "from 1 to 2048") for size in ("0", "2049", "1.0", "", "\u0663")),
        (pod(size="2"), "needs the label"),
        (pod(prefer="rack"), "needs the label"),
        (pod("g", MEMBER, size="2"), "not both"),
        (pod("g", size="2", require="rack=1"), "must be the key of a node label"),
        (pod(spec={"schedulingGroup": {}}), "podGroupName: Required"),
        (quota(gpus=-1), "greater than or equal to 0"),
        (quota(gpus="500m"), "must be an integer"),
        (quota(qosResources={"pod": [allowed("net", a=-1)]}), "must not be negative"),
        (quota(qosResources={"container": [allowed("rdt"), allowed("k8s.io/rdt")]}), "Duplicate"),
    ],
)
def test_a_fault_is_named(read, manifest, words):
    with pytest.raises(BadManifests, match=words):
        read(manifest)


@pytest.mark.parametrize(
    ("manifest", "words"),
    [
        (quota(hard={GPUS: 1, "pods": 5, "limits.cpu": "2"}), "enforced: limits.cpu, pods."),
        (quota(gpus=1, scopes=["BestEffort"]), "spec.scopes is not supported: no limit"),
        (quota(scopeSelector={"matchExpressions": [{}]}), "spec.scopeSelector is not supported"),
        (quota(hard={"x" + GPUS: 1}), "no file has DeviceClass xgpu"),
        (pod(spec={"priorityClassName": "x"}), "no file has PriorityClass x"),
        (pod(spec=MEMBER, size="2"), "gang-size has no effect"),
    ],
)
def test_what_is_not_honoured_is_noted(read, manifest, words):
    (note,) = read(objects.device_class(), manifest).notes
    assert words in note


def test_good_files_need_no_note_and_classes_come_before_their_users(read):
    found = read(
        pod("g", {"priorityClassName": "a"}, size="2048", require="a.io/row", prefer="rack"),
        pod_group(priorityClassName="system-node-critical", resourceClaims=entries(4)),
        priority_class("a", 10**9),
        priority_class("system-cluster-critical", 2 * 10**9),
    )
    assert found.notes == []
    assert [each.key.kind for each in found.objects] == [*["PriorityClass"] * 2, "PodGroup", "Pod"]


@pytest.mark.parametrize("version", ["v1alpha3", "v1beta1"])
def test_a_later_pod_group_is_stored_as_the_first_version_and_shown_as_it_came(read, version):
    reference = {"workloadName": "w", "templateName": "t"}
    given = pod_group(version=version, disruptionMode={"all": {}}, workloadRef=reference)
    stored = read(given).objects[0].document
    assert stored == pod_group(
        disruptionMode="PodGroup",
        podGroupTemplateRef={"workload": {"workloadName": "w", "podGroupTemplateName": "t"}},
    )
    assert versions.from_stored(stored, KINDS["PodGroup"], version) == given


def test_a_dumps_claim_is_joined_to_its_group(read):
    consumer = {"apiGroup": "scheduling.k8s.io", "resource": "podgroups", "name": "group"}
    claim = objects.claim("c") | {"status": {"allocation": {}, "reservedFor": [consumer]}}
    claim, group = (each.document for each in read(claim, pod_group()).objects)
    assert claim["status"]["reservedFor"][0]["uid"] == group["metadata"]["uid"]


def test_a_jobs_pods_are_a_gang_only_by_its_template(read):
    def job(template, **metadata):
        spec = {"parallelism": 2, "template": template}
        return objects.manifest("Job", "j", spec=spec, **metadata) | {"apiVersion": "batch/v1"}

    made = [each.document["metadata"] for each in read(job(pod("g", size="2"))).objects]
    assert [(m["labels"][GANG], m["annotations"][f"{GANG}-size"]) for m in made] == [("g", "2")] * 2
    assert "its pods are no gang" in read(job(pod(), labels={GANG: "g"})).notes[0]
