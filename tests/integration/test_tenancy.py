"""Queues through kubectl, and the users that `moorage add-user` lets in."""

import json
import os
import subprocess

import pytest
import yaml

from moorage_schemas.kinds import KINDS
from tests.infra.cell import Cell
from tests.infra.processes import until
from tests.support import objects
from tests.support.ledgers import moorage
from tests.support.queues import GPUS, definition, queue

QUEUES = "/apis/moorage.dev/v1alpha1/queues"
REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
ROLES = ("admin", "tenant", "viewer", "driver", "node")


@pytest.fixture(scope="module")
def cell(tmp_path_factory):
    """Of 4 GPUs, queue `mine` has 3 and wants 4, and queue `secret` has the last."""
    with Cell(tmp_path_factory.mktemp("tenancy")) as cell:
        fleet = [objects.device_class(), objects.gpus("n", 4), queue("secret", 1)]
        for team, pods in ("secret", 1), ("mine", 4):
            fleet.append(objects.template(namespace=team))
            fleet += (objects.pod(f"p-{n}", "one-gpu", namespace=team) for n in range(pods))
        (file := cell.folder / "fleet.json").write_text(json.dumps(objects.as_list(*fleet)))
        cell.up("--no-agent", "-f", file)
        cell.kubectl("apply", "-f", "-", stdin=queue("mine", 2, namespaces=["mine", "secret-too"]))
        for role in ROLES:
            namespaces = ["-n", "mine"] if role == "tenant" else []
            moorage("add-user", f"a-{role}", "--data", cell.data, "--role", role, *namespaces)
        until(lambda: cell.get(f"{QUEUES}/mine")["status"].get("waitingPods"), "a status")
        yield cell


def kubeconfig(cell, role):
    return cell.data / "users" / f"a-{role}.kubeconfig"


def kubectl_as(cell, role, *words):
    return cell.kubectl("--kubeconfig", kubeconfig(cell, role), *words, check=False)


def bearer(cell, role):
    token = yaml.safe_load(kubeconfig(cell, role).read_text())["users"][0]["user"]["token"]
    return {"Authorization": f"Bearer {token}"}


def test_kubectl_shows_where_each_queue_stands(cell):
    header, mine, _ = (line.split()[:-1] for line in cell.kubectl("get", "queues").splitlines())
    assert " ".join(header) == "NAME PARENT WEIGHT RESOURCES GUARANTEE SHARE USED BORROWED WAITING"
    assert " ".join(mine) == "mine <none> 1 gpu 2 3 3 1 1"
    assert "Waiting Pods:" in cell.kubectl("describe", "queue", "mine")
    assert "minRunSeconds" in cell.kubectl("explain", "queue.spec")
    assert cell.kubectl("api-resources", "--api-group=moorage.dev", "-oname") == (
        "queues.moorage.dev\n"
    )


def test_kubectl_changes_a_queue(cell):
    cell.kubectl("apply", "-f", "-", stdin=queue("spare", 1, 8, weight=2))
    cell.kubectl("apply", "-f", "-", stdin=queue("spare", {"cpu": 2}, weight=2))
    editor = os.environ | {"KUBE_EDITOR": "perl -pi -e 's/weight: 2/weight: 5/'"}
    subprocess.run(cell.kubectl_command("edit", "queue", "spare"), env=editor, check=True)
    cell.kubectl("patch", "queue", "spare", "--type=merge", "-p", '{"spec": {"maxPriority": 7}}')
    expected = queue("spare", {"cpu": "2"}, weight=5, maxPriority=7)["spec"]
    assert cell.get(f"{QUEUES}/spare")["spec"] == expected
    for bad, says in (queue("spare", 4, 2), "below the guarantee"), (queue("x", wait=1), "wait"):
        assert says in cell.kubectl("apply", "-f", "-", stdin=bad, check=False).stderr
    cell.kubectl("delete", "queue", "spare")
    assert "admin  set weight to 5\n" in cell.moorage("history", "queue/spare").stdout


def test_definitions_may_share_the_group_of_queues(cell):
    widget = objects.manifest("Widget", "w") | {"apiVersion": "moorage.dev/v1alpha1"}
    own = objects.as_list(definition("Widget"), definition("Queue"))
    cell.kubectl("create", "-f", "-", stdin=own)
    cell.kubectl("create", "-f", "-", stdin=widget)
    listed = cell.kubectl("get", "widgets,queues", "-oname").split()
    assert [name.partition("/")[2] for name in listed] == ["w", "mine", "secret"]
    cell.kubectl("delete", "-f", "-", stdin=own)
    assert len(cell.items(QUEUES)) == 2


