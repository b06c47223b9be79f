"""Each role, and above all what it may not do."""

import json
import socket
import ssl
import time
from contextlib import ExitStack

import jwt
import pytest
import yaml
from cryptography.hazmat.primitives.asymmetric import ec

from tests.infra.cell import Cell
from tests.infra.control_plane import Authority
from tests.infra.processes import until
from tests.support import objects

R = "/apis/resource.k8s.io/v1"
S = "/apis/scheduling.k8s.io"
A, B = "/api/v1/namespaces/team-a", "/api/v1/namespaces/team-b"
ROLES = {
    "tenant": {"namespaces": ["team-a"]},
    "viewer": {},
    "driver": {},
    "node": {"name": "node-1"},
}
KEY = ec.generate_private_key(ec.SECP256R1())


def token_of(role):
    return f"the-token-of-the-{role}"


def write_access(cell, roles=ROLES):
    users = [
        {"name": f"a-{role}", "role": role, "token": token_of(role), **more}
        for role, more in roles.items()
    ]
    key = jwt.algorithms.ECAlgorithm.to_jwk(KEY.public_key(), as_dict=True) | {"kid": "one"}
    trusted = {
        "issuer": "cluster",
        "audience": "moorage",
        "serviceAccount": "moorage/agent",
        "jwks": {"keys": [key]},
    }
    (cell.data / "access.new").write_text(yaml.safe_dump({"users": users, "nodeTokens": trusted}))
    (cell.data / "access.new").replace(cell.data / "access.yaml")


@pytest.fixture(scope="module")
def cell(tmp_path_factory):
    """team-b has the only GPU of node-1, and team-a waits for it."""
    with Cell(tmp_path_factory.mktemp("access")) as cell:
        cell.data.mkdir()
        write_access(cell)
        cell.authority = Authority()
        (cell.data / "client-ca.crt").write_bytes(cell.authority.pem)
        cell.process = cell.up("--no-agent")
        manifests = [
            objects.device_class(),
            objects.node("node-1"),
            objects.node("node-2"),
            objects.gpus("node-1", 1),
        ]
        for team, pod in (("team-b", "secret-job"), ("team-a", "mine")):
            manifests += objects.manifest("Namespace", team), objects.claim("c", namespace=team)
            manifests.append(objects.pod(pod, claims="c", namespace=team))
        manifests.append(objects.pod("elsewhere", namespace="team-b", nodeName="node-2"))
        cell.kubectl("create", "-f", "-", stdin=objects.as_list(*manifests))
        cell.wait_until_waiting("mine", "team-a")
        yield cell


def call(cell, role, method, path, body=None):
    patch = {"Content_Type": "application/merge-patch+json"} if method == "PATCH" else {}
    return cell.http(method, path, body, Authorization=f"Bearer {token_of(role)}", **patch)


