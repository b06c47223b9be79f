"""`--observe`, `audit` and `plan` with the read-only role, beside the stock scheduler."""

import json
import re
import subprocess
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime

import pytest
from playwright.sync_api import expect

from tests.infra import browser, consoles
from tests.infra.cell import MOORAGE, Cell
from tests.infra.cluster import (
    OBSERVER,
    Kube,
    Site,
    bind_role,
    extender_kubeconfig,
    observer_kubeconfig,
    path_of,
)
from tests.infra.control_plane import ControlPlane
from tests.infra.processes import free_port, until
from tests.support import objects
from tests.support.ledgers import moorage

STOCK = "default-scheduler"
SHORTAGE = "no node has 4 free"
READS = {"get", "list", "watch"}


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    folder = tmp_path_factory.mktemp("audit")
    policy = {"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [{"level": "Metadata"}]}
    (folder / "policy.json").write_text(json.dumps(policy))
    log = folder / "audit.log"
    flags = [f"--audit-policy-file={folder / 'policy.json'}", f"--audit-log-path={log}"]
    with ControlPlane(apiserver_flags=flags) as plane:
        plane.audit_log, plane.reader = log, observer_kubeconfig(plane)
        # With no garbage collector, a pod may name a ReplicaSet that does not exist.
        plane.start_controller_manager(["resourceclaim-controller"])
        plane.start_scheduler()
        yield plane


def calls_of(plane, user):
    """Return the verbs and resources of a user's calls. Each is logged before it is served."""
    lines = plane.audit_log.read_text().split("\n")[:-1]  # the last may be half written
    own = (each for each in map(json.loads, lines) if each["user"].get("username") == user)
    return {(each["verb"], each.get("objectRef", {}).get("resource")) for each in own}


def writes_of(plane, user):
    return {call for call in calls_of(plane, user) if call[0] not in READS}


def copy_of(cell, site, kind, name):
    answer = cell.http("GET", path_of(kind, site.name, name))
    return answer.body if answer.status == 200 else None


@dataclass
class Use:
    """What the test saw of one pod. Each pair of times brackets the moment that the ledger has."""

    node: str
    devices: list
    began: tuple
    ended: tuple = ()


@dataclass
class Story:
    """An observing cell, and the test's own record of what the stock scheduler did meanwhile."""

    cell: Cell
    site: Site
    uses: dict = field(default_factory=dict)

    def start(self, name, template="one", **fields):
        before, manifest = time.time(), self.site.manifest(name, template, **fields)
        manifest["spec"]["schedulerName"] = STOCK
        owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": name, "uid": f"rs-{name}"}
        manifest["metadata"] |= {
            "labels": {"app": name},
            "ownerReferences": [owner | {"controller": True}],
        }
        self.site.kube.create(manifest)
        node = self.site.bound(name)
        devices = objects.held(until(lambda: self.site.kube.claims_of(name, self.site.name), name))

        def is_mirrored():
            pod = copy_of(self.cell, self.site, "Pod", name)
            return pod and pod["spec"].get("nodeName") and set(devices) <= self._held()

        until(is_mirrored, f"the mirror to show {name}")
        self.uses[name] = Use(node, devices, (before, time.time()))

    def end(self, name):
        before, use = time.time(), self.uses[name]
        self.site.delete(name)
        until(lambda: self._held().isdisjoint(use.devices), f"the devices of {name} to be free")
        until(lambda: not copy_of(self.cell, self.site, "Pod", name), f"{name} to be gone")
        use.ended = before, time.time()

    def facts(self, kind):
        lines = map(json.loads, moorage("facts", "--data", self.cell.data).splitlines())
        return [e["fact"] | {"time": e["time"] / 1000} for e in lines if e["fact"]["type"] == kind]

    def device_hours(self, until_time):
        """Return the least and the most that the site's namespace can have used by then."""
        least = most = 0
        for use in self.uses.values():
            ended = use.ended or (until_time, until_time)
            least += len(use.devices) * (ended[0] - use.began[1]) / 3600
            most += len(use.devices) * (ended[1] - use.began[0]) / 3600
        return least, most

    def _held(self):
        return set(objects.held(self.cell.items(path_of("ResourceClaim", self.site.name))))


@pytest.fixture(scope="module")
def story(plane, tmp_path_factory):
    """Two nodes of four GPUs. `brief` has run, `kept` and `movable` run, and `whole` waits."""
    site = Site(Kube(plane))
    numa = "resource.kubernetes.io/numaNode"
    gpus = [{"name": f"gpu-{i}", "attributes": {numa: {"int": i // 2}}} for i in range(4)]
    nodes = {app: site.node(app, gpus, labels={app: ""}) for app in ("kept", "movable")}
    for name, count in (("two", 2), ("four", 4)):
        spec = site.claim_spec()
        spec["devices"]["requests"][0]["exactly"]["count"] = count
        site.template(name, spec)
    budget = {"minAvailable": 1, "selector": {"matchLabels": {"app": "kept"}}}
    site.kube.create(
        objects.manifest("PodDisruptionBudget", "kept", site.name, budget)
        | {"apiVersion": "policy/v1"}
    )
    with Cell(tmp_path_factory.mktemp("observed")) as cell:
        cell.up("--cluster", plane.reader, "--observe")
        story = Story(cell, site)
        story.start("brief", "two")
        for app in nodes:
            story.start(app, nodeSelector={app: ""})
        story.end("brief")
        for node in nodes.values():  # each pod had one node to choose from, and now has both
            site.kube.patch("Node", node, {"metadata": {"labels": dict.fromkeys(nodes, "")}})
        site.pod("whole", "four", schedulerName=STOCK)

        def is_told():
            pod = copy_of(cell, site, "Pod", "whole")
            return pod and SHORTAGE in json.dumps(pod["status"])

        until(is_told, "the ledger to say why `whole` waits")
        yield story


def test_the_facts_agree_with_the_tests_own_record(story):
    uses = story.uses
    placed = {each["pod"]["name"]: each["node"] for each in story.facts("pod-placed.v1")}
    assert placed == {name: use.node for name, use in uses.items()}
    for kind, moment in (("devices-allocated.v1", "began"), ("devices-freed.v1", "ended")):
        facts = story.facts(kind)
        expected = [name for name, use in uses.items() if getattr(use, moment)]
        assert [each["claim"]["name"].partition("-")[0] for each in facts] == expected
        for name, fact in zip(expected, facts, strict=True):
            earliest, latest = getattr(uses[name], moment)
            assert sorted((d["pool"], d["device"]) for d in fact["devices"]) == uses[name].devices
            assert earliest - 0.001 <= fact["time"] <= latest


def test_device_hours_agree_with_the_tests_own_record(story):
    end = story.facts("devices-freed.v1")[-1]["time"]
    least, most = story.device_hours(end)
    until = datetime.fromtimestamp(end, UTC).isoformat()
    rows = json.loads(moorage("usage", "--data", story.cell.data, "--until", until, "-o", "json"))
    [row] = (each for each in rows if each["name"] == each["class"] == story.site.name)
    assert 0 < least <= row["deviceHours"] <= most


def test_explain_history_and_the_console_tell_of_the_stock_schedulers_pods(story):
    cell, site, kept = story.cell, story.site, story.uses["kept"]
    own = "--kubeconfig", cell.kubeconfig, "-n", site.name
    assert SHORTAGE in moorage("explain", "pod/whole", *own, status=1)
    where = moorage("explain", "pod/kept", *own)
    assert f"Placed on {kept.node}" in where
    assert kept.devices[0][1] in where
    assert f"placed on {story.uses['brief'].node}" in moorage("history", "pod/brief", *own)
    assert SHORTAGE in moorage("history", "pod/whole", *own)
    assert "not in the cluster" in moorage("history", "namespace/kube-system", *own)
    with browser.browser() as chromium, consoles.page_of(chromium) as page:
        consoles.sign_in(page, cell)
        consoles.expect_status(page, consoles.status_of(cell))
        expect(page.locator("#waiting .job")).to_have_text([re.compile(f"whole.*{SHORTAGE}", re.S)])
        consoles.find(page, "kept")
        expect(page.locator("#node h2")).to_have_text(kept.node)
        expect(page.locator(".device.held b")).to_have_text([kept.devices[0][1]])
        consoles.find(page, "brief")  # which is gone
        expect(page.locator("#history")).to_contain_text(f"placed on {story.uses['brief'].node}")
        consoles.show(page, "Work")
        page.reload()
        expect(page.locator("#running .job")).to_have_count(2)
        consoles.show(page, "Queues")
        expect(page.locator("#queues")).to_contain_text("There is no Queue")


def test_the_ledger_verifies_and_runs_under_another_policy(story, tmp_path):
    data = "--data", story.cell.data
    assert moorage("replay", *data, "--verify").endswith("come out as recorded.\n")
    moorage("export", *data, "--redact", "--file", redacted := tmp_path / "redacted.zst")
    assert moorage("replay", "--file", redacted, "--verify").endswith("come out as recorded.\n")
    outcomes = json.loads(moorage("replay", *data, "--policy", "pack", "-o", "json"))
    for outcome in outcomes.values():
        assert (outcome["placed"], outcome["neverPlaced"]) == (3, 1)
        assert sum(outcome["aligned"].values()) == 3
    assert outcomes["whatIf"]["aligned"] == {"numa": 1, "single-device": 2}


def test_an_audit_of_the_cell_is_that_of_the_cluster(plane, story):
    def audit(*source):
        return json.loads(moorage("audit", *source, "-o", "json")) | {"time": None}

    def has_labels():
        nodes = story.cell.items("/api/v1/nodes")
        return all({"kept", "movable"} <= each["metadata"]["labels"].keys() for each in nodes)

    until(has_labels, "the mirror")
    live = audit("--cluster", plane.reader)
    assert [(each["total"], each["free"]) for each in live["classes"]] == [(8, 6)]
    # Only its owner lets one pod move, and only its budget keeps the other in place.
    moved = [move["pod"] for advice in live["advice"] for move in advice["moves"]]
    assert moved == [f"{story.site.name}/movable"]
    assert audit("--kubeconfig", story.cell.kubeconfig) == live


def test_plan_asks_the_live_cluster(plane, story, tmp_path):
    (question := tmp_path / "job.json").write_text(json.dumps(story.site.manifest("job", "two")))
    words = "plan", "--cluster", plane.reader, "-f", question, "--how-many", "-o", "verdict"
    assert json.loads(moorage(*words))["howMany"] == 2


def test_the_extender_observes_through_kafka(plane, story, kafka, tmp_path):
    with Cell(tmp_path, kafka) as cell:
        cell.allocator("--mode", "in-cluster")
        stores = "--cell", cell.name, "--kafka", kafka
        observer = cell.start(
            *("scheduler-extender", *stores, "--port", free_port()),
            *("--cluster", plane.reader, "--observe"),
        )
        observer.wait_for(lambda: '"ready"' in observer.output(), "the observer to be ready")
        assert "whole" in moorage("replay", *stores)


def test_kube_apiserver_has_logged_their_reads_and_no_write(plane, story):
    moorage("audit", "--cluster", plane.reader)
    assert {("get", "namespaces"), ("list", "pods"), ("watch", "pods")} <= calls_of(plane, OBSERVER)
    assert writes_of(plane, OBSERVER) == set()

    # The log does show writes, even a dry run that the same role forbids.
    assert {("create", "pods"), ("update", "resourceclaims")} <= writes_of(plane, "admin")
    bind_role(plane, OBSERVER, "careless")
    attempt = "create", "namespace", "never", "--dry-run=server"
    with pytest.raises(RuntimeError, match="forbidden"):
        plane.kubectl(*attempt, "--kubeconfig", plane.kubeconfig_for("careless"))
    assert writes_of(plane, "careless") == {("create", "namespaces")}


def test_a_user_without_the_role_is_told_which_to_bind(plane, tmp_path):
    plane.kubectl("create", "clusterrole", "getter", "--verb=get", "--resource=nodes,namespaces")
    bind_role(plane, "getter", "getter")
    words = ["up", "--data", tmp_path, "--port", "0", "--observe"]
    words += ["--cluster", plane.kubeconfig_for("getter")]
    done = subprocess.run([*MOORAGE, *words], capture_output=True, text=True, timeout=120)
    assert (done.returncode, "deploy/rbac/observer.yaml" in done.stderr) == (2, True)


def test_a_cell_goes_from_observing_to_allocating_and_back(tmp_path):
    with ControlPlane() as plane, Cell(tmp_path) as cell:
        site = Site(Kube(plane))
        node = site.node("n", devices=3)
        observing = "--cluster", observer_kubeconfig(plane), "--observe"

        def create(name, **fields):
            site.claim(name)
            site.pod(name, None, claims=[name], **fields)

        def ledger_has(name, words):
            return words in json.dumps(copy_of(cell, site, "Pod", name))

        create("ours")
        create("theirs", schedulerName="another")
        up = cell.up(*observing)
        until(lambda: ledger_has("ours", "and moorage has not placed it"), "a cause")
        until(lambda: ledger_has("theirs", "and another has not placed it"), "a cause")
        assert not (cell.data / "scheduler.yaml").exists()
        assert up.stop() == 0

        up = cell.up("--cluster", extender_kubeconfig(plane), "--no-agent")
        plane.start_scheduler(cell.data / "scheduler.yaml")
        assert site.bound("ours") == node
        until(lambda: not copy_of(cell, site, "Pod", "theirs"), "the other's pod to be left out")
        until(lambda: not cell.items(path_of("ResourceClaimTemplate", None)), "no templates")
        plane.scheduler.stop()
        create("unbound")
        history = "history", "pod/unbound", "-n", site.name, "--kubeconfig", cell.kubeconfig
        until(lambda: copy_of(cell, site, "Pod", "unbound"), "the mirror")
        until(lambda: "placed on" in moorage(*history), "an assignment")
        assert up.stop() == 0

        cell.up(*observing)
        for name in ("unbound", "theirs"):
            until(lambda name=name: ledger_has(name, "has not placed it"), "a cause")
        assert objects.held(cell.items(path_of("ResourceClaim", None))) == site.held()
        assert site.held() == [(node, "gpu-0")]
        assert moorage("replay", "--data", cell.data, "--verify").endswith("as recorded.\n")
