"""The nodes that rules about other pods leave to a pod, compared with the real kube-scheduler's.

kube-scheduler offers the nodes that pass its filters to an extender, which notes and refuses them
all. So no probe is ever bound, and each is judged on the same fleet.
"""

import json
import os
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from moorage_objects.admission import admit
from moorage_schemas.kinds import KINDS
from tests.infra import kubernetes
from tests.infra.cell import scheduled
from tests.infra.cluster import Kube, path_of
from tests.infra.control_plane import ControlPlane
from tests.infra.processes import until
from tests.support import objects
from tests.support.core import Core

SEEDS = int(os.environ.get("MOORAGE_TEST_SEEDS", "4"))
PROBES = 80  # on each fleet
HOSTNAME = "kubernetes.io/hostname"
CORDONED = "node.kubernetes.io/unschedulable"
TOPOLOGY_KEYS = ("zone", "rack", HOSTNAME)
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
NAMESPACES = {"red": {"team": "a", "paid": "yes"}, "green": {"team": "a"}, "blue": {"team": "b"}}
NAMESPACE_LABELS = {"team": "ab", "paid": ["yes"], "kubernetes.io/metadata.name": [*NAMESPACES]}
POD_LABELS = {"app": ["web", "db", "cache"], "tier": ["front", "back"], "hash": ["1", "2"]}
# True of every namespace. Without it, 1.34 takes a selector of only `NotIn` and `DoesNotExist` to
# match them all: kubernetes/kubernetes#141526.
IS_NAMED = {"key": "kubernetes.io/metadata.name", "operator": "Exists"}
LEAVING, FINISHED = "leaving-", "finished-"  # start the names of such pods


class Dice(random.Random):
    """Makes random manifests, all of which kube-apiserver accepts."""

    def chance(self, probability):
        return self.random() < probability

    def some(self, values, fewest=1, most=2):
        return self.sample(list(values), self.randint(fewest, min(most, len(values))))

    def node(self, name):
        zone = self.choice("abc")
        labels = {"zone": zone, "rack": zone + self.choice("12"), HOSTNAME: name}
        labels = {key: value for key, value in labels.items() if self.chance(0.9)}
        spec = {"unschedulable": self.chance(0.05), "taints": []}
        if spec["unschedulable"]:  # as the node controller would, which does not run here
            spec["taints"].append({"key": CORDONED, "effect": "NoSchedule"})
        if self.chance(0.2):
            effect = self.choice(["NoSchedule", "NoSchedule", "PreferNoSchedule"])
            spec["taints"].append({"key": "dedicated", "effect": effect})
        return objects.node(name, labels | {"pool": self.choice("xy")}, spec, cpu="8", pods="110")

    def bound_pod(self, index, nodes):
        name = self.choices(["running-", LEAVING, FINISHED], [16, 3, 1])[0] + str(index)
        pod = self._pod(name, nodeName=self.choice(nodes))
        if self.chance(0.12):
            terms = [self._term() for _ in range(self.randint(1, 2))]
            pod["spec"]["affinity"] = {"podAntiAffinity": {REQUIRED: terms}}
        if self.chance(0.4):
            self._open_ports(pod["spec"])
        return pod

    def probe(self, index):
        pod = self._pod(f"probe-{index}")
        spec, affinity = pod["spec"], pod["spec"].setdefault("affinity", {})
        rules = self.some(["podAffinity", "podAntiAffinity", "spread", "spread", "ports"])
        for rule in ("podAffinity", "podAntiAffinity"):
            if rule in rules:
                count = self.choice([1, 1, 2])
                affinity[rule] = {REQUIRED: [self._term() for _ in range(count)]}
        if "podAffinity" in rules and self.chance(0.25):  # the first of its set
            pod["metadata"]["labels"]["set"] = "new"
            for term in affinity["podAffinity"][REQUIRED]:
                term["labelSelector"] = {"matchLabels": {"set": "new"}}
        if "spread" in rules:
            spec["topologySpreadConstraints"] = [*map(self._spread, self.some(TOPOLOGY_KEYS))]
        if "ports" in rules:
            self._open_ports(spec)
        if self.chance(0.5):
            spec["tolerations"] = [{"operator": "Exists"}]
        if self.chance(0.15):
            spec["nodeSelector"] = {"pool": self.choice("xy")}
        if self.chance(0.15):
            elsewhere = {"key": "zone", "operator": "NotIn", "values": [self.choice("abc")]}
            terms = [{"matchExpressions": [elsewhere]}]
            affinity["nodeAffinity"] = {REQUIRED: {"nodeSelectorTerms": terms}}
        return pod

    def _pod(self, name, **spec):
        pod = objects.pod(name, namespace=self.choices([*NAMESPACES], [4, 1, 1])[0], **spec)
        labels = {key: self.choice(values) for key, values in POD_LABELS.items()}
        pod["metadata"]["labels"] = {k: v for k, v in labels.items() if self.chance(0.85)}
        return pod

    def _selector(self, labels, keys):
        selector = {"matchLabels": {}, "matchExpressions": []}
        for key in keys:
            operator = self.choice(["=", "=", "=", "In", "NotIn", "Exists", "DoesNotExist"])
            if operator == "=":
                selector["matchLabels"][key] = self.choice(labels[key])
            else:
                values = self.some(labels[key]) if operator in ("In", "NotIn") else []
                requirement = {"key": key, "operator": operator, "values": values}
                selector["matchExpressions"].append(requirement)
        return {field: given for field, given in selector.items() if given}

    def _selection(self, *key_fields):
        """A label selector that may be empty or absent, and keys whose values narrow it."""
        if self.chance(0.05):
            return {}
        keys = self.sample([*POD_LABELS], len(POD_LABELS))
        selected = [keys.pop() for _ in range(self.choices([0, 1, 2], [1, 6, 2])[0])]
        selection = {"labelSelector": self._selector(POD_LABELS, selected)}
        for field in key_fields:
            if keys and self.chance(0.2):
                selection[field] = [keys.pop()]
        return selection

    def _term(self):
        term = self._selection("matchLabelKeys", "mismatchLabelKeys")
        if self.chance(0.25):
            term["namespaces"] = self.some(NAMESPACES)
        if self.chance(0.3):
            keys = self.some(NAMESPACE_LABELS, 0)
            selector = term["namespaceSelector"] = self._selector(NAMESPACE_LABELS, keys)
            if selector and kubernetes.chosen() == kubernetes.PACKAGED:
                selector.setdefault("matchExpressions", []).append(IS_NAMED)
        return term | {"topologyKey": self.choices(TOPOLOGY_KEYS, [1, 2, 3])[0]}

    def _spread(self, key):
        spread = self._selection("matchLabelKeys")
        spread |= {"topologyKey": key, "maxSkew": self.choice([1, 1, 1, 2, 3])}
        for policy in ("nodeAffinityPolicy", "nodeTaintsPolicy"):
            if self.chance(0.6):
                spread[policy] = self.choice(["Honor", "Ignore"])
        if self.chance(0.1):
            return spread | {"whenUnsatisfiable": "ScheduleAnyway"}
        if self.chance(0.3):
            spread["minDomains"] = self.randint(1, 6)
        return spread | {"whenUnsatisfiable": "DoNotSchedule"}

    def _open_ports(self, spec):
        spec["hostNetwork"] = self.chance(0.25)
        for number in self.some([80, 443]):
            port = {"containerPort": number}
            if self.chance(0.3 if spec["hostNetwork"] else 0.9):
                port["hostPort"] = number
            if self.chance(0.4):
                port["protocol"] = self.choice(["TCP", "UDP", "SCTP"])
            if self.chance(0.4):
                port["hostIP"] = self.choice(["0.0.0.0", "127.0.0.1", "127.0.0.2", "::"])
            container = {"name": f"port-{number}", "image": "example", "ports": [port]}
            field = self.choice(["containers", "containers", "initContainers"])
            if field == "initContainers" and self.chance(0.6):
                container["restartPolicy"] = "Always"
            spec.setdefault(field, []).append(container)


