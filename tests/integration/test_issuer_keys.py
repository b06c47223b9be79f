"""claim-api follows the keys of an issuer that rotates them, as EKS does every week."""

import json
import ssl
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import aiohttp
import anyio
import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import rsa

from moorage_claim_api.access import issuer_keys
from moorage_claim_api.access.users import Users
from tests.infra.cell import Cell
from tests.infra.control_plane import Authority

pytestmark = pytest.mark.anyio

KEYS = {name: rsa.generate_private_key(65537, 2048) for name in ("old", "new")}
DISCOVERY = "/id/1/.well-known/openid-configuration"


class Issuer(ThreadingHTTPServer):
    """An OpenID Connect issuer on loopback. `pages` has its status and body for each path."""

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        authority, self.ca_file = Authority(), folder / "issuer-ca.crt"
        self.ca_file.write_bytes(authority.pem)
        (folder / "issuer.pem").write_bytes(b"".join(authority.issue("issuer")))
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(folder / "issuer.pem")
        self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"https://127.0.0.1:{self.server_port}/id/1"
        self.pages = {DISCOVERY: (200, {"jwks_uri": f"{self.url}/keys"})}
        self.asked, self.answering = [], threading.Event()
        self.answering.set()
        self.publish("old")

    def publish(self, name):
        key = jwt.algorithms.RSAAlgorithm.to_jwk(KEYS[name].public_key(), as_dict=True)
        self.pages["/id/1/keys"] = 200, {"keys": [key | {"kid": name}]}

    def write_access(self, folder, **more):
        trusted = {"issuer": self.url, "audience": "moorage", "serviceAccount": "moorage/agent"}
        (folder / "access.yaml").write_text(json.dumps({"nodeTokens": trusted | more}))
        return folder / "access.yaml"

    def token(self, key, key_id=None):
        claims = {"iss": self.url, "aud": ["moorage"], "sub": "system:serviceaccount:moorage:agent"}
        claims |= {"exp": time.time() + 3600, "kubernetes.io": {"node": {"name": "n"}}}
        return jwt.encode(claims, KEYS[key], "RS256", {"kid": key_id or key})


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        self.server.answering.wait(60)
        status, page = self.server.pages[self.path]
        body = page if isinstance(page, bytes) else json.dumps(page).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


class Clock:
    """It stands still unless a test moves it."""

    now = 0

    def monotonic(self):
        return self.now


@pytest.fixture
def issuer(tmp_path):
    with Issuer(tmp_path) as issuer:
        threading.Thread(target=issuer.serve_forever, args=[0.01]).start()
        yield issuer
        issuer.answering.set()
        issuer.shutdown()


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(issuer_keys, "time", clock := Clock())
    monkeypatch.setattr(issuer_keys, "_FETCH_SECONDS", 60)
    return clock


@pytest.fixture
def users(issuer, clock, tmp_path, monkeypatch):
    """They trust the issuer. aiohttp read SSL_CERT_FILE on import, so that comes too late."""
    tls, session = ssl.create_default_context(cafile=issuer.ca_file), aiohttp.ClientSession
    monkeypatch.setattr(
        aiohttp, "ClientSession", lambda **_: session(connector=aiohttp.TCPConnector(ssl=tls))
    )
    return Users("admin", issuer.write_access(tmp_path))


def test_claim_api_takes_a_nodes_token_with_no_keys_in_its_file(issuer, tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(issuer.ca_file))
    with Cell(tmp_path) as cell:
        cell.data.mkdir()
        issuer.write_access(cell.data)
        cell.up("--no-agent")

        def status(node):
            bearer = f"Bearer {issuer.token('old')}"
            path = f"/api/v1/pods?fieldSelector=spec.nodeName%3D{node}"
            return cell.http("GET", path, Authorization=bearer).status

        with ThreadPoolExecutor(2) as threads:
            assert list(threads.map(status, ["n", "other"])) == [200, 403]
    assert issuer.asked == [DISCOVERY, "/id/1/keys"]


async def test_a_new_key_is_fetched_and_the_old_one_dropped(users, issuer, clock):
    assert (await users.with_token(issuer.token("old"))).node == "n"
    issuer.publish("new")
    clock.now += 11
    assert await users.with_token(issuer.token("old"))
    assert await users.with_token(issuer.token("new"))
    assert not await users.with_token(issuer.token("old"))
    assert not await users.with_token(issuer.token("old", key_id="new"))


async def test_a_withdrawn_key_is_dropped_though_no_new_one_is_used(users, issuer, clock):
    assert await users.with_token(issuer.token("old"))
    issuer.publish("new")
    clock.now += 601
    assert not await users.with_token(issuer.token("old"))


async def test_unknown_keys_neither_flood_the_issuer_nor_hold_up_known_ones(users, issuer, clock):
    assert await users.with_token(issuer.token("old"))
    clock.now += 11
    issuer.answering.clear()
    async with anyio.create_task_group() as tasks:
        for index in range(20):
            tasks.start_soon(users.with_token, issuer.token("new", key_id=str(index)))
        await anyio.wait_all_tasks_blocked()
        with anyio.fail_after(30):
            assert await users.with_token(issuer.token("old"))
        issuer.answering.set()
    assert not await users.with_token(issuer.token("new"))
    assert issuer.asked.count(DISCOVERY) == 2


@pytest.mark.parametrize(
    ("path", "page", "why"),
    [
        (DISCOVERY, (429, {}), "status 429"),
        (DISCOVERY, (200, b"<html>"), "malformed"),
        (DISCOVERY, (200, {"jwks_uri": 7}), "jwks_uri"),
        (DISCOVERY, (200, {"jwks_uri": "http://127.0.0.1:1/keys"}), "only over HTTPS"),
        ("/id/1/keys", (200, {"keys": []}), "any keys"),
        ("/id/1/keys", (200, b" " * 2**21), "is over"),
    ],
    ids=["throttled", "no JSON", "no address", "plain HTTP", "no keys", "too large"],
)
async def test_the_keys_stay_while_the_issuer_fails(users, issuer, clock, caplog, path, page, why):
    assert await users.with_token(issuer.token("old"))
    issuer.pages[path] = page
    clock.now += 601
    assert await users.with_token(issuer.token("old"))
    assert why in caplog.text


async def test_an_issuer_with_an_unknown_authority_is_not_believed(issuer, tmp_path, caplog):
    assert not await Users("admin", issuer.write_access(tmp_path)).with_token(issuer.token("old"))
    assert "certificate verify failed" in caplog.text


async def test_with_keys_in_the_file_the_issuer_is_never_asked(users, issuer, tmp_path):
    users = Users("admin", issuer.write_access(tmp_path, jwks=issuer.pages["/id/1/keys"][1]))
    assert await users.with_token(issuer.token("old"))
    assert not await users.with_token(issuer.token("new"))
    assert issuer.asked == []


def test_an_issuer_that_cannot_be_asked_needs_keys_in_the_file(issuer, tmp_path):
    with pytest.raises(ValueError, match=r"nodeTokens\.jwks: it is needed"):
        Users("admin", issuer.write_access(tmp_path, issuer="kubernetes/serviceaccount"))
