"""What the commands say of queues and deadlines, from files."""

import json

import pytest

from moorage_objects.manifests import read_manifests
from tests.support import ledgers, objects
from tests.support.ledgers import moorage
from tests.support.queues import Teams, definition, queue

HOUR = 3600


@pytest.fixture(scope="module")
def ledger(tmp_path_factory):
    teams = Teams(2, queue("a", 4), queue("b", 4, 12, weight=2))
    teams.ask("a", 16)
    teams.ask("c", gpus=0, activeDeadlineSeconds=5)
    teams.wait(10)
    teams.update(queue("b", 4, weight=3))
    teams.ask("b", 20)
    teams.wait(10)
    return "--file", ledgers.write(tmp_path_factory.mktemp("queues") / "ledger", teams.records)


def steps(*words):
    return json.loads(moorage("history", *words, "-o", "json"))["steps"]


def test_explain_tells_where_a_queue_stands_and_why_its_pods_wait(ledger):
    lines = moorage("explain", "queue/b", *ledger, status=1).splitlines()
    assert lines[:3] == [
        "Queue b: 10 pods placed, 10 waiting",
        "  It has weight 3, and is open to b.",
        "  gpu: uses 10 (6 borrowed), share 10, waits for 10. It is guaranteed 4.",
    ]
    assert "It waits for the share of queue b" in lines[4]
    assert moorage("explain", "queue/a", *ledger).startswith("Queue a: 6 pods placed, 0 waiting")


def test_a_queues_history_has_its_statuses_and_a_span_only_its_edits(ledger):
    own = [step["summary"] for step in steps("queue/b", *ledger)]
    edit = "unset limit; set weight to 3"
    assert own[-2:] == [edit, "gpu: uses 10 (6 borrowed), share 10, waits for 10"]
    span = steps(*ledger, "--limit", 2000)
    assert [s["summary"] for s in span if s["kind"] == "Queue"] == ["created", "created", edit]
    assert steps(*ledger, "--limit", 2) == span[-2:]


def test_a_pod_that_reached_its_deadline_says_so(ledger):
    why = "It has run for its activeDeadlineSeconds, 5."
    assert f"\n  DeadlineExceeded: {why}\n" in moorage("explain", "pod/c-17", "-n", "c", *ledger)
    last = steps("pod/c-17", "-n", "c", *ledger)[-1]
    assert (last["summary"], last["explanation"]) == ("DeadlineExceeded", why)
    assert '"phase":"Failed","reason":"DeadlineExceeded"' in moorage("facts", *ledger)


def hours_by_queue(teams, folder, *flags):
    teams.create(objects.manifest("ConfigMap", "end", "default"))
    file = ledgers.write(folder / "ledger", teams.records)
    rows = json.loads(moorage("usage", "--file", file, "--by", "queue", "-o", "json", *flags))
    return {row["name"]: row["deviceHours"] for row in rows if row["deviceHours"]}


def test_usage_follows_a_pod_from_queue_to_queue(tmp_path):
    teams = Teams(1)
    teams.ask("a", gpus=2)
    teams.ask("a", labels={"moorage.dev/queue": "top"})
    teams.wait(HOUR)  # the label names no Queue yet
    teams.create(queue("top", namespaces=["a"]))
    teams.wait(2 * HOUR)
    teams.create(queue("deep", namespaces=["a"], parent="top"))
    teams.wait(4 * HOUR)
    teams.update(queue("deep", namespaces=["b"], parent="top"))
    teams.wait(8 * HOUR)
    teams.delete("Queue", "top")
    teams.wait(16 * HOUR)
    assert hours_by_queue(teams, tmp_path) == {"": 3 + 48, "top": 6 + 4 + 24, "deep": 8}


def test_usage_knows_the_queues_from_before_its_span(tmp_path):
    teams = Teams(1, queue("a"), objects.node("old", **{"example.com/fpga": "4"}))
    teams.template("a", 0)
    pod = objects.pod("a-0", namespace="a")
    pod["spec"]["containers"][0]["resources"] = {"limits": {"example.com/fpga": "3"}}
    teams.create(pod)
    teams.wait(HOUR)
    teams.create(objects.manifest("ConfigMap", "start", "default"))
    since = teams.state.seq
    teams.wait(HOUR)
    teams.delete("Queue", "a")
    teams.wait(2 * HOUR)
    assert hours_by_queue(teams, tmp_path, "--since", since) == {"a": 3, "": 6}


def written(path, *manifests):
    path.write_text(json.dumps(objects.as_list(*manifests)))
    return path


FLEET = objects.device_class(), objects.gpus("n", 4), objects.template()
PODS = [objects.pod(f"p-{n}", "one-gpu") for n in range(3)]


@pytest.mark.parametrize("is_standing", [True, False])
@pytest.mark.parametrize("beside", [[], [definition("Queue")]], ids=["alone", "with-definition"])
def test_plan_heeds_a_queue_in_the_fleet_or_in_the_question(tmp_path, is_standing, beside):
    own = [queue("default", limit=2), *beside]
    fleet = written(tmp_path / "fleet.json", *FLEET, *(own if is_standing else ()))
    question = written(tmp_path / "question.json", *PODS, *(() if is_standing else own))
    assert "limit of queue default" in moorage("plan", "--on", fleet, "-f", question, status=1)


@pytest.mark.parametrize(
    "version", ["scheduling.volcano.sh/v1beta1", "scheduling.run.ai/v2", "other.example/v1alpha1"]
)
def test_another_projects_queue_is_skipped(tmp_path, version):
    theirs = queue("default", limit=2) | {"apiVersion": version}
    read = read_manifests([str(written(tmp_path / "dump.json", *FLEET, theirs))])
    assert read.notes == [f"skipped 1 Queue ({version}): Moorage does not use this kind"]
    assert "Queue" not in {each.key.kind for each in read.objects}
