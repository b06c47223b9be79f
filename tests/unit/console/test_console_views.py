"""The console's answers, over ledgers that the real core wrote."""

import asyncio
import json
import random
import re
import threading
from contextlib import asynccontextmanager
from urllib.parse import urlencode

import anyio
import msgspec
import pytest
from aiohttp.test_utils import make_mocked_request
from msgspec import Raw, structs
from msgspec.json import encode

from moorage_claim_api.console import fleet, time_travel
from moorage_claim_api.console.routes import DATA
from moorage_cli import recorded_console, sources
from moorage_ledger.planning.audit import audit
from moorage_ledger.planning.report import Devices
from moorage_ledger.state import snapshot
from moorage_ledger.state.state import State, evolve
from moorage_ledger.usage.availability import COUNTED, Census
from moorage_objects.refusals import Refused
from moorage_schemas.causes import cause, conditions
from moorage_schemas.events import PodWaiting
from moorage_schemas.meta import END, Key, Moment
from moorage_service.recording import part_before
from moorage_store import archive
from tests.support import ledgers, objects, scenarios
from tests.support.agents import cpuset, guaranteed, observation
from tests.support.core import Core
from tests.support.queues import Teams, queue
from tests.support.showcase import Showcase
from tests.support.sysfs import Sysfs

pytestmark = pytest.mark.anyio


@pytest.fixture(scope="module")
def day(tmp_path_factory):
    return scenarios.day(tmp_path_factory.mktemp("machine"), nodes=3, jobs=30)


@pytest.fixture(scope="module")
def showcase():
    return Showcase()


@asynccontextmanager
async def reading(file, at=END):
    async with (
        sources.open_recording(None, None, file, "") as recording,
        recorded_console.console_of(recording, at) as console,
    ):

        async def get(route="view", namespaces=None, **query):
            request = make_mocked_request("GET", f"{DATA}{route}?{urlencode(query)}")
            return json.loads((await console.handle(request, namespaces)).body)

        yield get


def folded(records, seq):
    state = State()
    for part in filter(None, (part_before(Moment(seq), record) for record in records)):
        evolve(state, part)
    return state


def zones(view):
    return [zone for package in view["node"]["packages"] for zone in package["zones"]]


def devices(view):
    return [each for zone in zones(view) for root in zone["roots"] for each in below(root)]


def below(root):
    return [each for card in root["cards"] for each in card["devices"]]


def runs_of(tile):
    return [run for stock in tile[3] for run in stock[-1]]


def owners(view):
    return dict(view["classes"][0]["owners"])


def census(state):
    """What `moorage status` counts."""
    counting = Census(in_cluster=False)
    for kind in COUNTED:
        for entry in (each for key, each in state.objects.items() if key.kind == kind):
            counting.add(kind, entry.view)
    return counting.availability()


def check_counts(state, view):
    counted = census(state)
    shown = [msgspec.convert(each, Devices) for each in view["classes"] if each["total"]]
    assert (shown, view["nodes"]) == (counted.classes, counted.nodes)
    assert sum(each["unpublished"] for each in view["classes"]) == len(counted.unpublished)
    for each in view["classes"]:
        assert dict(each["owners"]).get("", 0) == each["usable"]
        assert sum(count for _, count in each["owners"]) == pytest.approx(each["total"], abs=0.01)


def check_against(state, tiles, view):
    views = {key: entry.view for key, entry in state.objects.items()}
    held = sorted(
        (result.pool, key.namespace)
        for key, claim in views.items()
        if key.kind == "ResourceClaim" and claim.status.allocation
        for result in claim.status.allocation.devices.results
        if result.driver.endswith("example.com")
    )
    runs = [(node, *run) for node, tile in tiles.items() for run in runs_of(tile)]
    assert sorted((node, owner) for node, owner, n in runs if owner for _ in range(int(n))) == held
    check_counts(state, view)
    assert set(tiles) == {key.name for key in views if key.kind.startswith("Node")}
    waiting = {key.name for key, pod in views.items() if key.kind == "Pod" and pod.waiting}
    assert {pod["name"] for pod in view["waiting"]["jobs"]} == waiting