@pytest.mark.parametrize(
    ("role", "method", "path", "status"),
    [
        ("tenant", "GET", f"{A}/pods", 200),
        ("tenant", "PATCH", f"{A}/pods/mine", 200),
        ("tenant", "GET", f"{R}/deviceclasses", 200),
        ("tenant", "GET", f"{A}/resourcequotas", 200),
        ("tenant", "DELETE", f"{A}/resourcequotas", 403),
        ("tenant", "PATCH", f"{A}/resourcequotas/team", 403),
        ("tenant", "GET", f"{S}/v1/priorityclasses", 200),
        ("tenant", "POST", f"{S}/v1/priorityclasses", 403),
        ("tenant", "DELETE", f"{S}/v1beta1/namespaces/team-a/podgroups", 200),
        ("tenant", "DELETE", f"{S}/v1beta1/namespaces/team-b/podgroups", 403),
        ("tenant", "GET", A, 200),
        ("tenant", "GET", B, 403),
        ("tenant", "PATCH", A, 403),
        ("tenant", "GET", "/api/v1/pods", 403),
        ("tenant", "GET", "/api/v1/namespaces", 403),
        ("tenant", "GET", f"{B}/pods?watch=1", 403),
        ("tenant", "GET", f"{B}/pods/secret-job", 403),
        ("tenant", "POST", f"{B}/pods/secret-job/eviction", 403),
        ("tenant", "PATCH", f"{A}/pods/mine/status", 403),
        ("tenant", "PATCH", f"{R}/namespaces/team-a/resourceclaims/c/status", 403),
        ("tenant", "PATCH", "/api/v1/nodes/node-1", 403),
        ("tenant", "POST", f"{R}/resourceslices", 403),
        ("tenant", "GET", "/apis/topology.node.k8s.io/v1alpha2/noderesourcetopologies", 403),
        ("tenant", "GET", "/moorage/v1/namespaces/team-b/pods/secret-job/explanation", 403),
        ("tenant", "POST", "/moorage/v1/namespaces/team-b/pods/secret-job/lease", 403),
        ("tenant", "GET", "/moorage/v1/history?kind=Pod&namespace=team-b&name=secret-job", 403),
        ("tenant", "GET", "/moorage/v1/history?kind=Node&namespace=team-a&name=node-1", 403),
        ("tenant", "GET", "/moorage/v1/history?kind=Device&namespace=team-a&name=gpu-0", 403),
        ("viewer", "GET", "/api/v1/pods", 200),
        ("viewer", "GET", "/moorage/v1/history?kind=Device&name=gpu-0", 200),
        ("viewer", "PATCH", f"{A}/pods/mine", 403),
        ("viewer", "DELETE", f"{A}/pods", 403),
        ("viewer", "POST", "/moorage/v1/namespaces/team-a/pods/mine/lease", 403),
        ("driver", "PATCH", f"{R}/resourceslices/node-1-gpus", 200),
        ("driver", "PATCH", f"{R}/namespaces/team-b/resourceclaims/c/status", 200),
        ("driver", "DELETE", f"{R}/namespaces/team-b/resourceclaims/c", 403),
        ("driver", "POST", f"{A}/pods", 403),
        ("driver", "PATCH", f"{R}/deviceclasses/gpu", 403),
        ("node", "GET", "/api/v1/pods?fieldSelector=spec.nodeName%3Dnode-1", 200),
        ("node", "GET", f"{B}/pods/secret-job", 200),
        ("node", "GET", f"{R}/namespaces/team-b/resourceclaims/c", 200),
        ("node", "GET", "/api/v1/nodes/node-1", 200),
        ("node", "GET", "/api/v1/nodes/node-2", 403),
        ("node", "GET", "/api/v1/pods?fieldSelector=spec.nodeName%3Dnode-2", 403),
        ("node", "GET", "/api/v1/pods?fieldSelector=spec.nodeName!%3Dnode-1", 403),
        ("node", "GET", f"{B}/pods/elsewhere?watch=1", 403),
        ("node", "GET", f"{B}/pods/elsewhere", 404),
        ("node", "GET", f"{R}/namespaces/team-a/resourceclaims/c", 404),
        ("node", "GET", f"{R}/resourceclaims", 403),
        ("node", "GET", f"{B}/configmaps", 403),
        ("node", "PATCH", "/api/v1/nodes/node-1", 403),
        ("node", "GET", "/moorage/v1/history?kind=Node&name=node-1", 403),
        ("stranger", "GET", "/api", 401),
    ],
)
def test_rights(cell, role, method, path, status):
    assert call(cell, role, method, path, None if method == "GET" else {}).status == status


@pytest.mark.parametrize(
    "path",
    [
        f"{A}/pods/mine",
        f"{A}/pods",
        f"{A}/events",
        "/moorage/v1/namespaces/team-a/pods/mine/explanation",
        "/moorage/v1/history?kind=Pod&namespace=team-a&name=mine",
    ],
)
def test_a_tenant_is_not_told_which_pod_of_another_team_holds_a_device(cell, path):
    assert "team-b/secret-job" in json.dumps(cell.get(path))
    for accept in ("application/json", "application/json;as=Table"):
        told = json.dumps(
            cell.http("GET", path, Authorization=f"Bearer {token_of('tenant')}", Accept=accept).body
        )
        assert "Held by another team (gpu-0)" in told
        assert "secret-job" not in told


def test_what_a_tenant_wrote_is_not_masked(cell):
    note = {"note": "Held by pod team-b/trainer"}
    for change in ({"annotations": note}, {"labels": {"again": "yes"}}):
        pod = call(cell, "tenant", "PATCH", f"{A}/pods/mine", {"metadata": change}).body
        assert pod["metadata"]["annotations"] == note
        assert "secret-job" not in json.dumps(pod)
    call(cell, "tenant", "PATCH", f"{A}/pods/mine", {"metadata": {"annotations": None}})


