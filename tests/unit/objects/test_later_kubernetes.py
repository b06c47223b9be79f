"""Fields that Moorage does not know never let a device out, and do not stop the rest."""

import json

import msgspec
import pytest

from moorage_ledger.planning.plan import plan
from moorage_objects.admission import admit
from moorage_objects.manifests import read_manifests
from moorage_objects.refusals import BadManifests, Refused
from moorage_schemas.commands import Create, Load, Settings, Update
from moorage_schemas.kinds import KINDS
from moorage_schemas.meta import Key
from tests.support import objects
from tests.support.core import Core
from tests.support.mirrored import Mirrored


def later_slice():
    manifest = objects.gpus("a", 1)
    manifest["spec"]["devices"][0]["consumptionPolicy"] = {"mode": "Exclusive"}
    return manifest


def later_class():
    return objects.device_class(extendedResourceRequest={"count": 2})


def later_claim():
    manifest = objects.claim("c")
    manifest["spec"]["devices"]["requests"] = [{"name": "gpu", "atLeast": {"count": 1}}]
    return manifest


def later_mode():
    manifest = objects.claim("c")
    manifest["spec"]["devices"]["requests"][0]["exactly"]["allocationMode"] = "Some"
    return manifest


def later_rule():
    spec = {"deviceSelector": {"all": True}, "taint": {"key": "k", "effect": "NoExecute"}}
    return objects.manifest("DeviceTaintRule", "r", spec=spec)


LATER = [
    (later_slice, "spec.devices[0].consumptionPolicy"),
    (later_class, "spec.extendedResourceRequest"),
    (later_claim, "spec.devices.requests[0].atLeast"),
    (later_mode, "allocationMode"),
    (later_rule, "spec.deviceSelector.all"),
]


def stored(manifest):
    manifest["metadata"]["uid"] = f"uid-of-{manifest['metadata']['name']}"
    return manifest


def planned(tmp_path, *items):
    """Each pod's node or else its explanation, and the notes."""
    fleet = objects.device_class(), objects.gpus("a", 1), objects.claim("c")
    (path := tmp_path / "dump.json").write_text(json.dumps(objects.as_list(*fleet, *items)))
    manifests, notes, *_ = read_manifests([str(path)])
    pods = (
        e.view for key, e in plan(manifests, Settings(), 0).objects.items() if key.kind == "Pod"
    )
    outcomes = {p.metadata.name: p.spec.node_name or p.status.conditions[0].message for p in pods}
    return outcomes, "\n".join(notes)


@pytest.mark.parametrize(("later", "field"), LATER)
def test_in_a_dump_the_field_is_named_and_other_pods_are_placed(later, field, tmp_path):
    pods = objects.pod("p", claims=["c"]), objects.pod("plain")
    outcomes, notes = planned(tmp_path, stored(later()), *pods)
    assert field in outcomes["p"]
    assert field in notes
    assert outcomes["plain"] == "a"


@pytest.mark.parametrize(("later", "field"), LATER)
def test_in_a_hand_written_file_the_field_is_a_mistake(later, field, tmp_path):
    with pytest.raises(BadManifests) as error:
        planned(tmp_path, later())
    assert field in str(error.value)


@pytest.mark.parametrize(("later", "field"), LATER)
def test_in_a_cluster_the_field_is_named(later, field):
    core = Mirrored({"a": "r1"})
    core.pod("c")
    core.mirror(later())
    pod, claim = (core.state.objects[core.key(kind, "c")].view for kind in ("Pod", "ResourceClaim"))
    assert field in core.state.placer.place(pod, [claim], ["a"]).explanation


def test_other_pools_are_still_used(tmp_path):
    outcomes, _ = planned(
        tmp_path, stored(later_slice()), objects.gpus("b", 1), objects.pod("p", claims=["c"])
    )
    assert outcomes == {"p": "b"}


def test_the_claims_of_a_template_with_such_a_field_get_nothing(tmp_path):
    template = stored(objects.template())
    template["spec"]["spec"]["devices"]["affinity"] = "near"
    outcomes, _ = planned(tmp_path, template, objects.pod("p", "one-gpu"))
    assert "has spec.devices.affinity, which Moorage does not know" in outcomes["p"]


