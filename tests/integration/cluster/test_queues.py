"""Queues through the real kube-scheduler, on a control plane that no other test shares."""

import json
import re

import pytest
from playwright.sync_api import expect

from moorage_objects.admission import admit
from moorage_objects.refusals import Refused
from moorage_schemas.cluster import GATE
from moorage_schemas.kinds import KINDS
from moorage_schemas.queues import QUEUE
from tests.infra import browser, consoles
from tests.infra.cell import Cell, scheduled
from tests.infra.cluster import Kube, Site, observer_kubeconfig, path_of
from tests.infra.control_plane import ControlPlane
from tests.infra.processes import until
from tests.integration.cluster.test_rights import User
from tests.integration.cluster.waits import told
from tests.support import objects
from tests.support.data import ROOT
from tests.support.ledgers import moorage
from tests.support.queues import GPUS, queue

GATED = {"schedulingGates": [{"name": GATE}]}


@pytest.fixture(scope="module")
def plane():
    with ControlPlane() as plane:
        plane.start_controller_manager(["resourceclaim-controller"])
        yield plane


@pytest.fixture(scope="module")
def observer(plane, tmp_path_factory):
    """A cell that only observes, and that has started before there was a CRD."""
    with Cell(tmp_path_factory.mktemp("observer")) as cell:
        cell.up("--cluster", observer_kubeconfig(plane), "--observe")
        yield cell


@pytest.fixture(scope="module")
def cell(plane, observer, tmp_path_factory):
    """Moorage is upgraded in the worst order: the CRD comes before the rights to it."""
    plane.kubectl("apply", "-f", ROOT / "deploy/crds/queues.yaml")
    plane.kubectl("wait", "--for=condition=Established", "crd/queues.moorage.dev")
    kube, user = Kube(plane), User(plane, "queues", "queues/status")
    until(lambda: kube.call("GET", "/apis/moorage.dev/v1alpha1"), "Queues to be served")
    with Cell(tmp_path_factory.mktemp("queues")) as cell:
        up = cell.up("--cluster", user.kubeconfig, "--no-agent", "--gang-patience", 1)
        up.wait_for(lambda: "cannot watch queues" in up.log.read_text(), "a warning")
        user.grant()
        plane.start_scheduler(cell.data / "scheduler.yaml")
        yield cell


@pytest.fixture
def site(plane, cell):
    """The tests' fleets do not mix, since shares are those of the whole cell."""
    site = Site(Kube(plane))
    site.gpus = f"{site.name}.deviceclass.resource.k8s.io/devices"
    yield site
    for namespace in {pod["metadata"]["namespace"] for pod in site.kube.items("Pod")}:
        site.kube.delete("Pod", namespace=namespace)
    until(lambda: not cell.items(path_of("Pod", None)), "the pods to go")


def mirror(cell, site, *queues):
    """Create Queues, and wait until the ledger has them and the fleet."""
    site.kube.create(*queues)

    def has_all(kind):
        known, wanted = cell.items(path_of(kind, None)), site.kube.items(kind)
        return names(wanted) <= names(known)

    kinds = "Queue", "DeviceClass", "Node", "ResourceSlice"
    until(lambda: all(map(has_all, kinds)), "the mirror")


def names(items):
    return {each["metadata"]["name"] for each in items}


def waits(site, name, saying, namespace=None):
    """Wait for a gated pod to be told so, and return its condition's reason and its gates."""
    site.kube.refused(name, namespace or site.name, saying)
    pod = site.kube.get("Pod", name, namespace or site.name)
    return scheduled(pod)["reason"], pod["spec"].get("schedulingGates")


HIDDEN, SEEN = ((reason, [{"name": GATE}]) for reason in ("SchedulingGated", "Unschedulable"))


def check_console(cell, first, second):
    """The second has taken ten GPUs back from the first, and waits for ten more."""
    with browser.browser() as chromium, consoles.page_of(chromium) as page:
        consoles.sign_in(page, cell)
        consoles.expect_status(page, consoles.status_of(cell))
        expect(page.locator(".device.held")).to_have_count(8)
        consoles.show(page, "Work")
        expect(page.locator("#running .job")).to_have_count(16)
        expect(page.locator("#waiting .job")).to_contain_text([f"share of queue {second}"] * 10)
        taken = re.compile(f"pod {second}/b-.* took the place of pod {first}/a-")
        expect(page.locator("#preemptions li")).to_have_text([taken] * 10)
        consoles.show(page, "Queues")
        page.locator("#queues").get_by_role("button", name=second).click()
        page.reload()
        expect(page.locator("#queues .chosen td.borrowed")).to_have_text(["6"])
        expect(page.locator("#chart h2")).to_have_text(f"{second} over time")


