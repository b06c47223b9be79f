"""`moorage usage`, against a story worked out by hand and an independent count of seeded ones."""

import csv
import io
import json
import random
from collections import Counter
from datetime import UTC, datetime
from fractions import Fraction
from types import SimpleNamespace

import anyio
import msgspec
import pytest

from moorage_claim_api.console.recorded import Recorded
from moorage_claim_api.usage import Accounting
from moorage_cli import output
from moorage_ledger.state.state import State
from moorage_schemas.quantity import nanos
from moorage_store import archive
from moorage_store.read_models import ReadModels
from moorage_store.sqlite import EmbeddedFile
from tests.simulation.in_cluster import InCluster
from tests.simulation.standalone import Standalone
from tests.support import ledgers, objects
from tests.support.core import START, Core
from tests.support.data import ROOT
from tests.support.ledgers import moorage
from tests.support.queues import queue

HOUR = 3600
PLUGIN = "nvidia.com/gpu"
QUEUES = queue("red", namespaces=["default"]), queue("blue", namespaces=["default", "b"])


def at(seconds, start=START):
    return datetime.fromtimestamp(start / 1000 + seconds, UTC).isoformat()


def usage(file, *flags):
    rows = json.loads(moorage("usage", "--file", file, "-o", "json", *flags))
    return {(row.pop("name"), row.pop("class")): row for row in rows}


def hours(file, *flags):
    return {key: row["deviceHours"] for key, row in usage(file, *flags).items()}


def queued(pod, name):
    pod["metadata"]["labels"] = {"moorage.dev/queue": name}
    return pod


def shareable():
    gpus = objects.gpus("node-2", 1)
    memory = {"allowMultipleAllocations": True, "capacity": {"memory": {"value": "8Gi"}}}
    gpus["spec"]["devices"][0] |= memory
    return gpus


def share(name, memory):
    claim = objects.claim(name)
    claim["spec"]["devices"]["requests"][0]["exactly"]["capacity"] = {
        "requests": {"memory": memory}
    }
    return claim


@pytest.fixture(scope="module")
def day(tmp_path_factory):
    """Two GPUs go from `first` to `second` at 2 h, which has waited since 1 h. It ends at 4 h."""
    fleet = objects.device_class(), objects.gpus("node-1", 2), objects.node("old", **{PLUGIN: "4"})
    core = Core(*fleet, *QUEUES, objects.manifest("Namespace", "b"))
    for namespace in ("default", "b"):
        core.create(objects.template("two", 2, namespace))
    core.create(queued(objects.pod("first", "two"), "red"))
    core.wait(HOUR)
    core.create(queued(objects.pod("second", "two", namespace="b"), "blue"))
    plugin = objects.pod("plugin", requests={PLUGIN: "3"})
    plugin["spec"]["containers"][0]["resources"]["limits"] = {PLUGIN: "3"}
    core.create(queued(plugin, "blue"))
    core.wait(HOUR)
    core.delete("Pod", "first")
    core.wait(HOUR)
    core.finish("plugin")
    core.create(objects.pod("late", "two"))
    core.wait(HOUR)
    core.create(objects.manifest("ConfigMap", "end", "default"))
    return ledgers.write(tmp_path_factory.mktemp("usage") / "day", core.records)


def test_devices_count_from_their_allocation_to_the_end_of_the_span(day):
    assert hours(day) == {("default", "gpu"): 4, ("default", PLUGIN): 6, ("b", "gpu"): 4}
    assert hours(day, "--by", "class") == {("gpu", "gpu"): 8, (PLUGIN, PLUGIN): 6}
    assert hours(day, "--by", "queue") == {
        ("red", "gpu"): 4,
        ("blue", "gpu"): 4,
        ("blue", PLUGIN): 6,
    }
    assert hours(day, "--until", at(10 * HOUR))["b", "gpu"] == 16
    assert hours(day, "--since", at(1.5 * HOUR), "--until", at(2.25 * HOUR)) == {
        ("default", "gpu"): 1,
        ("default", PLUGIN): 2.25,
        ("b", "gpu"): 0.5,
    }