@pytest.mark.parametrize("near", [0, 2000])
async def test_any_walk_through_time_agrees_with_the_fold(day, tmp_path, monkeypatch, near):
    monkeypatch.setattr(time_travel, "_BATCH", 7)
    monkeypatch.setattr(time_travel, "_NEAR", near)
    rng, last, tiles, revision = random.Random(near), day.state.seq, {}, ""
    async with reading(ledgers.write(tmp_path / "day", day.records)) as get:
        for seq in [last, 0, last, *(rng.randrange(last) for _ in range(25))]:
            with anyio.move_on_after(rng.random() / 500):  # another reader, who may give up
                await get(at=rng.randrange(last))
            view = await get(at=seq, revision=revision)
            tiles = ({} if view["isWhole"] else tiles) | view["tiles"]
            tiles, revision = {n: tile for n, tile in tiles.items() if tile}, view["revision"]
            check_against(folded(day.records, seq), tiles, view)
        assert (await get(at=seq, revision=revision))["tiles"] == {}


async def test_the_counts_are_those_of_status_as_time_moves_in_both_directions(showcase, tmp_path):
    seqs = [
        *range(0, showcase.marks["busy"], 3),
        *range(showcase.marks["waiting"], showcase.state.seq),
    ]
    async with reading(ledgers.write(tmp_path / "ledger", showcase.records)) as get:
        states = {seq: folded(showcase.records, seq) for seq in seqs}
        for seq in (*seqs, *reversed(seqs)):
            check_counts(states[seq], await get(at=seq))


async def test_badly_aligned_pods_are_those_of_the_audit(showcase, tmp_path):
    report = audit(folded(showcase.records, showcase.state.seq), None)
    async with reading(ledgers.write(tmp_path / "ledger", showcase.records)) as get:
        view = await get(state="misaligned")
        assert view["misaligned"] == msgspec.to_builtins(report.misaligned) != []
        assert (await get(revision=view["revision"]))["tiles"] == {}
        check_counts(folded(showcase.records, 40), await get(at=40))


async def test_a_reader_who_gives_up_leaves_no_thread_on_the_picture(
    showcase, tmp_path, monkeypatch
):
    started, may_end, seqs = threading.Event(), threading.Event(), []

    def slowly(picture, visibility):
        started.set()
        may_end.wait(60)
        seqs.append(picture.seq)

    monkeypatch.setattr(fleet, "misaligned", slowly)
    async with reading(ledgers.write(tmp_path / "ledger", showcase.records)) as get:
        first = asyncio.create_task(get(at=30, state="misaligned"))
        await anyio.to_thread.run_sync(started.wait, 60)
        first.cancel()  # as aiohttp does when a tab is closed
        second = asyncio.create_task(get(at=20))
        await asyncio.wait([second], timeout=0.2)
        may_end.set()
        assert ((await second)["seq"], seqs) == (20, [30])


async def test_no_route_tells_a_tenant_of_another_team(showcase, tmp_path):
    asked = [("view", {"view": view}) for view in ("work", "queues")]
    asked += [
        ("view", {"node": name, "state": "misaligned"}) for name in showcase.state.fleet.nodes
    ]
    asked += [("history", {"kind": "Node", "name": name}) for name in showcase.state.fleet.nodes]
    asked += [("view", {"kind": "Gang", "namespace": "vision", "name": "serve"})]
    asked += [("view", {"view": "work", "team": "vision"}), ("preemptions", {})]
    asked += [("find", {"text": text}) for text in ("train-a", "i", "pod/vision/low", "low")]
    async with reading(ledgers.write(tmp_path / "ledger", showcase.records)) as get:
        for at in showcase.marks.values():
            seen = json.dumps([await get(route, {"speech"}, at=at, **q) for route, q in asked])
            assert re.findall(r"\b(?:vision|train-a|low|team-0\d)\b", seen) == []
        [taken] = (await get("preemptions", {"speech"}))["preemptions"]
        assert (taken["by"]["name"], taken["victim"]) == ("urgent", None)
        assert (await get("chart", {"speech"}, queue="vision"))["points"] == []


