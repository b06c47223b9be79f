"""A real control plane with Moorage beside it, each service a process on Kafka and Postgres."""

import http.client
import json
import socket
import ssl
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial

from moorage_schemas.kinds import KINDS
from tests.infra.api_proxy import ApiProxy
from tests.infra.cell import Cell, scheduled
from tests.infra.processes import free_port, until
from tests.support import ledgers, objects
from tests.support.data import ROOT

USER = "moorage-scheduler-extender"
OBSERVER = "moorage-observer"
OWED = "moorage.dev/owed-"
# Admission reads Nodes and PriorityClasses from caches, which may lack one that was just made.
LAGGING_ADMISSION = (b"no PriorityClass with name", b"not found for device", b"not yet ready to")


def extender_kubeconfig(plane):
    """The kubeconfig for any extender that a test starts, with just the rights of deploy/rbac."""
    plane.kubectl("apply", "-f", ROOT / "deploy/rbac")
    bind_role(plane, USER, USER)
    return plane.kubeconfig_for(USER)


def observer_kubeconfig(plane):
    """The kubeconfig of a user who has just the read-only role of deploy/rbac."""
    plane.kubectl("apply", "-f", ROOT / "deploy/rbac/observer.yaml")
    bind_role(plane, OBSERVER, OBSERVER)
    return plane.kubeconfig_for(OBSERVER)


def bind_role(plane, role, user):
    """Give the user a ClusterRole, and wait until kube-apiserver goes by that."""
    group = "rbac.authorization.k8s.io"
    binding = {
        "apiVersion": f"{group}/v1",
        "kind": "ClusterRoleBinding",
        "metadata": {"name": f"{role}-for-{user}"},
        "roleRef": {"apiGroup": group, "kind": "ClusterRole", "name": role},
        "subjects": [{"apiGroup": group, "kind": "User", "name": user}],
    }
    plane.kubectl("apply", "-f", "-", stdin=json.dumps(binding))
    kube = Kube(plane)
    [rule, *_] = kube.call("GET", f"/apis/{group}/v1/clusterroles/{role}")["rules"]
    right = {"group": rule["apiGroups"][0], "resource": rule["resources"][0]}
    review = {"spec": {"user": user, "resourceAttributes": right | {"verb": rule["verbs"][0]}}}
    reviews = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
    until(lambda: kube.call("POST", reviews, review)["status"]["allowed"], f"{user} to have {role}")