def test_waits_count_as_far_as_they_fall_in_the_span(day):
    assert usage(day, "--by", "class")["gpu", "gpu"] == {
        "deviceHours": 8,
        "pods": 3,
        "stillWaiting": 1,
        "totalWaitSeconds": 2 * HOUR,
        "meanWaitSeconds": 2400,
        "longestWaitSeconds": HOUR,
    }
    assert usage(day, "--since", at(1.5 * HOUR))["b", "gpu"]["longestWaitSeconds"] == HOUR / 2
    assert "b gpu 4.000 1 0 1h0m 1h0m" in " ".join(moorage("usage", "--file", day).split())


def test_a_share_is_a_part_even_once_its_slice_is_gone_and_queues_split_a_claim(tmp_path):
    core = Core(objects.device_class(), shareable(), share("quarter", "2Gi"), *QUEUES)
    core.create(queued(objects.pod("a", claims=["quarter"]), "red"))
    core.wait(4 * HOUR)
    core.create(queued(objects.pod("b", claims=["quarter"]), "blue"))
    core.delete("ResourceSlice", "node-2-gpus")
    file = ledgers.write(tmp_path / "ledger", core.records)
    assert hours(file, "--until", at(8 * HOUR), "--by", "queue") == {
        ("red", "gpu"): 1.5,
        ("blue", "gpu"): 0.5,
    }


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--since", "9", "--until", "3"], "is after --until"),
        (["--since", at(9), "--until", at(3)], "is after --until"),
        (["--since", at(5 * HOUR)], "before --since"),
        (["--since", "9999"], "the ledger ends at seq"),
        (["--until", "9999"], "the ledger ends at seq"),
        (["--data", "."], "give one of"),
    ],
)
def test_a_span_that_the_ledger_lacks_is_refused(day, flags, cause):
    assert cause in moorage("usage", "--file", day, *flags, status=2)


def test_csv_has_the_fields_of_json_and_no_formula(day, capsys):
    rows = list(csv.DictReader(io.StringIO(moorage("usage", "--file", day, "-o", "csv"))))
    assert (rows[0]["name"], rows[0]["deviceHours"]) == ("b", "4")
    assert list(rows[0])[2:] == list(usage(day)["b", "gpu"])
    output.csv_table(
        ["a"], [[text] for text in ("=1", "+1", "-1", "@x", " =1", "a;=1", "a-b", 1e-7)]
    )
    cells = ["a", "'=1", "'+1", "'-1", "'@x", "' =1", "a;'=1", "a-b", "0.0000001"]
    assert capsys.readouterr().out.splitlines() == cells


class Count:
    """Reads only the records' JSON, and adds up all that is held between each two of them."""

    def __init__(self, records, since, until):
        self.held, self.waited = Counter(), Counter()
        self._objects, self._sizes = {}, {}
        for record, following in zip(records, [*records[1:], {"time": until}], strict=True):
            for event in (each for each in record["events"] if "key" in each):
                self._note(event)
            if (length := min(until, following["time"]) - max(since, record["time"])) > 0:
                self._add(length)

    def _note(self, event):
        key, document = tuple(event["key"]), event["object"]
        self._objects[key] = document
        if event["type"] == "deleted.v1":
            del self._objects[key]
        for device in document["spec"].get("devices", ()) if key[0] == "ResourceSlice" else ():
            self._sizes[document["spec"]["pool"]["name"], device["name"]] = device.get("capacity")

    def _add(self, length):
        for (kind, _, _), document in self._objects.items():
            status = document.get("status", {})
            allocated = status.get("allocation", {}).get("devices", {}).get("results", ())
            for result in (each for each in allocated if each["driver"] == objects.DRIVER):
                self.held["gpu"] += length * self._part(result)
            if kind == "Pod" and self._waits_for_gpus(document):
                self.waited["gpu"] += length

    def _part(self, result):
        if "shareID" not in result:
            return 1
        size = self._sizes[result["pool"], result["device"]]["memory"]["value"]
        return Fraction(nanos(result["consumedCapacity"]["memory"]), nanos(size))

    def _waits_for_gpus(self, pod):
        conditions = {each["type"]: each["status"] for each in pod["status"].get("conditions", ())}
        is_over = (
            pod["status"].get("phase", "Pending") != "Pending"
            or "deletionTimestamp" in pod["metadata"]
        )
        entries = pod["spec"].get("resourceClaims", ())
        asks = {each.get("resourceClaimTemplateName") for each in entries} - {"managed", "compute"}
        return asks and not is_over and conditions.get("PodScheduled") != "True"