async def test_a_chart_ends_where_its_queue_is_deleted_or_closed_to_the_reader(tmp_path):
    core = Teams(1, queue("lent", 4, namespaces=["ours"]))
    core.ask("ours", gpus=2)
    core.wait(60)
    closed, lent = core.time, core.get("Queue", "lent")
    core.update(lent | {"spec": lent["spec"] | {"namespaces": ["rivals"]}})
    core.ask("rivals", gpus=3)
    core.wait(60)
    deleted, before = core.time, core.state.seq
    core.delete("Queue", "lent")
    core.wait(60)
    async with reading(ledgers.write(tmp_path / "ledger", core.records)) as get:
        for readers, end, used in (({"ours"}, closed, 2), (None, deleted, 3)):
            *_, earlier, last = (await get("chart", readers, queue="lent"))["points"]
            assert (earlier["rows"][0]["used"][0], last) == (used, {"time": end, "rows": []})
        assert (await get(view="queues"))["queues"] == []
        assert [each["name"] for each in (await get(view="queues", at=before))["queues"]] == [
            "lent"
        ]
        assert [job["queue"] for job in (await get(view="work"))["running"]["jobs"]] == ["", ""]


async def test_a_file_that_starts_with_a_snapshot_shows_the_same(day, tmp_path):
    cut = len(day.records) // 2
    first = day.records[cut - 1].last_seq
    head, entries = snapshot.capture(folded(day.records, first))
    header = archive.Header(archive.FORMAT)
    with (tmp_path / "late").open("wb") as file, archive.writing(file, header) as writer:
        writer.add("snapshot", encode(head))
        for entry in entries:
            writer.add("object", encode(snapshot.saved(entry)))
        for record in day.records[cut:]:
            writer.add("record", encode(record))
    async with reading(tmp_path / "late", Moment(day.state.seq - 1)) as get:
        for seq in (day.state.seq - 1, first, first + 9):
            view = await get(at=seq)
            check_against(folded(day.records, seq), view["tiles"], view)
        assert (view["first"], view["last"]) == (first, day.state.seq - 1)
        with pytest.raises(Refused, match=f"the history here starts at seq {first}"):
            await get(at=first - 1)


async def test_a_node_is_its_topology_with_holders(tmp_path):
    core = scenarios.day(tmp_path / "machine", nodes=1, jobs=0)
    for each in scenarios.job("train", "vision", 2):
        core.create(each)
    async with reading(ledgers.write(tmp_path / "ledger", core.records)) as get:
        view = await get(node="gpu-01")
    assert [package["id"] for package in view["node"]["packages"]] == [0, 1]
    assert {root["id"]: [d["name"] for d in below(root)] for root in zones(view)[1]["roots"]} == {
        "pci0000:90": ["gpu-4", "gpu-5", "nic-2"],
        "pci0000:c0": ["gpu-6", "gpu-7", "nic-3"],
    }
    claim, holder = core.get("ResourceClaim", "train", "vision"), "Pod vision/train"
    given = {name for _, name in objects.held([claim]) if not name.startswith("node")}
    assert {each["name"] for each in devices(view) if each["parts"] == [[[holder], 1]]} == given
    cpus = [cpu for zone in zones(view) for threads in zone["cores"] for cpu in threads]
    assert {cpu for cpu, by in cpus if by == holder} == cpuset(claim).cpus
    meter = {"resource": "cpu", "total": 32, "used": 12, "parts": [[holder, 12]]}
    assert meter in [meter for zone in zones(view) for meter in zone["meters"]]


async def test_what_the_kubelet_pins_is_in_the_meters(tmp_path):
    core = Core()
    core.submit(observation(Sysfs(tmp_path / "machine"), policy="single-numa-node", kubelet=None))
    core.create(guaranteed("pinned", 2))
    async with reading(ledgers.write(tmp_path / "ledger", core.records)) as get:
        (zone,) = zones(await get(node="host"))
    pinned = core.get("Pod", "pinned")["status"]["numaZones"][0]["resources"]
    cpu = next(meter for meter in zone["meters"] if meter["resource"] == "cpu")
    assert cpu["parts"] == [["Pod default/pinned", int(pinned["cpu"])]]


async def test_slices_alone_make_a_node_and_only_their_newest_generation_counts(tmp_path):
    newer, shared = objects.gpus("bare", 2), objects.gpus("fabric", 1)
    newer["metadata"]["name"], newer["spec"]["pool"]["generation"] = "newer", 2
    newer["spec"]["devices"][1]["attributes"]["numaNode"] = {"int": 1}
    newer["spec"]["devices"][1]["taints"] = [{"key": "broken", "effect": "NoSchedule"}]
    shared["spec"]["allNodes"] = bool(shared["spec"].pop("nodeName"))
    core = Core(objects.device_class(), objects.gpus("bare", 5), newer, shared)
    async with reading(ledgers.write(tmp_path / "ledger", core.records)) as get:
        view = await get(node="bare")
    runs = {name: runs_of(tile) for name, tile in view["tiles"].items()}
    assert runs == {"bare": [["", 1], ["!", 1]], "(network-attached)": [["", 1]]}
    assert [zone["id"] for zone in zones(view)] == [1, None]
    assert [each["name"] for each in devices(view)] == ["gpu-1", "gpu-0"]


