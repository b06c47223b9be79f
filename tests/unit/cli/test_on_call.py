"""`history` and `explain` on a file, where no server runs."""

import json
import os
import pty
import subprocess
import sys

import anyio
import msgspec
import pytest

from moorage_claim_api.console.recorded import Recorded
from moorage_claim_api.history import history
from moorage_ledger.planning.standing import loading
from moorage_ledger.state.state import State
from moorage_objects.manifests import read_manifests
from moorage_store.history import History
from moorage_store.sqlite import EmbeddedFile
from tests.simulation.workloads import Workloads
from tests.support import ledgers, objects
from tests.support.core import Core
from tests.support.data import ROOT
from tests.support.ledgers import moorage


@pytest.fixture(scope="module")
def night(tmp_path_factory):
    """A gang waits from 08:00 until `blocker` goes at 09:00, and then a PodGroup waits."""
    fleet = objects.device_class(), objects.node("node-1"), objects.gpus("node-1", 2)
    core = Core(*fleet, objects.template(), objects.pod("blocker", "one-gpu"))
    for name in ("w-0", "w-1"):
        core.create(objects.member(name, "Big_job", 2, "one-gpu"))
    core.wait(3600)
    core.delete("Pod", "blocker")
    core.create(objects.pod_group("group", 2))
    for name in ("g-0", "g-1"):
        core.create(objects.pod(name, "one-gpu", schedulingGroup={"podGroupName": "group"}))
    core.update(objects.node("node-1", spec={"unschedulable": True}))
    core.delete("ResourceSlice", "node-1-gpus")
    return "--file", ledgers.write(tmp_path_factory.mktemp("night") / "ledger", core.records)


def steps(*words):
    return json.loads(moorage("history", *words, "-o", "json"))["steps"]


def test_explain_tells_of_gangs_then_and_now(night):
    then = moorage("explain", "gang", "Big_job", *night, "--at", "2027-01-15 08:30Z", status=1)
    assert then.startswith("Gang default/Big_job: 2 waiting\n")
    assert "blocker" in then
    assert moorage("explain", "gang/Big_job", *night).endswith("2 placed\n  On node-1 (2).\n")
    assert "g-0 and g-1 wait:" in moorage("explain", "podgroup/group", *night, status=1)


@pytest.mark.parametrize(
    ("words", "says"),
    [
        ("pod w-0", "Pod default/w-0: Placed on node-1"),
        ("podgroup Big_job", "Gang default/Big_job: 2 placed"),
        ("Pods/w-0", "Pod default/w-0: Placed on node-1"),
        ("node node-1", "Ready, cordoned\n  Pod default/w-0: Placed with gpu.example.com: gpu-"),
        ("device node-1/gpu-0", "No longer published\n  Held by claim default/w-"),
        ("deviceclasses.v1.resource.k8s.io/gpu", 'It selects device.driver == "gpu.example.com"'),
        ("ns default", "Namespace default: Created at 2027-01-15T08:00:00Z"),
    ],
)
def test_explain_takes_any_kind(night, words, says):
    assert says in moorage("explain", *words.split(), *night)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("explain", "KIND/NAME or KIND NAME"),
        ("explain pod a b", "KIND/NAME or KIND NAME"),
        ("explain pod/team/a", "give its namespace with -n"),
        ("explain podgrop/a", 'did you mean "podgroup"'),
        ("explain pod/blocker", "`moorage history` knows those that are gone"),
        ("explain gang/nobody", "there is no Gang default/nobody"),
        ("explain pod/w-0 --at 9999", "the ledger ends at seq"),
        ("history pod w-0 -n other", "nothing on Pod other/w-0"),
        ("history --since 9999", "the ledger ends at seq"),
        ("history --since 9 --until 3", "is after --until"),
    ],
)
def test_a_bad_question_names_its_fault(night, words, cause):
    assert cause in moorage(*words.split(), *night, status=2)


def test_explain_judges_a_waiting_pod_with_the_numbers_of_that_moment(tmp_path):
    fleet = objects.device_class(), objects.node("node-1"), objects.gpus("node-1", 4)
    core = Core(*fleet, objects.template(), objects.template("four", 4))
    core.create(objects.pod("first", "one-gpu"))
    core.create(objects.pod("big", "four"))
    core.create(objects.pod("second", "one-gpu"))
    ledger = ledgers.write(tmp_path / "ledger", core.records)
    (recorded,) = core.get("Pod", "big")["status"]["conditions"]

    said = moorage("explain", "pod/big", "--file", ledger, status=1)
    assert "second" in said
    assert "second" not in recorded["message"]