def test_a_borrower_gives_back_all_but_its_share(plane, cell, site, tmp_path):
    kube, first, second = site.kube, site.name, f"{site.name}-b"
    site.nodes(2, devices=8)
    kube.create(objects.manifest("Namespace", second))
    kube.create(
        objects.manifest("ResourceClaimTemplate", "one", second, {"spec": site.claim_spec()})
    )
    four, urgent = {site.gpus: 4}, site.urgent()
    mirror(cell, site, queue(first, four), queue(second, four, weight=3))
    kube.create_at_once(site.manifest(f"a-{at}", priorityClassName=urgent) for at in range(16))
    until(lambda: len(site.nodes_of_pods()) == 16, "the first to borrow all")

    asked = (site.manifest(f"b-{at}", **GATED) for at in range(20))
    kube.create_at_once(
        pod | {"metadata": pod["metadata"] | {"namespace": second}} for pod in asked
    )
    for _ in range(10):  # there is no kubelet to end them
        [victim, *_] = until(site.leaving, "a victim")
        message = told(site, victim, "Preempted", "to make room for another team: it was borrowed")
        assert second not in message
        site.delete(victim)
        until(lambda victim=victim: victim not in site.leaving(), "the victim to go")

    def status(name, *fields):
        found = kube.get("Queue", name).get("status", {})
        return [found.get(field, {}).get(site.gpus) for field in fields]

    def bound():
        return [pod for pod in kube.items("Pod", second) if "nodeName" in pod["spec"]]

    until(lambda: len(bound()) == 10, "the second to have its share")
    fields = "guaranteed", "share", "used", "borrowed", "waiting"
    until(lambda: status(first, *fields) == ["4", "6", "6", "2", None], "the first's status")
    until(lambda: status(second, *fields) == ["4", "10", "10", "6", "10"], "the second's status")
    row = [second, "3", site.name, "4", "10", "10", "6", "10"]
    until(lambda: plane.kubectl("get", "queues", second).split()[10:-1] == row, "its row")
    for name in names(kube.items("Pod", second)) - names(bound()):
        assert waits(site, name, f"waits for the share of queue {second}", second) == HIDDEN
    assert (len(site.nodes_of_pods()), site.leaving()) == (6, [])
    check_console(cell, first, second)

    kube.patch("Queue", first, {"status": {"used": {site.gpus: "1"}}}, subresource="status")
    until(lambda: status(first, "used") == ["6"], "an edited status to be written again")
    assert moorage("replay", "--data", cell.data, "--verify").endswith("come out as recorded.\n")

    (file := tmp_path / "queues.json").write_text(json.dumps(queue(second, limit={site.gpus: 3})))
    outcomes = json.loads(moorage("replay", "--data", cell.data, "--queues", file, "-o", "json"))
    recorded, what_if = (side["queues"] for side in outcomes.values())
    assert (recorded[""]["evicted"], recorded[second]["placed"]) == (10, 10)
    assert what_if[second]["placed"] == 3


def test_only_a_pod_that_waits_for_hardware_is_shown_to_autoscalers(cell, site):
    site.node("n", devices=1)
    limited = queue(site.name, limit={site.gpus: 2, "requests.cpu": 3})
    mirror(cell, site, limited)
    site.pod("runs")
    site.bound("runs")
    site.pod("next", **GATED)
    assert waits(site, "next", "It waits for hardware") == SEEN
    site.kube.patch("Queue", site.name, {"spec": {"limit": {site.gpus: 1}}})
    assert waits(site, "next", "exceed the limit") == HIDDEN

    # Neither a volume nor a gang opens the gate.
    volume = {"name": "data", "persistentVolumeClaim": {"claimName": "data"}}
    site.pod("with-volume", volumes=[volume], **GATED)
    site.kube.create(*(site.member("g", index, 2, **GATED) for index in range(2)))
    for name in "with-volume", "g-0", "g-1":
        assert waits(site, name, "exceed the limit") == HIDDEN

    site.pod("cpus", None, requests={"cpu": "2"}, **GATED)
    site.bound("cpus")
    site.pod("more-cpus", None, requests={"cpu": "2"}, **GATED)
    assert waits(site, "more-cpus", "requests.cpu") == HIDDEN
    site.pod("ungated-cpus", None, requests={"cpu": "2"})
    site.refused("ungated-cpus", saying="exceed the limit")
    site.delete("more-cpus")
    site.delete("cpus")
    site.bound("ungated-cpus")