class Kube:
    """Calls to kube-apiserver as its admin, from any thread."""

    def __init__(self, plane):
        self._plane = plane
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._tls.load_verify_locations(plane.ca_file)
        self._own = threading.local()

    def call(self, method, path, body=None, content_type="application/json"):
        """The answer, or None for a 404."""

        def once_admission_knows():
            status, answer = self.request(method, path, body, content_type)
            is_early = status == 403 and any(words in answer for words in LAGGING_ADMISSION)
            return not is_early and (status, answer)

        status, answer = until(once_admission_knows, f"admission to know what {path} refers to")
        if status == 404 and method != "POST":
            return None
        assert status < 300, answer
        return json.loads(answer)

    def request(self, method, path, body=None, content_type="application/json"):
        """The status and the bytes of the answer, whatever they are."""
        headers = {"Authorization": f"Bearer {self._plane.token}", "Content-Type": content_type}
        for is_last in (False, True):
            if not getattr(self._own, "connection", None):
                self._own.connection = http.client.HTTPSConnection(
                    "127.0.0.1", self._plane.port, context=self._tls
                )
            try:
                self._own.connection.request(method, path, body and json.dumps(body), headers)
                response = self._own.connection.getresponse()
                return response.status, response.read()
            except (OSError, http.client.HTTPException):  # kept from before a restart
                self._own.connection = None
                if is_last:
                    raise
        return None

    def create(self, *manifests):
        """In their order. Gives the last as it was stored."""
        for each in manifests:
            where = path_of(each["kind"], each["metadata"].get("namespace", "default"))
            stored = self.call("POST", where, each)
        return stored

    def admitted(self, pod):
        """The pod as a dry run stores it."""
        path = path_of("Pod", pod["metadata"].get("namespace", "default"))
        return self.call("POST", path + "?dryRun=All", pod)

    def create_at_once(self, manifests):
        with ThreadPoolExecutor(16) as threads:
            return list(threads.map(self.create, manifests))

    def get(self, kind, name, namespace="default"):
        return self.call("GET", path_of(kind, namespace, name))

    def items(self, kind, namespace=None):
        return self.call("GET", path_of(kind, namespace))["items"]

    def taint_rules(self):
        """The API version in which this cluster serves DeviceTaintRules, and their path."""
        for version in KINDS["DeviceTaintRule"].versions:
            if self.call("GET", path := f"/apis/resource.k8s.io/{version}/devicetaintrules"):
                return f"resource.k8s.io/{version}", path
        raise AssertionError("the cluster serves no DeviceTaintRules")

    def watch(self, path):
        """The response, to read a line at a time, and a function that ends it from any thread."""
        connection = http.client.HTTPSConnection("127.0.0.1", self._plane.port, context=self._tls)
        connection.request("GET", path, headers={"Authorization": f"Bearer {self._plane.token}"})
        response = connection.getresponse()
        assert response.status == 200, response.read()
        return response, partial(socket.socket.shutdown, connection.sock, socket.SHUT_RDWR)

    def patch(self, kind, name, patch, namespace="default", subresource=""):
        path = path_of(kind, namespace, name) + (subresource and f"/{subresource}")
        return self.call("PATCH", path, patch, "application/merge-patch+json")

    def delete(self, kind, name="", namespace="default"):
        """With no name, all of the kind. No kubelet is there to end a pod, so at once."""
        return self.call("DELETE", path_of(kind, namespace, name), {"gracePeriodSeconds": 0})

    def bound(self, name, namespace="default"):
        """Waits until the pod has a node, and gives it."""
        return until(lambda: self.get("Pod", name, namespace)["spec"].get("nodeName"), f"{name}")

    def refused(self, name, namespace="default", saying="refusal by Moorage"):
        """Waits for kube-scheduler to give that reason, and gives all of its message."""

        def message():
            text = scheduled(self.get("Pod", name, namespace)).get("message", "")
            return saying in text and text

        return until(message, f"{name} to be refused with {saying!r}")

    def claims_of(self, name, namespace="default"):
        uid = self.get("Pod", name, namespace)["metadata"]["uid"]
        return [each for each in self.items("ResourceClaim", namespace) if uid in consumers(each)]


