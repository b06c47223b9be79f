"""The client against a real kube-apiserver."""

import base64
import json
import os
import sys
import traceback
import uuid
from contextlib import aclosing

import anyio
import anyio.to_thread
import pytest
import yaml

from moorage_client import (
    AlreadyExists,
    Changed,
    Client,
    Conflict,
    Deleted,
    Forbidden,
    Gone,
    Interrupted,
    Invalid,
    Listed,
    NotFound,
    Resource,
    Resumed,
    Unauthorized,
    Unreachable,
)
from tests.infra.control_plane import ControlPlane, etcd_bin

pytestmark = pytest.mark.anyio

CONFIG_MAPS = Resource("v1", "configmaps")
NAMESPACES = Resource("v1", "namespaces")
PODS = Resource("v1", "pods")
ACCOUNTS = Resource("v1", "serviceaccounts")
LEASES = Resource("coordination.k8s.io/v1", "leases")
REVIEWS = Resource("authentication.k8s.io/v1", "selfsubjectreviews")


@pytest.fixture(scope="module")
def cluster():
    # With no cache, a watch of leases survives a restart, and expires when etcd is compacted.
    flags = ["--watch-cache-sizes=leases.coordination.k8s.io#0"]
    with ControlPlane(apiserver_flags=flags) as cluster:
        yield cluster


@pytest.fixture
async def client(cluster):
    async with Client(cluster.kubeconfig) as client:
        yield client


@pytest.fixture
async def space(client):
    created = await client.create(NAMESPACES, {"metadata": {"generateName": "test-"}})
    return created["metadata"]["name"]


def named(space, name, **fields):
    return {"metadata": {"namespace": space, "name": name}, **fields}


def pod(space, name):
    containers = [{"name": "a", "image": "a"}, {"name": "b", "image": "b"}]
    return named(space, name, spec={"containers": containers})


def config(cluster, user, **settings):
    settings = {"server": cluster.server, "certificate-authority": str(cluster.ca_file)} | settings
    return {
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        "clusters": [{"name": "c", "cluster": settings}],
        "users": [{"name": "u", "user": user}],
    }


async def whoami(client):
    return (await client.create(REVIEWS, {}))["status"]["userInfo"]["username"]


async def user_of(kubeconfig):
    async with Client(kubeconfig) as client:
        return await whoami(client)


async def new_token(client, space, name):
    await client.create(ACCOUNTS, named(space, name))
    issued = await client.create(ACCOUNTS, named(space, name, spec={}), subresource="token")
    return issued["status"]["token"]


async def until_listed(events):
    seen = [await anext(events)]
    while not isinstance(seen[-1], Listed):
        seen.append(await anext(events))
    return seen


async def test_an_object_from_creation_to_deletion(client, space):
    created = await client.create(CONFIG_MAPS, named(space, "a", data={"k": "1"}))
    with pytest.raises(AlreadyExists):
        await client.create(CONFIG_MAPS, named(space, "a"))
    await client.update(CONFIG_MAPS, created | {"data": {"k": "2"}})
    with pytest.raises(Conflict, match="has been modified"):
        await client.update(CONFIG_MAPS, created)
    assert (await client.get(CONFIG_MAPS, "a", namespace=space))["data"] == {"k": "2"}

    stale = created["metadata"]["resourceVersion"]
    for precondition in ({"uid": str(uuid.uuid4())}, {"resource_version": stale}):
        with pytest.raises(Conflict):
            await client.delete(CONFIG_MAPS, "a", namespace=space, **precondition)
    await client.delete(CONFIG_MAPS, "a", namespace=space, uid=created["metadata"]["uid"])
    with pytest.raises(NotFound) as raised:
        await client.get(CONFIG_MAPS, "a", namespace=space)
    assert (raised.value.code, str(raised.value)) == (404, 'configmaps "a" not found')
    with pytest.raises(Invalid, match=r"metadata\.name"):
        await client.create(CONFIG_MAPS, named(space, "NOT OK"))


async def test_a_dry_run_changes_nothing(client, space):
    created = await client.create(CONFIG_MAPS, named(space, "a"))
    await client.create(CONFIG_MAPS, named(space, "b"), dry_run=True)
    await client.update(CONFIG_MAPS, created | {"data": {"k": "1"}}, dry_run=True)
    await client.patch(CONFIG_MAPS, "a", {"data": {"k": "1"}}, namespace=space, dry_run=True)
    await client.delete(CONFIG_MAPS, "a", namespace=space, dry_run=True)
    assert await client.list(CONFIG_MAPS, namespace=space) == [created]


async def test_each_kind_of_patch(client, space):
    await client.create(PODS, pod(space, "p"))

    async def images(patch, kind):
        patched = await client.patch(PODS, "p", patch, namespace=space, kind=kind)
        return [container["image"] for container in patched["spec"]["containers"]]

    one = {"spec": {"containers": [{"name": "b", "image": "c"}]}}
    assert await images(one, "strategic") == ["a", "c"]
    replace = [{"op": "replace", "path": "/spec/containers/0/image", "value": "d"}]
    assert await images(replace, "json") == ["d", "c"]
    with pytest.raises(Invalid, match="may not add or remove containers"):
        await images(one, "merge")