def test_a_share_whose_allocation_has_such_a_field_takes_its_whole_device(tmp_path):
    shareable = objects.gpus("a", 1)
    shareable["spec"]["devices"][0]["allowMultipleAllocations"] = True
    result = {
        "request": "gpu",
        "driver": objects.DRIVER,
        "pool": "a",
        "device": "gpu-0",
        "shareID": "s",
    }
    for more, is_placed in (({}, True), ({"consumedCounters": [{"name": "x"}]}, False)):
        holder = stored(objects.claim("holder"))
        holder["status"] = {"allocation": {"devices": {"results": [result | more]}}}
        outcomes, _ = planned(tmp_path, shareable, holder, objects.pod("p", claims=["c"]))
        assert (outcomes["p"] == "a") == is_placed


def test_unknown_metadata_and_fields_of_other_kinds_are_only_noted(tmp_path):
    gpus = stored(objects.gpus("a", 1))
    gpus["metadata"]["shard"] = "7"
    pod = stored(objects.pod("p", claims=["c"], tolerations=[{"operator": "Exists", "until": "x"}]))
    outcomes, notes = planned(tmp_path, gpus, pod)
    assert outcomes == {"p": "a"}
    assert "metadata.shard" in notes
    assert "spec.tolerations[0].until" in notes


def test_nobody_is_evicted_by_a_rule_that_is_not_understood():
    core = Core(
        objects.device_class(),
        objects.gpus("a", 1),
        objects.template(),
        objects.pod("p", "one-gpu"),
    )
    core.submit(Create(*sent(later_rule(), "Warn")))
    assert core.node_of("p") == "a"


def sent(manifest, field_validation):
    admitted = admit(manifest, KINDS[manifest["kind"]], "v1", "default", field_validation)
    return admitted.key, msgspec.Raw(msgspec.json.encode(admitted.document))


def test_a_pool_that_a_newer_driver_publishes_is_set_aside_until_it_is_replaced():
    core = Core(objects.device_class(), objects.template(), objects.pod("p", "one-gpu"))
    with pytest.raises(Refused, match="strict decoding error"):
        sent(later_slice(), "Strict")
    core.submit(Create(*sent(later_slice(), "Warn")))
    labelled = core.get("ResourceSlice", "a-gpus")
    labelled["metadata"]["labels"] = {"team": "x"}
    core.submit(Update(*sent(labelled, "Strict")))
    assert "ResourceSlice a-gpus has spec.devices[0].consumptionPolicy" in core.why("p")
    core.update(objects.gpus("a", 1))
    assert core.node_of("p") == "a"


@pytest.mark.parametrize("junk", [5, "text", [[7]], {"cpu": 6}, {"cpu": "many"}, {"requests": []}])
def test_what_an_earlier_release_stored_unchecked_in_fields_that_are_now_read_still_opens(junk):
    """Those objects did not pass today's admission, so they are loaded as they are."""
    node, gpus = objects.node("a", cpu="8"), objects.gpus("a", 1)
    node["status"]["declaredFeatures"] = junk
    gpus["spec"] |= {"skipNodeOperations": junk, "partitionTypeAttribute": junk}
    gpus["spec"]["devices"][0]["nodeAllocatableResources"] = junk
    fields = dict.fromkeys(("allocatedResources", "resources"), junk)
    status = {"phase": "Running", "containerStatuses": [{"name": "main", **fields}], **fields}
    running = objects.pod("running", nodeName="a")
    running["status"] = status | {"nodeAllocatableResourceClaimStatuses": junk}
    core = Core(objects.device_class(), objects.template())
    for each in (node, gpus, running):
        key = Key(each["kind"], each["metadata"].get("namespace", ""), each["metadata"]["name"])
        core.submit(Load(key, msgspec.Raw(msgspec.json.encode(each))))
    core.create(objects.pod("p", "one-gpu"))
    assert core.node_of("p") == "a"


MARK = "moorage.dev/unsupported"