class Cluster:
    """Moorage and kube-scheduler run while the `with` lasts. The control plane must be up.

    With None for `postgres` there is no claim-api.
    """

    def __init__(self, plane, folder, kafka, postgres, *, proxied=True, flags=()):
        self._flags = flags  # of the extender
        self.plane = plane
        self.kube = Kube(plane)
        self.cell = Cell(folder, kafka, postgres)
        self.port = free_port()
        self.config = self.cell.folder / "scheduler.yaml"
        self.proxy = ApiProxy(plane, USER) if proxied else None

    def __enter__(self):
        with ExitStack() as stack:
            stack.enter_context(self.cell)
            self.allocator = self.cell.allocator("--mode", "in-cluster")
            self.plane.kubectl("apply", "-f", ROOT / "deploy/crds")
            kubeconfig = extender_kubeconfig(self.plane)
            if self.proxy:
                kubeconfig = stack.enter_context(self.proxy).kubeconfig
            self.extender = self.cell.start(
                *("scheduler-extender", "--cell", self.cell.name, "--kafka", self.cell.kafka),
                *("--cluster", kubeconfig, "--port", self.port),
                *("--write-scheduler-config", self.config, *self._flags),
            )
            if self.cell.postgres:
                self.cell.claim_api()
            what = "the scheduler's configuration"
            self.extender.wait_for(
                lambda: self.allocator.wait_for(lambda: True, what) and self.config.exists(), what
            )
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def start_scheduler(self):
        return self.plane.start_scheduler(self.config)

    def ask(self, path, body=None, **headers):
        """A call to the extender. Gives the status, and the answer."""
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            data = body if isinstance(body, bytes | None) else json.dumps(body)
            connection.request("GET" if body is None else "POST", path, data, headers)
            response = connection.getresponse()
            is_json = response.headers.get_content_type() == "application/json"
            return response.status, json.load(response) if is_json else response.read().decode()

    def metric(self, name):
        lines = (line.rpartition(" ") for line in self.ask("/metrics")[1].splitlines())
        return next((float(value) for series, _, value in lines if series == name), 0)

    def is_ready(self):
        try:
            return self.ask("/readyz")[0] == 200
        except OSError:
            return False

    def restart_extender(self):
        self.extender.kill()
        self.extender.start().wait_for(self.is_ready, "the extender to be ready")

    def restart_allocator(self):
        self.allocator.kill()
        self.allocator.start()

    def verify(self):
        """Every decision so far would be made again."""
        source = "--kafka", self.cell.kafka, "--cell", self.cell.name
        assert ledgers.moorage("replay", *source, "--verify").endswith("come out as recorded.\n")

    def mirrored(self, kind, name, namespace="default"):
        """The ledger's copy, or None."""
        answer = self.cell.http("GET", path_of(kind, namespace, name))
        return answer.body if answer.status == 200 else None

    def wait_until_agreed(self):
        """The ledger and the cluster show the same, and nothing in that is half done."""
        try:
            until(lambda: not self._disagreement(), "the ledger and the cluster to agree", 40)
        except TimeoutError as error:
            raise TimeoutError(f"{error}: {self._disagreement()}\n{self.extender.tail()}") from None

    def _disagreement(self):
        pods, claims = self.kube.items("Pod"), self.kube.items("ResourceClaim")
        ours = [pod for pod in pods if pod["spec"]["schedulerName"] == "moorage"]
        known = [self.cell.items(path_of(kind, None)) for kind in ("Pod", "ResourceClaim")]
        for each in known[0] + known[1]:
            if any(name.startswith(OWED) for name in each["metadata"].get("annotations", ())):
                return f"something is owed for {each['metadata']}"
        nodes = {pod["metadata"]["uid"]: pod["spec"].get("nodeName") for pod in pods}
        wanted = {uid: node for uid, node in nodes.items() if node}
        wanted |= {pod["metadata"]["uid"]: pod["spec"].get("nodeName") for pod in ours}
        if wanted != {pod["metadata"]["uid"]: pod["spec"].get("nodeName") for pod in known[0]}:
            return "the pods differ"
        if _holdings(claims) != _holdings(known[1]):
            return "the claims differ"
        for claim in claims:
            is_used = consumers(claim) and all(nodes.get(uid) for uid in consumers(claim))
            if claim["status"].get("allocation") and not is_used:
                return f"claim {claim['metadata']['name']} leaks its devices"
        reserved = [uid for claim in claims for uid in consumers(claim)]
        for pod in (pod for pod in ours if pod["spec"].get("nodeName")):
            entries = pod["spec"].get("resourceClaims", ())  # two may name one claim
            named = {each.get("resourceClaimName") or (each["name"],) for each in entries}
            named |= {"extended"} if "extendedResourceClaimStatus" in pod["status"] else set()
            if reserved.count(pod["metadata"]["uid"]) != len(named):
                return f"pod {pod['metadata']['name']} is bound without its allocation"
        return None


