"""A cell that only observes: it says why pods wait, and assigns, evicts and holds nothing."""

import json
from itertools import product

import pytest
import yaml
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from moorage_cli import fleets
from moorage_client import Client, Forbidden, Resource
from moorage_ledger.lifecycle import pending_writes
from moorage_objects.refusals import Refused
from moorage_scheduler_extender import mirror
from moorage_scheduler_extender.api import KNOWN
from moorage_schemas.cluster import Terms
from moorage_schemas.commands import Bind
from moorage_schemas.events import PodWaiting
from tests.support import ledgers, objects
from tests.support.data import ROOT
from tests.support.mirrored import Led

OBSERVING = Terms(evicts=False, observes=True)


def replayed(core, tmp_path, *flags):
    file = ledgers.write(tmp_path / "ledger.zst", core.records)
    return ledgers.moorage("replay", "--file", file, *flags)


def owed(core):
    return [key for key, entry in core.state.objects.items() if b"/owed-" in entry.body]


def test_a_pod_is_told_why_it_waits_and_is_never_assigned(tmp_path):
    core = Led({"a": "1"}, terms=OBSERVING)
    core.runs("low", "a", 0)
    core.pod("urgent", priority=100)
    assert "gpu" in core.explained("urgent")
    assert not core.state.causes  # its own scheduler has a moment to place it
    core.wait(3)
    assert core.why("urgent") == core.explained("urgent")
    assert (core.victims(), core.held()) == ([], {})

    core.vanish("low")
    assert "and moorage has not placed it" in core.explained("urgent")
    core.wait(3)
    assert core.why("urgent") == core.explained("urgent")
    assert (core.assigned(), core.holdings()) == ({}, [])
    with pytest.raises(Refused, match="only observes"):
        core.submit(Bind(core.key("Pod", "urgent"), "Pod-urgent", "a", {}))
    assert replayed(core, tmp_path, "--verify").endswith("come out as recorded.\n")


def test_room_that_is_taken_again_at_once_costs_a_long_queue_no_record():
    core = Led({"a": "1"}, terms=OBSERVING)
    core.runs("first", "a", 0)
    for index in range(20):
        core.pod(f"queued-{index}")
    core.wait(600)
    core.vanish("first")
    core.runs("second", "a", 0)
    core.wait(600)
    assert sum(isinstance(e, PodWaiting) for record in core.records for e in record.events) == 20


def test_a_gang_holds_no_node_however_long_it_waits(tmp_path):
    core = Led({"a": "1", "b": "1"}, terms=OBSERVING)
    core.runs("other", "a", 0)
    members = core.gang("train", 2)
    core.wait(600)
    assert [core.why(name) for name in members] == [core.explained(name) for name in members]
    assert (core.assigned(), core.held()) == ({}, {})
    core.vanish("other")
    core.wait(300)
    assert all("It fits" in core.why(name) for name in members)
    assert replayed(core, tmp_path, "--verify").endswith("come out as recorded.\n")


def test_what_was_not_carried_out_is_dropped_and_is_decided_anew_afterwards(tmp_path):
    core = Led({"a": "1", "b": "1"})
    core.runs("low", "a", 0)
    core.pod("assigned", priority=100)
    core.pod("urgent", priority=50)
    decided = {"assigned": "b"}, ["low"], {"urgent": "a"}
    assert (core.assigned(), core.victims(), core.held()) == decided

    core.lead(OBSERVING)
    assert (owed(core), core.held(), core.holdings()) == ([], {}, [("a", "gpu-0")])
    assert not core.view("low").metadata.deletion_timestamp
    assert core.view("assigned").waiting

    core.lead(Terms())
    assert (core.assigned(), core.victims(), core.held()) == decided
    assert replayed(core, tmp_path, "--verify").endswith("come out as recorded.\n")


def test_the_devices_of_an_assigned_pod_that_has_gone_are_freed():
    core = Led({"a": "1"})
    core.pod("gone")
    core.vanish("gone", kinds=["Pod"])
    assert core.marked(pending_writes.CONSUMERS, "ResourceClaim") == ["gone"]
    core.lead(OBSERVING)
    assert (owed(core), core.holdings()) == ([], [])


def test_nobody_is_evicted_for_another_schedulers_pod_that_an_observer_has_left():
    core = Led({"a": "1"}, terms=OBSERVING)
    core.runs("low", "a", 0)
    core.pod("theirs", priority=100)
    core.lead(Terms(profiles=("gpus",)))
    assert (core.victims(), core.held()) == ([], {})


@pytest.mark.parametrize("is_seen_waiting", [True, False])
def test_another_policy_places_anew_what_the_observed_scheduler_placed(tmp_path, is_seen_waiting):
    core = Led({"a": "1"}, terms=OBSERVING)
    devices = objects.gpus("a", 4)
    for index, device in enumerate(devices["spec"]["devices"]):
        device["attributes"]["resource.kubernetes.io/numaNode"] = {"int": index // 2}
    core.mirror(devices)
    if is_seen_waiting:
        core.pod("pair", 2)
    core.runs("pair", "a", 1, 2)
    outcomes = json.loads(replayed(core, tmp_path, "--policy", "pack", "-o", "json"))
    assert [(each["policy"], each["placed"], each["aligned"]) for each in outcomes.values()] == [
        ("observed", 1, {"node": 1}),
        ("pack", 1, {"numa": 1}),
    ]


def test_the_role_reads_just_the_kinds_that_are_mirrored_and_audited():
    rules = yaml.safe_load((ROOT / "deploy/rbac/observer.yaml").read_text())["rules"]
    rights = {r for e in rules for r in product(e["apiGroups"], e["resources"], e["verbs"])}
    kinds = {*mirror.REQUIRED, *mirror.OPTIONAL, *mirror.ONLY_OBSERVED, *mirror.OTHER_PROJECTS}
    needed = {(KNOWN[k].group, KNOWN[k].plural, v) for k in kinds for v in ("list", "watch")}
    assert {right for right in rights if right[2] != "get"} == needed
    assert kinds >= {*fleets._NEEDED, *fleets._HELPFUL}


@pytest.mark.anyio
async def test_a_read_only_client_does_not_send_even_a_dry_run():
    seen = []

    async def note(request):
        seen.append(request.method)
        return web.json_response({})

    async with RawTestServer(note, host="127.0.0.1") as server:
        kubeconfig = {
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c"}}],
            "clusters": [{"name": "c", "cluster": {"server": str(server.make_url(""))}}],
        }
        async with Client(kubeconfig, read_only=True) as client:
            await client.get(Resource("v1", "nodes"), "a")
            with pytest.raises(Forbidden, match="only reads, and did not send POST"):
                await client.create(Resource("v1", "nodes"), objects.node("a"), dry_run=True)
            with pytest.raises(Forbidden, match="only reads"):
                await client.request("DELETE", "/api/v1/nodes/a")
    assert seen == ["GET"]


@pytest.mark.parametrize("flag", ["--follow-lease=a/b", "--scheduler-name=x"])
def test_flags_for_a_kube_scheduler_are_refused(flag):
    words = "scheduler-extender", "--kafka=127.0.0.1:1", "--observe", flag
    assert "--observe serves no kube-scheduler" in ledgers.moorage(*words, status=2)


def test_there_is_nothing_to_observe_without_a_cluster(tmp_path):
    assert "needs --cluster" in ledgers.moorage("up", "--data", tmp_path, "--observe", status=2)