class Recorder(BaseHTTPRequestHandler):
    """An extender that notes the nodes that it is offered for each pod, and refuses them."""

    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.offers[asked["Pod"]["metadata"]["uid"]] = set(asked["NodeNames"])
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b'{"NodeNames": []}')

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def recorder():
    with ThreadingHTTPServer(("127.0.0.1", 0), Recorder) as server:
        server.offers = {}
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def plane():
    with ControlPlane() as plane:
        Kube(plane).create(*namespaces())
        yield plane


@pytest.fixture
def kube(plane):
    """Leaves no scheduler, pod or node behind."""
    kube = Kube(plane)
    yield kube
    if plane.scheduler:
        plane.scheduler.stop()
    with ThreadPoolExecutor(16) as threads:
        pods = (pod["metadata"] for pod in kube.items("Pod"))
        list(threads.map(lambda pod: kube.delete("Pod", pod["name"], pod["namespace"]), pods))
    kube.delete("Node")


def namespaces():
    return [objects.manifest("Namespace", name, labels=own) for name, own in NAMESPACES.items()]


def run(kube, pod):
    """Make a bound pod what its name says, in the cluster and in its manifest."""
    meta = pod["metadata"]
    pod["status"] = {"phase": "Succeeded" if meta["name"].startswith(FINISHED) else "Running"}
    kube.patch("Pod", meta["name"], {"status": pod["status"]}, meta["namespace"], "status")
    if meta["name"].startswith(LEAVING):  # no kubelet ends it
        leaving = kube.call("DELETE", path_of("Pod", meta["namespace"], meta["name"]))
        meta["deletionTimestamp"] = leaving["metadata"]["deletionTimestamp"]