def test_history_tells_of_an_object_a_gang_and_a_span(night):
    assert "Pod default/blocker deleted, by admin" in moorage("history", "pod", "w-0", *night)
    assert {step["name"] for step in steps("gang/Big_job", *night)} == {"w-0", "w-1"}
    span = steps(*night, "--since", "2027-01-15 08:30Z")
    assert (span[0]["name"], span[-1]["name"]) == ("blocker", "node-1-gpus")
    assert [step["seq"] for step in steps(*night, "--since", "#3", "--until", 6)] == [4, 5, 6]
    assert {step["namespace"] for step in steps(*night, "-n", "default")} == {"default"}
    assert "Nothing happened" in moorage("history", *night, "--since", "2027-02-01")


def test_a_composite_has_the_pods_of_all_groups_below_it(tmp_path):
    def composite(name, **spec):
        spec["schedulingPolicy"] = {"gang": {"minGroupCount": 1}}
        made = objects.manifest("CompositePodGroup", name, "default", spec)
        return made | {"apiVersion": "scheduling.k8s.io/v1alpha3"}

    group = objects.pod_group("leaf", 1, parentCompositePodGroupName="middle")
    core = Core(
        objects.node("node-1"),
        composite("top"),
        composite("middle", parentCompositePodGroupName="top"),
        group | {"apiVersion": "scheduling.k8s.io/v1alpha3"},
        objects.pod("p", schedulingGroup={"podGroupName": "leaf"}),
    )
    file = "--file", ledgers.write(tmp_path / "ledger", core.records)
    for name in ("top", "middle"):
        assert f"{name}: 1 placed" in moorage("explain", "compositepodgroup", name, *file)


def test_a_custom_kind_is_known_by_its_definition(tmp_path):
    names = {"kind": "Widget", "plural": "widgets", "shortNames": ["wd"]}
    version = {"name": "v1", "served": True, "storage": True}
    spec = {"group": "example.com", "scope": "Cluster", "names": names, "versions": [version]}
    definition = objects.manifest("CustomResourceDefinition", "widgets.example.com", spec=spec)
    widget = {"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "w"}}
    files = [definition | {"apiVersion": "apiextensions.k8s.io/v1"}, widget]
    (tmp_path / "files.json").write_text(json.dumps(files))
    core = Core()
    for key, document, _ in read_manifests([str(tmp_path / "files.json")]).objects:
        core.submit(loading(key, document))
    file = "--file", ledgers.write(tmp_path / "ledger", core.records)
    assert "Widget.example.com w: Created" in moorage("explain", "wd", "w", *file)
    assert [step["summary"] for step in steps("widgets.example.com/w", *file)] == ["created"]


def test_a_file_tells_what_whole_read_models_tell(tmp_path):
    core = Workloads(1, tmp_path).run(250).core
    file, last = ledgers.write(tmp_path / "ledger", core.records), core.state.seq
    gang = next(key.name for key in core.state.gangs).rpartition("/")[2]
    queries = [{"at": str(at), "limit": "25"} for at in (10, last // 3, last // 2, last)]
    queries += [{"namespace": "default", "since": str(last - 90)}]
    queries += [{"kind": "Gang", "namespace": "default", "name": gang}]

    async def told():
        async with EmbeddedFile(tmp_path / "models.db") as models:
            await (recorded := Recorded(models.database)).begin(State())
            for record in core.records:
                await recorded.add(record)
            await recorded.console()
            return [await history(History(models.database), each, last, None) for each in queries]

    for query, answer in zip(queries, anyio.run(told), strict=True):
        target = [query.pop("kind"), query.pop("name")] if "kind" in query else []
        flags = [f"--{name}={value}" for name, value in query.items()]
        assert steps(*target, "--file", file, *flags) == msgspec.to_builtins(answer["steps"]) != []


@pytest.mark.parametrize("name", ["standalone", "standalone.part", "in-cluster"])
def test_the_first_releases_files_can_be_asked(name):
    file = "--file", ROOT / f"tests/released/e57a0e7/{name}.ledger"
    placed = [step for step in steps(*file, "--limit", 2000) if step["event"] == "pod-placed"][-1]
    said = moorage("explain", "pod", placed["name"], *file, "--at", placed["seq"])
    assert f"{placed['name']}: Placed on" in said


def test_a_variable_for_the_services_does_not_outrank_kubeconfig(night, monkeypatch):
    monkeypatch.setenv("MOORAGE_FILE", str(night[1]))
    assert "no current-context" in moorage("history", "pod/w-0", status=2)
    monkeypatch.delenv("KUBECONFIG")
    assert steps("pod/w-0")


def test_a_terminal_shows_that_silent_work_goes_on():
    work = "from moorage_cli.progress import Progress\nwith Progress('Reading'): input()"
    screen, terminal = pty.openpty()
    command = [sys.executable, "-c", work]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=terminal) as child:
        os.close(terminal)
        shown = os.read(screen, 100)  # which waits until the line is drawn
        child.communicate(b"\n")
    os.close(screen)
    assert shown.startswith(b"Reading: ")