async def test_subresources_and_grace_periods(client, space):
    for name in ("evicted", "deleted"):
        await client.create(PODS, pod(space, name))
        await client.create(PODS, named(space, name, target={"name": "n"}), subresource="binding")
    status = {"status": {"phase": "Running"}}
    await client.patch(PODS, "evicted", status, namespace=space, subresource="status")
    eviction = named(space, "evicted", apiVersion="policy/v1", kind="Eviction")
    await client.create(PODS, eviction, subresource="eviction")
    await client.delete(PODS, "deleted", namespace=space, grace_period=0)
    [left] = await client.list(PODS, namespace=space, field_selector="spec.nodeName=n")
    assert (left["metadata"]["name"], left["status"]["phase"]) == ("evicted", "Running")
    assert "deletionTimestamp" in left["metadata"]


async def test_names_stay_names(client, space):
    await client.create(CONFIG_MAPS, named(space, "a"))
    for name in ("", ".", "..", "a/status"):
        with pytest.raises(ValueError, match="cannot be a name"):
            await client.delete(CONFIG_MAPS, name, namespace=space)
    for name in ("a?x=1", "a#b"):
        with pytest.raises(NotFound):
            await client.get(CONFIG_MAPS, name, namespace=space)


async def test_lists_in_pages(client, space):
    for number in range(7):
        body = named(space, f"m{number}")
        body["metadata"]["labels"] = {"odd": str(number % 2)}
        await client.create(CONFIG_MAPS, body)
    found = await client.list(
        CONFIG_MAPS, namespace=space, label_selector="odd in (0)", page_size=3
    )
    assert [item["metadata"]["name"] for item in found] == ["m0", "m2", "m4", "m6"]
    assert {(item["apiVersion"], item["kind"]) for item in found} == {("v1", "ConfigMap")}


async def test_discovery_and_other_routes(client):
    assert await client.serves(Resource("resource.k8s.io/v1", "resourceclaims"))
    assert not await client.serves(Resource("resource.k8s.io/v1", "podschedulings"))
    assert not await client.serves(Resource("resource.k8s.io/v1alpha3", "devicetaintrules"))
    assert await client.request("GET", "/livez") == "ok"
    assert (await client.request("GET", "/version"))["major"] == "1"


async def test_a_watch_lists_then_follows_even_the_largest_objects(client, space):
    first = await client.create(CONFIG_MAPS, named(space, "a"))
    async with aclosing(client.watch(CONFIG_MAPS, namespace=space)) as events:
        changed, listed = await until_listed(events)
        assert changed == Changed(first)
        assert listed.present == {(space, "a"): first["metadata"]["uid"]}
        # The server escapes each of these to six bytes.
        large = await client.create(CONFIG_MAPS, named(space, "b", data={"k": "<" * 1_000_000}))
        await client.delete(CONFIG_MAPS, "a", namespace=space)
        assert await anext(events) == Changed(large)
        assert isinstance(await anext(events), Deleted)


async def test_a_watch_resumes_after_the_server_restarts(cluster, client, space):
    async with aclosing(client.watch(LEASES, namespace=space)) as events:
        await until_listed(events)
        before = await client.create(LEASES, named(space, "before"))
        assert await anext(events) == Changed(before)
        cluster.apiserver.kill()
        try:
            assert isinstance((await anext(events)).error, Unreachable)
            with pytest.raises(Unreachable, match="cannot reach"):
                await client.get(LEASES, "before", namespace=space)
        finally:
            await anyio.to_thread.run_sync(cluster.apiserver.start)
        after = await client.create(LEASES, named(space, "after"))
        assert [await anext(events), await anext(events)] == [Resumed(), Changed(after)]


async def test_a_watch_that_is_too_old_lists_again(cluster, client, space):
    await client.create(LEASES, named(space, "vanishes"))
    async with aclosing(client.watch(LEASES, namespace=space)) as events:
        await until_listed(events)
        await client.delete(LEASES, "vanishes", namespace=space)
        new = await client.create(LEASES, named(space, "new"))
        compact = ["--endpoints", cluster.etcd_url, "compact", new["metadata"]["resourceVersion"]]
        await anyio.run_process([etcd_bin() / "etcdctl", *compact])
        interrupted, changed, listed = await until_listed(events)
    assert isinstance(interrupted, Interrupted)
    assert isinstance(interrupted.error, Gone)
    assert changed == Changed(new)
    assert list(listed.present) == [(space, "new")]


async def test_a_watch_that_can_never_work_raises(cluster, client):
    with pytest.raises(NotFound):
        await anext(client.watch(Resource("v1", "unicorns")))
    async with Client(cluster.kubeconfig_for("nobody")) as nobody:
        with pytest.raises(Forbidden, match='User "nobody" cannot list'):
            await anext(nobody.watch(PODS))