def stored(kube, kind):
    """The cluster's objects, once the cache from which a new kube-scheduler lists them agrees."""

    def versions(items):
        return {each["metadata"]["uid"]: each["metadata"]["resourceVersion"] for each in items}

    def is_cached():
        status, answer = kube.request("GET", path_of(kind, None) + "?resourceVersion=0")
        return status == 200 and versions(json.loads(answer)["items"]) == versions(items)

    items = kube.items(kind)
    until(is_cached, f"kube-apiserver's cache of each {kind}")
    return [each | {"apiVersion": "v1", "kind": kind} for each in items]


def dump(kube):
    """The fleet and the probes, as kube-apiserver has stored them."""
    found = [each for kind in ("Namespace", "Node", "Pod") for each in stored(kube, kind)]
    probes = [each for each in found if each["metadata"]["name"].startswith("probe-")]
    return [each for each in found if each not in probes], probes


def feasible_for_kube_scheduler(plane, kube, recorder, probes):
    """It is started only now, as it tries no pod before it has listed every kind."""
    extender = {
        "urlPrefix": f"http://127.0.0.1:{recorder.server_port}",
        "filterVerb": "filter",
        "nodeCacheCapable": True,
        "httpTimeout": "60s",
    }
    config = plane.folder / "recorded.json"
    config.write_text(json.dumps({"percentageOfNodesToScore": 100, "extenders": [extender]}))
    plane.start_scheduler(config)

    def feasible(meta):
        def is_judged():
            pod = kube.get("Pod", meta["name"], meta["namespace"])
            return scheduled(pod).get("reason") == "Unschedulable"

        until(is_judged, f"kube-scheduler to try {meta['name']}")
        return recorder.offers.get(meta["uid"], set())  # with no feasible node it is not offered

    return {pod["metadata"]["name"]: feasible(pod["metadata"]) for pod in probes}


def allowed_by_moorage(fleet, probes):
    core = Core()
    for manifest in fleet:
        core.load(manifest)

    def allowed(probe):
        pod = admit(probe, KINDS["Pod"], "v1", "default", from_file=True).view
        return set(core.state.placer.nodes_for(pod, []))

    return {pod["metadata"]["name"]: allowed(pod) for pod in probes}


def without_rules(probe):
    """A pod with the same choice of nodes, that no rule about other pods is about."""
    spec = {
        key: probe["spec"][key] for key in probe["spec"].keys() & {"nodeSelector", "tolerations"}
    }
    node_affinity = probe["spec"]["affinity"].get("nodeAffinity", {})
    return objects.pod(probe["metadata"]["name"], affinity={"nodeAffinity": node_affinity}, **spec)


@pytest.mark.parametrize("seed", range(SEEDS))
def test_the_core_allows_the_nodes_that_kube_scheduler_finds_feasible(plane, kube, recorder, seed):
    dice = Dice(seed)
    names = [f"node-{index}" for index in range(dice.randint(8, 16))]
    nodes = [dice.node(name) for name in names]
    bound = [dice.bound_pod(index, names) for index in range(dice.randint(15, 35))]
    probes = [dice.probe(index) for index in range(PROBES)]
    kube.create_at_once([*nodes, *bound, *probes])
    for pod in bound:
        run(kube, pod)
    stored_fleet, stored_probes = dump(kube)

    feasible = feasible_for_kube_scheduler(plane, kube, recorder, stored_probes)

    # kube-apiserver fills in host ports and merges label keys into selectors. A file has neither.
    as_written = allowed_by_moorage([*namespaces(), *nodes, *bound], probes)
    as_stored = allowed_by_moorage(stored_fleet, stored_probes)
    for probe in probes:
        name = probe["metadata"]["name"]
        assert as_written[name] == feasible[name], json.dumps(probe)
        assert as_stored[name] == feasible[name], json.dumps(probe)

    unhindered = allowed_by_moorage(nodes, map(without_rules, probes))
    telling = [name for name, own in feasible.items() if own and own < unhindered[name]]
    assert len(telling) > PROBES / 2, "most probes must be kept off some nodes, and not off all"


def test_a_relabelled_pod_repels_by_the_labels_that_it_was_made_with(plane, kube, recorder):
    def pod(name, revision, **spec):
        manifest = objects.pod(name, **spec)
        manifest["metadata"]["labels"] = {"hash": revision}
        return manifest

    term = {"labelSelector": {}, "matchLabelKeys": ["hash"], "topologyKey": HOSTNAME}
    running = pod("running", "1", nodeName="a", affinity={"podAntiAffinity": {REQUIRED: [term]}})
    kube.create(*(objects.node(name, {HOSTNAME: name}, pods="110") for name in "ab"))
    kube.create(running, pod("probe-1", "1"), pod("probe-2", "2"))
    run(kube, running)
    kube.patch("Pod", "running", {"metadata": {"labels": {"hash": "2"}}})
    fleet, probes = dump(kube)

    feasible = feasible_for_kube_scheduler(plane, kube, recorder, probes)
    assert feasible == {"probe-1": {"b"}, "probe-2": {"a", "b"}}
    assert allowed_by_moorage(fleet, probes) == feasible
