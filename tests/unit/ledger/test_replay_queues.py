"""A ledger with Queues can be redacted, and any ledger can be run under other Queues."""

import json

import msgspec
import pytest

from moorage_ledger.replay.redaction import Redactor
from moorage_schemas.cluster import Terms
from moorage_schemas.queues import QUEUE
from tests.support import ledgers, objects
from tests.support.ledgers import moorage
from tests.support.mirrored import Led
from tests.support.queues import Teams, queue

FAIR = queue("a", 4), queue("b", 4, weight=3)


def compared(tmp_path, core, *queues, flags=("-o", "json"), status=0):
    words = ["replay", "--file", ledgers.write(tmp_path / "ledger", core.records), *flags]
    if queues:
        (tmp_path / "queues.json").write_text(json.dumps(objects.as_list(*queues)))
        words += ["--queues", tmp_path / "queues.json"]
    return moorage(*words, status=status)


def by_queue(text):
    """Return the pods placed, never placed and evicted, as recorded and under the other terms."""
    return [
        {name: (q["placed"], q["neverPlaced"], q["evicted"]) for name, q in side["queues"].items()}
        for side in json.loads(text).values()
    ]


def contended(*queues, **settings):
    core = Teams(2, *queues, **settings)
    core.ask("a", 16, priority=1000)
    core.wait(60)
    core.ask("b", 20)
    core.wait(60)
    return core


def test_a_ledger_without_queues_shows_what_they_would_have_changed(tmp_path):
    core = contended()
    assert by_queue(compared(tmp_path, core, *FAIR)) == [
        {"a": (16, 0, 0), "b": (0, 20, 0)},
        {"a": (16, 0, 10), "b": (10, 10, 0)},
    ]
    table = compared(tmp_path, core, FAIR[1], flags=("--policy", "spread"))
    assert "WHAT IF (spread)" in table
    assert [line.split()[-1] for line in table.splitlines() if "(no queue)" in line] == ["0", "13"]
    assert "queues" not in compared(tmp_path, core, flags=("--policy", "pack", "-o", "json"))


def test_the_recorded_queues_give_way_to_the_files_or_else_hold(tmp_path):
    core = contended(*FAIR)
    recorded, limited = by_queue(compared(tmp_path, core, queue("a"), queue("b", limit=4)))
    assert recorded == {"a": (16, 0, 10), "b": (10, 10, 0)}
    assert limited == {"a": (16, 0, 4), "b": (4, 16, 0)}
    same = compared(tmp_path, core, flags=("--policy", "pack", "-o", "json"))
    assert by_queue(same) == [recorded, recorded]


@pytest.mark.parametrize("observes", [False, True], ids=["allocating", "observing"])
def test_a_clusters_ledger_runs_under_queues(tmp_path, observes):
    core = Led({"n": "1"}, gpus=2, terms=Terms(observes=observes))
    for device, name in enumerate(("first", "second")):
        if observes:
            core.runs(name, "n", device)
        else:
            core.pod(name)
            core.confirm(name)
    core.wait(10)
    core.mirror(objects.claim("late"))
    late = objects.pod("late", claims=["late"], schedulerName="moorage")
    late["metadata"]["labels"] = {QUEUE: "b"}
    core.mirror(late)
    core.wait(10)
    both = queue("a", namespaces=["default"]), queue("b", 1, namespaces=["default"])
    recorded, what_if = by_queue(compared(tmp_path, core, *both))
    assert recorded["b"] == (0, 1, None if observes else 0)
    assert (what_if["a"][2], what_if["b"]) == (1, (1, 0, 0))


def test_files_without_a_queue_and_flags_that_do_not_go_together_are_refused(tmp_path):
    core = Teams(1)
    assert "no Queue" in compared(tmp_path, core, objects.node("n"), status=2)
    assert "drop --queues" in compared(tmp_path, core, *FAIR, flags=["--verify"], status=2)
    assert "weight" in compared(tmp_path, core, queue("a", weight=-1), status=2)


def test_a_redacted_ledger_with_queues_and_deadlines_verifies(tmp_path):
    lost = queue("lost", limit=1, parent="missing", namespaces=["b"])
    core = contended(*FAIR, lost, usage_half_life=60)
    core.ask("b", 1, labels={QUEUE: "lost"})
    core.ask("b", 1, labels={"kai.scheduler/queue": "lost"})
    [short] = core.ask("a", 1, gpus=0, activeDeadlineSeconds=5)
    core.wait(10)
    assert core.get("Pod", short)["status"]["phase"] == "Failed"
    redactor = Redactor(b"key")
    records = [redactor.redacted(msgspec.json.encode(each)) for each in core.records]
    file = ledgers.write(tmp_path / "ledger", records)
    assert moorage("replay", "--file", file, "--verify").endswith("come out as recorded.\n")