class OwnClaims(Standalone):
    """A pod that names a claim which does not exist waits for no class that could be told."""

    def a_claim_to_share_comes_or_goes(self):
        pass


def spans(records, seed):
    first, last = records[0]["time"], records[-1]["time"]
    yield first, last
    chance = random.Random(seed)
    for _ in range(3):
        yield sorted(chance.sample(range(first, last + 5000), 2))


def agrees(file, records, seed, *, has_waits=False):
    for number, (since, until) in enumerate(spans(records, seed)):
        flags = ["--since", at(0, since), "--until", at(0, until)] if number else []
        row = usage(file, "--by", "class", *flags).get(("gpu", "gpu"), Counter())
        count = Count(records, since, until)
        assert number or count.held["gpu"]
        assert row["deviceHours"] == float(Fraction(count.held["gpu"], 1000 * HOUR))
        assert not has_waits or row["totalWaitSeconds"] == count.waited["gpu"] / 1000
        by_queue = hours(file, "--by", "queue", *flags)
        total = sum(value for (_, name), value in by_queue.items() if name == "gpu")
        assert total == pytest.approx(row["deviceHours"])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("in_cluster", [False, True])
def test_seeded_stories_agree_with_an_independent_count(tmp_path, seed, in_cluster):
    world = InCluster(seed).run(120) if in_cluster else OwnClaims(seed, tmp_path).run(300)
    file = ledgers.write(tmp_path / "ledger", world.core.records)
    records = json.loads(msgspec.json.encode(world.core.records))
    agrees(file, records, seed, has_waits=not in_cluster)


@pytest.mark.parametrize("name", ["standalone", "in-cluster"])
def test_the_first_releases_ledgers_agree_with_it_too(name):
    file = ROOT / f"tests/released/e57a0e7/{name}.ledger"
    with file.open("rb") as stream:
        lines = [line for line in archive.read(stream, name) if line.kind == "record"]
    agrees(file, [line.decoded(msgspec.json.Decoder()) for line in lines], 0)


def test_claim_api_gives_what_the_ledger_gives(tmp_path):
    core = OwnClaims(1, tmp_path).run(300).core
    file = ledgers.write(tmp_path / "ledger", core.records)
    middle = (core.state.time - START) // 2000

    async def seq(*_):
        return core.state.seq

    async def asked(queries):
        async with EmbeddedFile(tmp_path / "models.db") as models:
            await (recorded := Recorded(models.database)).begin(State())
            for record in core.records:
                await recorded.add(record)
            await recorded.console()
            reading = SimpleNamespace(seq=seq, check_kept=seq)
            accounting = Accounting(ReadModels(models.database), reading)
            return [(await accounting.usage(query, None)).usage for query in queries]

    queries = [
        {"until": str(core.state.seq)},
        {"since": "101", "until": "402", "by": "queue"},
        {"since": at(middle), "until": at(3 * middle)},
    ]
    for query, rows in zip(queries, anyio.run(asked, queries), strict=True):
        flags = [f"--{name}={value}" for name, value in query.items()]
        told = json.loads(moorage("usage", "--file", file, "-o", "json", *flags))
        assert msgspec.to_builtins(rows) == told != []
