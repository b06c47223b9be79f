import json

import pytest

from moorage_driver import CheckpointError, Claim, Device, Edits, NodePlugin, Prepared
from moorage_driver._checkpoint import Checkpoint, boot_id
from moorage_driver._pods import claim_names

# As version 1 wrote it. Every later release must still read this.
VERSION_1 = {
    "version": 1,
    "boot_id": boot_id(),
    "claim": {
        "namespace": "n",
        "name": "c",
        "uid": "u",
        "devices": [{"request": "r", "pool": "p", "name": "d", "consumed_capacity": {"cpu": "2"}}],
        "consumers": ["pod"],
    },
    "prepared": {"edits": {"env": {"A": "b"}}, "state": {"cpus": "2-3"}},
    "undoing": False,
}


def plugin_with(folder, content):
    (folder / "driver").mkdir()
    (folder / "driver" / "u.json").write_text(content)
    (folder / "driver" / "v.draft").write_text("{")
    return NodePlugin("driver", None, prepare=None, unprepare=None, state_dir=folder)


def test_version_1_of_the_checkpoint_is_read(tmp_path):
    device = Device(request="r", pool="p", name="d", consumed_capacity={"cpu": "2"})
    claim = Claim(namespace="n", name="c", uid="u", devices=(device,), consumers=frozenset(["pod"]))
    prepared = Prepared(edits=Edits(env={"A": "b"}), state={"cpus": "2-3"})
    assert plugin_with(tmp_path, json.dumps(VERSION_1)).prepared == [(claim, prepared)]


@pytest.mark.parametrize(
    ("content", "message"),
    [('{"version": 2}', "has version 2"), ('{"version": 1', "truncated"), ("", "u.json")],
)
def test_a_checkpoint_that_cannot_be_read_is_reported_and_kept(tmp_path, content, message):
    with pytest.raises(CheckpointError, match=message):
        plugin_with(tmp_path, content)
    assert (tmp_path / "driver" / "u.json").read_text() == content


@pytest.mark.parametrize("name", ["", "../up", "a b", "a" * 64])
def test_a_drivers_name_is_checked(name, tmp_path):
    with pytest.raises(ValueError, match="DNS subdomain"):
        NodePlugin(name, None, prepare=None, unprepare=None, state_dir=tmp_path)


def test_every_way_for_a_pod_to_name_a_claim():
    entries = [
        {"name": "a", "resourceClaimName": "direct"},
        {"name": "b", "resourceClaimTemplateName": "t"},
        {"name": "not-made-yet", "resourceClaimTemplateName": "t"},
        {"name": "c", "source": {"resourceClaimName": "old"}},
        {"name": "d", "source": {"resourceClaimTemplateName": "t"}},
    ]
    status = {
        "resourceClaimStatuses": [{"name": "b", "resourceClaimName": "p-b-xyz"}],
        "extendedResourceClaimStatus": {"resourceClaimName": "extended"},
    }
    pod = {"metadata": {"name": "p"}, "spec": {"resourceClaims": entries}, "status": status}
    assert list(claim_names(pod)) == ["direct", "p-b-xyz", "old", "p-d", "extended"]


def test_what_the_last_holder_of_the_lock_wrote_is_seen(tmp_path):
    checkpoint = Checkpoint(tmp_path)
    (tmp_path / "u.json").write_text(json.dumps(VERSION_1))
    with checkpoint.exclusive():
        assert list(checkpoint.records) == ["u"]