def marked(manifest, path="status.x"):
    manifest["metadata"]["annotations"] = {MARK: path}
    return manifest


def test_a_mark_that_a_user_wrote_gets_the_claim_nothing(tmp_path):
    outcomes, _ = planned(tmp_path, marked(objects.claim("c")), objects.pod("p", claims=["c"]))
    assert "has status.x, which Moorage does not know" in outcomes["p"]


def test_a_mark_cannot_be_added_to_an_allocated_claim():
    fleet = objects.device_class(), objects.gpus("a", 1), objects.claim("c")
    core = Core(*fleet, objects.pod("p", claims=["c"]))
    with pytest.raises(Refused, match="count as whole devices"):
        core.update(marked(core.get("ResourceClaim", "c")))


def test_a_mark_that_a_user_wrote_excuses_no_mistake(tmp_path):
    with pytest.raises(BadManifests, match="count"):
        planned(tmp_path, marked(objects.claim("c", count=-3)))


def test_a_claim_whose_fault_was_excused_gets_nothing(tmp_path):
    claim = stored(objects.claim("c")) | {"status": {"later": 1}}
    claim["spec"]["devices"]["requests"] = [{"name": "gpu"}]
    outcomes, _ = planned(tmp_path, claim, objects.pod("p", claims=["c"]))
    assert "has spec.devices.requests[0]" in outcomes["p"]


def test_later_values_and_missing_fields_do_not_stop_a_dump(tmp_path):
    spec = {"deviceSelector": {"driver": "other.example.com"}, "taint": {"effects": ["NoExecute"]}}
    rule = objects.manifest("DeviceTaintRule", "r", spec=spec)
    selectors = [{"cel": {"expression": "device.name == 'x'"}}]
    unused = objects.manifest("DeviceClass", "new", spec={"selectors": selectors})
    other = objects.gpus("b", 1)
    other["spec"]["devices"][0]["nodeAllocatableResources"] = {"x": {"overhead": {"perPod": "1"}}}
    term = {"matchExpressions": [{"key": "v", "operator": "SemverLt", "values": ["9"]}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    picky = objects.pod("picky", affinity={"nodeAffinity": required})
    node = objects.node("a")
    node["metadata"]["labels"] = {"v": "1"}
    later = map(stored, (rule, unused, other, picky))
    outcomes, notes = planned(tmp_path, node, *later, objects.pod("p", claims=["c"]))
    assert outcomes["p"] == "a"
    assert outcomes["picky"].startswith("No node fits")
    assert "SemverLt" in notes


def test_removing_the_mark_of_an_allocated_share_wakes_those_that_wait():
    shareable = objects.gpus("a", 1)
    shareable["spec"]["devices"][0]["allowMultipleAllocations"] = True
    result = {"request": "gpu", "driver": objects.DRIVER, "pool": "a", "device": "gpu-0"}
    holder = marked(objects.claim("holder"))
    holder["status"] = {"allocation": {"devices": {"results": [result | {"shareID": "s"}]}}}
    core = Core(objects.device_class(), shareable, objects.template())
    core.load(holder)
    core.create(objects.pod("p", "one-gpu"))
    assert core.node_of("p") is None
    holder = core.get("ResourceClaim", "holder")
    del holder["metadata"]["annotations"]
    core.update(holder)
    assert core.node_of("p") == "a"


def test_a_field_whose_name_starts_like_a_harmless_one_is_marked():
    claim = stored(objects.claim("c")) | {"status": {"reservedForGroups": []}}
    admitted = admit(claim, KINDS["ResourceClaim"], "v1", "default", from_server=True)
    assert admitted.view.unknown_fields == ["status.reservedForGroups"]


def test_the_note_names_a_field_as_its_version_writes_it():
    gpus = stored(objects.gpus("a", 1)) | {"apiVersion": "resource.k8s.io/v1beta1"}
    gpus["spec"]["devices"] = [{"name": "gpu-0", "basic": {"later": 1}}]
    admitted = admit(gpus, KINDS["ResourceSlice"], "v1beta1", "", from_server=True)
    assert "does not know spec.devices[0].basic.later," in admitted.warnings[-1]