def test_a_reserved_node_takes_a_pod_that_ends_in_time(cell, site):
    node = site.node("n", devices=2, cpu="8")
    spec = site.claim_spec()
    spec["devices"]["requests"][0]["exactly"]["count"] = 2
    site.template("two", spec)
    mirror(cell, site, queue(site.name))
    site.pod("runs", activeDeadlineSeconds=3600)
    site.bound("runs")
    # kube-scheduler would keep all the CPUs for it, were it nominated.
    site.pod("large", "two", requests={"cpu": "8"}, **GATED)
    assert waits(site, "large", f"{node} is held for it. By the deadlines") == SEEN
    site.pod("endless", **GATED)
    site.pod("slow-to-stop", activeDeadlineSeconds=60, terminationGracePeriodSeconds=7200, **GATED)
    for name in "endless", "slow-to-stop":
        site.refused(name, saying="held for pod")
    site.pod("short", activeDeadlineSeconds=60, requests={"cpu": "1"})
    assert site.bound("short") == node
    site.delete("short")
    site.delete("runs")
    assert site.bound("large") == node
    assert list(site.nodes_of_pods()) == ["large"]
    assert moorage("replay", "--data", cell.data, "--verify").endswith("come out as recorded.\n")


def test_plan_and_an_observer_read_a_clusters_queues(plane, observer, site, tmp_path):
    site.node("n", devices=2)
    site.kube.create(queue(site.name, limit={site.gpus: 1}))
    pods = [site.manifest(name) for name in "ab"]
    for pod in pods:
        pod["metadata"]["labels"] = {QUEUE: site.name}
    (file := tmp_path / "pods.json").write_text(json.dumps(objects.as_list(*pods)))
    answer = moorage("plan", "--cluster", observer_kubeconfig(plane), "-f", file, status=1)
    assert f"exceed the limit of queue {site.name}" in answer

    def limited():
        statuses = (each.get("status", {}) for each in observer.items(path_of("Queue", None)))
        return [each for each in statuses if each.get("summary", {}).get("resources") == site.name]

    until(limited, "the observer to work out its status")


SPECS = {
    "own parent": ({"parent": "q"}, False),
    "bad parent": ({"parent": "Research"}, False),
    "bad namespace": ({"namespaces": ["a.b"]}, False),
    "namespace twice": ({"namespaces": ["a", "a"]}, False),
    "weight below 0": ({"weight": -1}, False),
    "weight too large": ({"weight": 1_000_001}, False),
    "priority too large": ({"maxPriority": 2**31}, False),
    "time below 0": ({"minRunSeconds": -1}, False),
    "no such resource": ({"limit": {"gpus": 1}}, False),
    "a count": ({"limit": {"count/pods": 1}}, False),
    "a limit": ({"guaranteed": {"limits.example.com/gpu": 1}}, False),
    "no name": ({"limit": {"a b/c": 1}}, False),
    "resource twice": ({"limit": {"cpu": 1, "requests.cpu": 1}}, False),
    "no quantity": ({"limit": {"cpu": "many"}}, False),
    "number below 0": ({"limit": {"cpu": -1}}, False),
    "quantity below 0": ({"limit": {"cpu": "-1"}}, False),
    "limit below guarantee": ({"guaranteed": {"memory": "1Gi"}, "limit": {"memory": "1G"}}, False),
    "empty": ({}, True),
    "weight of 0": ({"weight": 0, "parent": "", "maxPriority": -5}, True),
    "amounts": (
        {
            "guaranteed": {GPUS: 4, "cpu": "500m", "requests.example.com/gpu": "1"},
            "limit": {GPUS: "4", "cpu": 1, "requests.memory": "1.5Ti"},
        },
        True,
    ),
}


def test_the_crd_refuses_what_a_standalone_cell_does(plane, cell):
    def verdicts(spec, name="q"):
        manifest = queue(name) | {"spec": spec}
        code, _ = Kube(plane).request("POST", path_of("Queue", None) + "?dryRun=All", manifest)
        try:
            admit(manifest, KINDS["Queue"], "v1alpha1", "default")
        except Refused:
            return code, False
        return code, True

    found = {name: verdicts(spec) for name, (spec, _) in SPECS.items()}
    assert found == {name: (201 if ok else 422, ok) for name, (_, ok) in SPECS.items()}
    assert verdicts({}, "q" * 64) == (422, False)
