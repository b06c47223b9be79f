import copy
import gzip
import json

import pytest

from moorage_objects import versions
from moorage_objects.admission import admit
from moorage_objects.refusals import Refused
from moorage_schemas.kinds import KINDS
from tests.support import objects
from tests.support.data import ROOT

with gzip.open(ROOT / "tests/conformance/validation.jsonl.gz", "rt") as lines:
    CASES = [json.loads(line) for line in lines]


def admitted(manifest, *options):
    version = manifest["apiVersion"].rpartition("/")[2]
    return admit(manifest, KINDS[manifest["kind"]], version, "default", *options)


def refusal(manifest):
    with pytest.raises(Refused) as refused:
        admitted(manifest)
    return refused.value.refusal


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_objects_are_accepted_and_refused_as_kube_apiserver_did(case):
    if case["accepted"]:
        assert admitted(case["object"]).warnings == []
        return
    answer = refusal(case["object"])
    assert answer.code == case["code"]
    if case["fields"]:
        assert {cause.field for cause in answer.causes} == set(case["fields"])


@pytest.mark.parametrize("version", ["v1beta1", "v1beta2"])
def test_every_valid_object_survives_a_trip_through_an_older_version(version):
    for case in (case for case in CASES if case["accepted"]):
        stored, kind = admitted(case["object"]).document, KINDS[case["object"]["kind"]]
        older = versions.from_stored(copy.deepcopy(stored), kind, version)
        assert admitted(older).document == stored, case["name"]


def test_v1beta1_is_refused_in_its_own_field_names():
    older = {"apiVersion": "resource.k8s.io/v1beta1"}
    claim = objects.claim("c") | older
    assert 'unknown field "spec.devices.requests[0].exactly"' in refusal(claim).message
    claim["spec"]["devices"]["requests"] = [{"name": "a", "deviceClassName": "gpu", "count": -1}]
    assert refusal(claim).causes[0].field == "spec.devices.requests[0].count"

    gpus = objects.gpus("node-1", 1) | older
    assert 'unknown field "spec.devices[0].attributes"' in refusal(gpus).message
    gpus["spec"]["devices"] = [{"name": "a", "basic": {"attributes": {"v": {"version": "1"}}}}]
    assert refusal(gpus).causes[0].field == "spec.devices[0].basic.attributes[v].version"


def test_unknown_fields_are_dropped_with_a_warning_unless_strict():
    result = admitted(objects.claim("c", constrains=[]), "Warn")
    assert "constrains" not in result.document["spec"]["devices"]
    assert result.warnings == [
        'unknown field "spec.devices.constrains"; did you mean "constraints"?',
        *admitted(objects.claim("c", constrains=[]), "Ignore").warnings,
    ]
    assert result.warnings[1].startswith("Moorage does not know spec.devices.constrains, so")
    assert admitted(objects.node("n") | {"extra": 1}, "Ignore").warnings == []


def test_what_placement_does_not_honour_is_named():
    term = {"topologyKey": "kubernetes.io/hostname"}
    preferred = "preferredDuringSchedulingIgnoredDuringExecution"
    affinity = {"podAntiAffinity": {preferred: [{"weight": 1, "podAffinityTerm": term}]}}
    volumes = [{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}]
    warnings = admitted(
        objects.pod("p", affinity=affinity, volumes=volumes, nodeSelecter={})
    ).warnings
    assert [warning.split()[0] for warning in warnings] == [
        "unknown",
        f"spec.affinity.podAntiAffinity.{preferred}",
        "spec.volumes[].persistentVolumeClaim",
    ]
    assert 'did you mean "nodeSelector"' in warnings[0]


@pytest.mark.parametrize(
    ("spec", "field"),
    [
        ({"containers": []}, "spec.containers"),
        ({"resourceClaims": [{"name": "a"}]}, "spec.resourceClaims[0]"),
        (
            {"containers": [{"name": "a", "resources": {"claims": [{"name": "b"}]}}]},
            "spec.containers[0].resources.claims[0]",
        ),
        ({"requests": {"cpu": "-1"}}, "spec.containers[0].resources.requests[cpu]"),
        ({"requests": {"gpu": 1}}, "spec.containers[0].resources.requests[gpu]"),
        ({"requests": {"memory": "4GB"}}, "spec.containers[0].resources.requests[memory]"),
        ({"nodeSelector": {"version": 2}}, "spec.nodeSelector[version]"),
        ({"tolerations": [{"operator": "Equal"}]}, "spec.tolerations[0].operator"),
        ({"priority": 2**63}, "spec.priority"),
        ({"extra": float("inf")}, "spec.extra"),
        ({"extra": "\ud800"}, "spec.extra"),
    ],
)
def test_a_bad_pod_is_refused_at_the_field(spec, field):
    assert [cause.field for cause in refusal(objects.pod("p", **spec)).causes] == [field]