def test_a_tenant_reads_its_own_queues_and_nothing_of_other_teams(cell):
    def read(path, **headers):
        with cell.open("GET", path, **bearer(cell, "tenant"), **headers) as response:
            return response.read().decode()

    pages = [
        read(QUEUES),
        read(f"{QUEUES}/mine/status"),
        read(QUEUES, Accept="application/json;as=Table;v=v1;g=meta.k8s.io"),
        read(f"{QUEUES}?watch=1&resourceVersion=1&timeoutSeconds=1"),
        read("/moorage/v1/history"),
        read("/moorage/v1/usage?by=queue"),
        moorage("status", "--kubeconfig", kubeconfig(cell, "tenant")),
        moorage("explain", "queue/mine", "--kubeconfig", kubeconfig(cell, "tenant"), status=1),
    ]
    for page in pages:
        assert "mine" in page
        assert "secret" not in page
    assert "NotFound" in kubectl_as(cell, "tenant", "get", "queue", "secret").stderr
    assert "Forbidden" in kubectl_as(cell, "tenant", "delete", "queue", "mine").stderr


def test_status_shows_queues(cell):
    assert "mine - gpu 2 3 3 1 1 unlimited" in " ".join(cell.moorage("status").stdout.split())
    (entry,) = json.loads(cell.moorage("status", "-n", "mine", "-o", "json").stdout)["queues"]
    amounts = {"guarantee": "2", "share": "3", "used": "3", "borrowed": "1", "waiting": "1"}
    assert entry["resources"] == [{"resource": GPUS, "limit": None} | amounts]
    assert (entry["name"], entry["runningPods"], entry["waitingPods"]) == ("mine", 3, 1)


def test_a_new_user_is_known_at_once(cell):
    cell.get("/api/v1/namespaces")  # so that the file has just been read
    moorage("add-user", "a-newcomer", "--data", cell.data, "-n", "mine", "-n", "more")
    assert cell.http("GET", QUEUES, **bearer(cell, "newcomer")).status == 200
    assert "p-3" in kubectl_as(cell, "newcomer", "get", "pods").stdout
    said = kubectl_as(cell, "newcomer", "auth", "whoami").stdout
    assert all(word in said for word in ("a-newcomer", "moorage:tenant", "[mine more]"))


@pytest.mark.parametrize(
    ("role", "question", "answer"),
    [
        ("tenant", "create pods", "yes"),
        ("tenant", "create pods -n secret", "no"),
        ("tenant", "list pods -A", "no"),
        ("tenant", "update pods --subresource=status", "no"),
        ("tenant", "get namespace/mine", "yes"),
        ("tenant", "get /moorage/v1/usage", "yes"),
        ("node", "get /moorage/v1/usage", "no"),
        ("viewer", "get *", "yes"),
        ("viewer", "* *", "no"),
        ("admin", "* *", "yes"),
        ("admin", "create deployments", "no"),
    ],
)
def test_can_i(cell, role, question, answer):
    done = kubectl_as(cell, role, "auth", "can-i", *question.split())
    assert (done.stdout.split()[0], done.returncode) == (answer, answer == "no")


def test_can_i_lists_rules(cell):
    rules = " ".join(kubectl_as(cell, "tenant", "auth", "can-i", "--list").stdout.split())
    assert "queues.moorage.dev [] [] [get list watch]" in rules
    assert "namespaces [] [mine] [get list watch]" in rules
    elsewhere = kubectl_as(cell, "tenant", "auth", "can-i", "--list", "-n", "secret").stdout
    assert "pods" not in elsewhere.split()


@pytest.mark.parametrize("role", ROLES)
def test_a_review_says_no_just_where_the_request_is_forbidden(cell, role):
    """No request changes anything: bodies are empty, and no object has that name."""
    requests = {"list": "GET", "create": "POST", "get": "GET", "update": "PUT", "delete": "DELETE"}
    user = bearer(cell, role)
    for name in ("Pod", "Node", "Namespace", "Queue", "ResourceQuota", "ResourceSlice", "Event"):
        kind = KINDS[name]
        for namespace in ("mine", "secret") if kind.namespaced else ("",):
            root = f"/{'apis' if kind.group else 'api'}/{kind.api_version()}"
            root += f"/namespaces/{namespace}" if namespace else ""
            for verb, method in requests.items():
                one = "" if verb in ("list", "create") else "absent"
                asked = {"verb": verb, "group": kind.group, "resource": kind.plural}
                spec = {"resourceAttributes": asked | {"namespace": namespace, "name": one}}
                review = cell.http("POST", REVIEWS, {"spec": spec}, **user).body
                real = cell.http(method, f"{root}/{kind.plural}/{one}", **user)
                assert review["status"]["allowed"] == (real.status != 403), spec


@pytest.mark.parametrize("body", [[], {}, {"spec": 1}, {"spec": {"resourceAttributes": []}}])
def test_a_bad_review_is_refused(cell, body):
    assert cell.http("POST", REVIEWS, body).status == 400