async def test_files_are_found_beside_the_kubeconfig_that_names_them(
    cluster, tmp_path, monkeypatch
):
    whole = config(
        cluster,
        {"client-certificate": "me.crt", "client-key": "me.key"},
        **{"certificate-authority": "ca.crt"},
    )
    first, second = tmp_path / "first", tmp_path / "second"
    first.mkdir()
    second.mkdir()
    certificate, key = cluster.authority.issue("operator")
    (first / "me.crt").write_bytes(certificate)
    (first / "me.key").write_bytes(key)
    (first / "config").write_text(yaml.safe_dump({"users": whole["users"]}))
    (second / "ca.crt").write_bytes(cluster.authority.pem)
    shadowed = [{"name": "u", "user": {"token": cluster.token}}]
    (second / "config").write_text(yaml.safe_dump(whole | {"users": shadowed}))
    paths = [first / "config", tmp_path / "absent", second / "config"]
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, paths)))
    assert await user_of(None) == "operator"


async def test_tokens_and_impersonation(cluster):
    assert await user_of(config(cluster, {"token": cluster.token})) == "admin"
    assert await user_of(config(cluster, {"token": cluster.token, "as": "other"})) == "other"


async def test_the_server_is_verified(cluster):
    user = {"token": cluster.token}
    assert await user_of(config(cluster, user, **{"tls-server-name": "kubernetes"})) == "admin"
    with pytest.raises(Unreachable, match="Hostname mismatch"):
        await user_of(config(cluster, user, **{"tls-server-name": "other"}))
    with pytest.raises(Unreachable, match="certificate verify failed"):
        await user_of(config(cluster, user, **{"certificate-authority": None}))
    unverified = {"certificate-authority": None, "insecure-skip-tls-verify": True}
    assert await user_of(config(cluster, user, **unverified)) == "admin"


async def test_in_a_cluster_a_replaced_token_is_picked_up(
    cluster, client, space, tmp_path, monkeypatch
):
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(cluster.port))
    (tmp_path / "ca.crt").write_bytes(cluster.authority.pem)
    (tmp_path / "namespace").write_text(space)
    (tmp_path / "token").write_text("an-expired-secret")
    async with Client.in_cluster(service_account=tmp_path) as inside:
        assert inside.namespace == space
        with pytest.raises(Unauthorized) as raised:
            await whoami(inside)
        assert "secret" not in repr(inside) + "".join(traceback.format_exception(raised.value))
        (tmp_path / "token").write_text(await new_token(client, space, "robot") + "\n")
        assert await whoami(inside) == f"system:serviceaccount:{space}:robot"


PLUGIN = """
import os, pathlib, sys
folder = pathlib.Path(os.environ["FOLDER"])
with (folder / "calls").open("a") as calls:
    print(os.environ["KUBERNETES_EXEC_INFO"], file=calls)
print((folder / sys.argv[1]).read_text())
"""


async def test_an_exec_plugin_is_run_again_only_when_its_credential_expires(cluster, tmp_path):
    plugin = {
        "apiVersion": "client.authentication.k8s.io/v1",
        "command": sys.executable,
        "args": ["-c", PLUGIN, "answer"],
        "env": [{"name": "FOLDER", "value": str(tmp_path)}],
        "provideClusterInfo": True,
    }

    def answer(**status):
        (tmp_path / "answer").write_text(json.dumps({"status": status}))

    async with Client(config(cluster, {"exec": plugin})) as client:
        answer(token=cluster.token, expirationTimestamp="2000-01-01T00:00:00Z")
        assert await whoami(client) == "admin"
        certificate, key = (pem.decode() for pem in cluster.authority.issue("issued"))
        answer(
            clientCertificateData=certificate,
            clientKeyData=key,
            expirationTimestamp="2200-01-01T00:00:00Z",
        )
        assert [await whoami(client), await whoami(client)] == ["issued", "issued"]
    calls = [json.loads(line) for line in (tmp_path / "calls").read_text().splitlines()]
    assert len(calls) == 2
    authority = calls[0]["spec"]["cluster"]["certificate-authority-data"]
    assert base64.b64decode(authority) == cluster.authority.pem


async def test_the_control_plane_runs_a_scheduler_of_the_callers_choice(
    cluster, client, space, tmp_path
):
    profile = tmp_path / "scheduler.yaml"
    profile.write_text("profiles: [{schedulerName: mine}]")
    cluster.start_scheduler(profile)
    try:
        node = {"metadata": {"name": "only"}, "status": {"allocatable": {"pods": "1"}}}
        await client.create(Resource("v1", "nodes"), node)
        body = pod(space, "p")
        body["spec"]["schedulerName"] = "mine"
        await client.create(PODS, body)
        bound = client.watch(PODS, namespace=space, field_selector="spec.nodeName=only")
        async with aclosing(bound):
            while not isinstance(event := await anext(bound), Changed):
                pass
        assert event.object["metadata"]["name"] == "p"
    finally:
        cluster.scheduler.stop()