async def test_a_taint_rule_marks_devices_for_as_long_as_it_stands(tmp_path):
    spec = {"deviceSelector": {"device": "gpu-1"}, "taint": {"key": "hot", "effect": "NoSchedule"}}
    rule = objects.manifest("DeviceTaintRule", "hot", spec=spec)
    core = Core(objects.device_class(), objects.gpus("bare", 2))
    unruled = core.state.seq
    core.create(rule | {"apiVersion": "resource.k8s.io/v1alpha3"})
    async with reading(ledgers.write(tmp_path / "ledger", core.records)) as get:
        ruled, before = await get(node="bare"), await get(at=unruled)
    assert [each["standing"] for each in devices(ruled)] == ["free", "tainted"]
    assert (owners(ruled), owners(before)) == ({"": 1, "!": 1}, {"": 2})


async def test_a_team_sees_nothing_of_another_but_that_it_holds_devices(tmp_path):
    core = scenarios.day(tmp_path / "machine", nodes=1, jobs=0)
    for name, team in (("secret-a", "vision"), ("secret-b", "vision"), ("mine", "speech")):
        for each in scenarios.job(name, team, 4):
            core.create(each)
    for each in scenarios.job("secret-c", "vision", 8):
        core.create(each)
    before = core.state.seq
    core.delete("Pod", "secret-a", "vision")
    asked = [("Node", "", "gpu-01"), ("Device", "", "gpu-0"), ("Pod", "speech", "mine")]
    async with reading(ledgers.write(tmp_path / "ledger", core.records)) as get:

        async def everything(namespaces):
            views = [await get("view", namespaces, node="gpu-01", at=at) for at in (before, "")]
            return views + [
                await get("history", namespaces, kind=kind, namespace=namespace, name=name)
                for kind, namespace, name in asked
            ]

        assert all("secret" in json.dumps(answer) for answer in await everything(None))
        seen = await everything({"speech"})
        with pytest.raises(Refused, match="another team's"):
            await get("history", {"speech"}, kind="Pod", namespace="vision", name="secret-a")
    assert "secret" not in json.dumps(seen)
    assert '"vision' not in json.dumps(seen)
    assert (owners(seen[0]), seen[0]["podsPlaced"]) == ({"*": 8}, 0)
    assert "Held by another team" in seen[0]["waiting"]["jobs"][0]["explanation"]
    assert seen[-1]["steps"][-1]["event"] == "pod-placed"


async def test_a_stored_cause_hides_other_teams_and_is_never_shown(tmp_path):
    core = Core(objects.pod("p"))
    *earlier, last = core.records
    (waiting,) = last.events
    assert isinstance(waiting, PodWaiting)
    why = cause("victims", victims=Key("Pod", "vision", "secret"))
    said = conditions.fields(why) | {"message": "in the way: secret"}  # which no pattern would hide
    pod = json.loads(bytes(waiting.object))
    pod["status"]["conditions"][0] |= said
    waiting = structs.replace(waiting, object=Raw(encode(pod)), explanation=said["message"])
    records = [*earlier, structs.replace(last, events=(waiting,))]
    async with reading(ledgers.write(tmp_path / "ledger", records)) as get:
        for readers, text in ((None, said["message"]), ({"default"}, "another team")):
            view = await get("view", readers)
            history = await get("history", readers, kind="Pod", namespace="default", name="p")
            [job] = view["waiting"]["jobs"]
            assert job["explanation"] == history["steps"][-1]["explanation"] == text
            assert conditions.FIELD not in json.dumps([view, history])


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--serve", "--verify"], "takes no --verify"),
        (["--port", "1"], "--port is for --serve"),
        (["--serve", "--at", "99999"], "the ledger ends at seq"),
    ],
)
def test_replay_refuses_what_it_cannot_serve(day, tmp_path, flags, said):
    file = ledgers.write(tmp_path / "day", day.records)
    assert said in ledgers.moorage("replay", "--file", file, *flags, status=2)