def test_a_tenant_is_not_told_of_another_teams_namespace_as_a_cause(cell):
    pool = {"tolerations": [{"key": "spare", "operator": "Exists"}]}  # or `mine` would take it
    node = objects.node("node-3", spec={"taints": [{"key": "spare", "effect": "NoSchedule"}]})
    spare = objects.gpus("node-3", 1)
    theirs = [objects.manifest("Namespace", "team-c"), objects.claim("d", namespace="team-c")]
    theirs.append(objects.pod("first", claims="d", namespace="team-c", **pool))
    cell.kubectl("create", "-f", "-", stdin=objects.as_list(node, spare, *theirs))
    cell.wait_until_placed("first", "team-c")
    ours = objects.claim("d", namespace="team-a")
    cell.kubectl(
        "create",
        "-f",
        "-",
        stdin=objects.as_list(ours, objects.pod("next", claims="d", namespace="team-a", **pool)),
    )
    cell.wait_until_waiting("next", "team-a")
    cell.http("DELETE", "/api/v1/namespaces/team-c")
    cell.wait_until_placed("next", "team-a")
    for route in ("history", "console/history"):
        path = f"/moorage/v1/{route}?kind=Pod&namespace=team-a&name=next"
        assert cell.get(path)["steps"][-1]["cause"]["name"] == "team-c"
        told = call(cell, "tenant", "GET", path).body
        assert told["steps"][-1]["event"] == "pod-placed"
        assert "team-c" not in json.dumps(told)


def test_a_tenant_is_not_told_who_preempts_it_nor_for_whom_a_node_is_held(cell):
    taints = [{"key": "small", "effect": "NoSchedule"}]
    node = objects.node("node-4", {"size": "small"}, {"taints": taints}, cpu="1")
    there = {
        "nodeSelector": {"size": "small"},
        "tolerations": [{"key": "small", "operator": "Exists"}],
        "requests": {"cpu": "1"},
    }
    victim = objects.pod("victim", namespace="team-a", **there)
    victim["metadata"]["finalizers"] = ["example.com/slow"]
    cell.kubectl("create", "-f", "-", stdin=objects.as_list(node, victim))
    cell.wait_until_placed("victim", "team-a")
    cell.http("POST", f"{B}/pods", objects.pod("secret", namespace="team-b", priority=9, **there))
    cell.wait_until_waiting("secret", "team-b")
    group = objects.pod_group("late", 1, "team-a")
    late = objects.pod(
        "late", None, (), "team-a", schedulingGroup={"podGroupName": "late"}, **there
    )
    cell.kubectl("create", "-f", "-", stdin=objects.as_list(group, late))
    cell.wait_until_waiting("late", "team-a")

    for path, words in [
        (f"{A}/pods/victim", "room for"),
        (f"{A}/events", "room for"),
        ("/moorage/v1/history?kind=Pod&namespace=team-a&name=victim", "room for"),
        (f"{A}/pods/late", "held for"),
        (f"{S}/v1alpha2/namespaces/team-a/podgroups/late", "held for"),
    ]:
        assert f"{words} pod team-b/secret" in json.dumps(cell.get(path))
        told = json.dumps(call(cell, "tenant", "GET", path).body)
        assert f"{words} another team" in told
        assert "team-b" not in told


@pytest.mark.parametrize("ending", ["\r", "\x00", "x" * 9000], ids=["CR", "NUL", "long"])
def test_a_token_in_a_malformed_header_is_not_logged(cell, ending):
    head = f"GET /api HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {token_of('viewer')}{ending}"
    context = ssl.create_default_context(cafile=cell.data / "ca.crt")
    plain = socket.create_connection(("127.0.0.1", cell.port), 30)
    with context.wrap_socket(plain, server_hostname="127.0.0.1") as connection:
        connection.sendall(f"{head}\r\n\r\n".encode())
        assert b" 400 " in connection.recv(100)
    assert b"the-token-of" not in cell.process.log.read_bytes()


def test_a_tenant_cannot_write_status_through_the_object(cell):
    path = f"{R}/namespaces/team-a/resourceclaims"
    result = {"request": "gpu", "driver": objects.DRIVER, "pool": "node-1", "device": "gpu-0"}
    status = {"status": {"allocation": {"devices": {"results": [result]}}}}
    made = call(cell, "tenant", "POST", path, objects.claim("e", namespace="team-a") | status)
    patched = call(cell, "tenant", "PATCH", f"{path}/e", status)
    assert (made.status, patched.status) == (201, 200)
    assert not cell.get(f"{path}/e").get("status")


def test_a_tenant_cannot_give_itself_admin_access_and_its_writes_bear_its_name(cell):
    claim = objects.claim("watcher", namespace="team-a")
    path = f"{R}/namespaces/team-a/resourceclaims"
    claim["spec"]["devices"]["requests"][0]["exactly"]["adminAccess"] = True
    assert call(cell, "tenant", "POST", path, claim).status == 422
    assert (
        call(cell, "tenant", "POST", path, objects.claim("own", namespace="team-a")).status == 201
    )
    history = cell.get("/moorage/v1/history?kind=ResourceClaim&namespace=team-a&name=own")
    assert history["steps"][0]["sender"] == "a-tenant"