class Site:
    """A namespace with nodes, a driver and a class of its own, so tests can share a cluster."""

    def __init__(self, kube):
        self.kube = kube
        self.name = f"t{uuid.uuid4().hex[:6]}"
        self.driver = f"{self.name}.example.com"
        selector = {"cel": {"expression": f'device.driver == "{self.driver}"'}}
        kube.create(
            objects.manifest("Namespace", self.name),
            objects.manifest("DeviceClass", self.name, spec={"selectors": [selector]}),
        )
        self.template("one")

    def node(self, name, devices=0, cpu="64", labels=None):
        """Gives its full name."""
        name = f"{self.name}-{name}"
        labels = {"site": self.name, "kubernetes.io/hostname": name} | (labels or {})
        self.kube.create(objects.node(name, labels, cpu=cpu, memory="1Ti", pods="1000"))
        if devices:
            self.kube.create(self.slice(name, devices))
        return name

    def nodes(self, count, devices):
        with ThreadPoolExecutor(16) as threads:
            return list(threads.map(lambda index: self.node(f"{index:05}", devices), range(count)))

    def short_of_a_nic(self):
        """A node with 8 GPUs and 7 NICs, and the template `hard`, which asks for 8 of each."""
        kinds = enumerate(["gpu"] * 8 + ["nic"] * 7)
        self.node("n", [{"name": f"d{i}", "attributes": {"type": {"string": k}}} for i, k in kinds])

        def request(kind):
            expression = f'device.attributes["{self.driver}"].type == "{kind}"'
            ask = {"deviceClassName": self.name, "selectors": [{"cel": {"expression": expression}}]}
            return {"name": kind, "exactly": ask | {"count": 8}}

        self.template("hard", {"devices": {"requests": [request("gpu"), request("nic")]}})

    def slice(self, node, devices):
        manifest = objects.gpus(node, devices if isinstance(devices, int) else 0)
        manifest["spec"]["driver"] = self.driver
        manifest["spec"]["devices"] = manifest["spec"]["devices"] or devices
        return manifest

    def claim_spec(self):
        request = {"name": "gpu", "exactly": {"deviceClassName": self.name}}
        return {"devices": {"requests": [request]}}

    def template(self, name, spec=None):
        spec = {"spec": spec or self.claim_spec()}
        self.kube.create(objects.manifest("ResourceClaimTemplate", name, self.name, spec))

    def claim(self, name, spec=None):
        return self.kube.create(
            objects.manifest("ResourceClaim", name, self.name, spec or self.claim_spec())
        )

    def manifest(self, name, template="one", **fields):
        fields = {"schedulerName": "moorage", "nodeSelector": {"site": self.name}} | fields
        return objects.pod(name, template, namespace=self.name, **fields)

    def pod(self, name, template="one", **fields):
        return self.kube.create(self.manifest(name, template, **fields))

    def member(self, gang, index, size, **fields):
        """The manifest of one pod of a gang."""
        fields = {"schedulerName": "moorage", "nodeSelector": {"site": self.name}} | fields
        return objects.member(f"{gang}-{index}", gang, size, "one", namespace=self.name, **fields)

    def urgent(self):
        """Gives the name of a PriorityClass, once admission knows it."""
        priority = {"metadata": {"name": self.name}, "value": 1000}
        self.kube.call("POST", "/apis/scheduling.k8s.io/v1/priorityclasses", priority)
        self.kube.admitted(self.manifest("probe", priorityClassName=self.name))
        return self.name

    def nodes_of_pods(self):
        pods = self.kube.items("Pod", self.name)
        return {
            p["metadata"]["name"]: p["spec"]["nodeName"] for p in pods if "nodeName" in p["spec"]
        }

    def leaving(self):
        pods = self.kube.items("Pod", self.name)
        return [pod["metadata"]["name"] for pod in pods if "deletionTimestamp" in pod["metadata"]]

    def bound(self, name):
        return self.kube.bound(name, self.name)

    def refused(self, name, **saying):
        return self.kube.refused(name, self.name, **saying)

    def held(self):
        return objects.held(self.kube.items("ResourceClaim", self.name))

    def delete(self, name=""):
        self.kube.delete("Pod", name, self.name)


def path_of(kind, namespace, name=""):
    known = KINDS[kind]
    root = f"/apis/{known.api_version()}" if known.group else "/api/v1"
    scope = f"/namespaces/{namespace}" if known.namespaced and namespace else ""
    return f"{root}{scope}/{known.plural}" + (name and f"/{name}")


def consumers(claim):
    return [each["uid"] for each in claim["status"].get("reservedFor", ())]


def _holdings(claims):
    return {
        each["metadata"]["uid"]: (objects.held([each]), sorted(consumers(each))) for each in claims
    }