@pytest.mark.parametrize(
    ("name", "groups", "what", "is_allowed"),
    [
        ("a-viewer", (), "nodes", True),
        ("system:node:node-2", ("system:nodes",), "node/node-2", True),
        ("system:node:node-2", ("system:nodes",), "nodes", False),
        ("system:node:node-2", (), "node/node-2", False),
        ("admin", ("system:masters",), "nodes", False),
    ],
)
def test_client_certificates(cell, tmp_path, name, groups, what, is_allowed):
    certificate, key = cell.authority.issue(name, *groups)
    (tmp_path / "crt").write_bytes(certificate)
    (tmp_path / "key").write_bytes(key)
    flags = (
        "--user=nobody",
        f"--client-certificate={tmp_path / 'crt'}",
        f"--client-key={tmp_path / 'key'}",
    )
    config = yaml.safe_load(cell.kubeconfig.read_text())
    config["users"].append({"name": "nobody", "user": {}})
    (tmp_path / "config").write_text(yaml.safe_dump(config))
    done = cell.kubectl("get", what, f"--kubeconfig={tmp_path / 'config'}", *flags, check=False)
    assert (done.returncode == 0) == is_allowed, done.stderr


@pytest.mark.parametrize(
    ("change", "status"),
    [
        ({}, 200),
        ({"kubernetes.io": {"node": {"name": "node-2"}}}, 403),
        ({"kubernetes.io": {}}, 401),
        ({"aud": ["cluster"]}, 401),
        ({"iss": "another"}, 401),
        ({"sub": "system:serviceaccount:team-a:default"}, 401),
        ({"exp": 1}, 401),
        ({"key": ec.generate_private_key(ec.SECP256R1())}, 401),
    ],
)
def test_node_bound_service_account_tokens(cell, change, status):
    claims = {"iss": "cluster", "aud": ["moorage"], "sub": "system:serviceaccount:moorage:agent"}
    claims |= {"exp": time.time() + 600, "kubernetes.io": {"node": {"name": "node-1"}}} | change
    token = jwt.encode(claims, claims.pop("key", KEY), "ES256", {"kid": "one"})
    assert (
        cell.http("GET", "/api/v1/nodes/node-1", Authorization=f"Bearer {token}").status == status
    )


def test_a_caller_whose_seats_are_all_taken_gets_429_and_others_are_served(cell):
    head = (
        f"POST {A}/configmaps HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {token_of('tenant')}\r\n"
    )
    context = ssl.create_default_context(cafile=cell.data / "ca.crt")
    with ExitStack() as stack:
        for _ in range(40):  # each holds a seat, or a place in a queue, and never sends its body
            plain = socket.create_connection(("127.0.0.1", cell.port))
            stack.enter_context(context.wrap_socket(plain, server_hostname="127.0.0.1")).sendall(
                f"{head}Content-Length: 9\r\n\r\n".encode()
            )
        refused = until(
            lambda: (a := call(cell, "tenant", "GET", f"{A}/pods?timeout=1s")).status != 200 and a,
            "a 429",
        )
        assert (refused.status, refused.headers["Retry-After"]) == (429, "1")
        assert call(cell, "node", "GET", "/api/v1/nodes/node-1").status == 200
    until(lambda: call(cell, "tenant", "GET", f"{A}/pods").status == 200, "the seats to be free")


def test_the_file_is_read_again_and_a_broken_one_changes_nothing_and_logs_no_token(cell):
    (cell.data / "access.yaml").write_text(f"users: [{{token: {token_of('viewer')}\n")
    until(
        lambda: (
            call(cell, "viewer", "GET", "/api").status == 200
            and "stay as they were" in cell.process.output()
        ),
        "the complaint",
    )
    write_access(cell, {"tenant": ROLES["tenant"]})
    until(lambda: call(cell, "viewer", "GET", "/api").status == 401, "the viewer to be gone")
    write_access(cell)
    until(lambda: call(cell, "viewer", "GET", "/api").status == 200, "the viewer to be back")
    stored = cell.process.log.read_bytes() + b"".join(
        each.read_bytes() for each in cell.data.glob("moorage.db*")
    )
    assert b"the-token-of" not in stored
    assert (cell.data / "token").read_bytes() not in stored
