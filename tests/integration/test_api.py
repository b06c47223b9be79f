"""The Kubernetes API's conventions over HTTP, on Kafka and Postgres."""

import json
import uuid
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest
import yaml

from tests.infra.cell import Cell
from tests.support import objects
from tests.unit.objects.test_validation import CASES

MERGE = {"Content_Type": "application/merge-patch+json"}
RESOURCES = "/apis/resource.k8s.io"


@pytest.fixture(scope="module")
def cell(tmp_path_factory, kafka, postgres):
    with Cell(tmp_path_factory.mktemp("api"), kafka, postgres) as cell:
        cell.apart("--watch-window", "20")
        yield cell


@pytest.fixture
def maps(cell):
    """The ConfigMaps of a new namespace."""
    name = f"n{uuid.uuid4().hex[:8]}"
    cell.http("POST", "/api/v1/namespaces", objects.manifest("Namespace", name))
    return f"/api/v1/namespaces/{name}/configmaps"


def create(cell, path, name, **metadata):
    answer = cell.http("POST", path, objects.manifest("ConfigMap", name, **metadata))
    assert answer.status == 201, answer.body
    return answer.body["metadata"]


def events(stream, count):
    lines = (json.loads(stream.readline()) for _ in range(count))
    return [(line["type"], line["object"]["metadata"].get("name")) for line in lines]


def test_only_the_health_checks_answer_without_the_token(cell):
    assert cell.http("GET", "/api/v1/pods", Authorization="Bearer wrong").status == 401
    assert cell.http("GET", "/version", Authorization="").body["reason"] == "Unauthorized"
    assert cell.http("GET", "/readyz", Authorization="").status == 200
    assert cell.kubeconfig.stat().st_mode & 0o077 == 0


def test_validation_answers_as_kube_apiserver_did(cell):
    for case in CASES:
        kind = case["object"]["kind"]
        path = {"DeviceClass": "deviceclasses", "ResourceSlice": "resourceslices"}.get(kind)
        path = path or f"namespaces/default/{kind.lower()}s"
        url = f"{RESOURCES}/v1/{path}?dryRun=All&fieldValidation=Strict"
        status, body, _ = cell.http("POST", url, case["object"])
        fields = {cause["field"] for cause in body.get("details", {}).get("causes", ())}
        assert (status, fields) == (case["code"], set(case["fields"] or ())), case["name"]


def test_pages_show_one_moment_while_the_objects_change(cell, maps):
    for name in "abcde":
        create(cell, maps, name, labels={"odd": str(name in "ace").lower()})
    first = cell.get(f"{maps}?limit=2&labelSelector=odd%3Dtrue")
    cell.http("DELETE", f"{maps}/e")
    create(cell, maps, "d2", labels={"odd": "true"})
    rest = cell.get(
        f"{maps}?limit=2&labelSelector=odd%3Dtrue&continue={first['metadata']['continue']}"
    )
    assert [each["metadata"]["name"] for each in first["items"] + rest["items"]] == ["a", "c", "e"]
    assert rest["metadata"] == {"resourceVersion": first["metadata"]["resourceVersion"]}


def test_a_watch_resumes_without_a_gap_and_follows_its_selector(cell, maps):
    version = create(cell, maps, "before", labels={"on": "yes"})["resourceVersion"]
    create(cell, maps, "missed", labels={"on": "yes"})
    create(cell, maps, "outside")
    with cell.open("GET", f"{maps}?watch=1&labelSelector=on&resourceVersion={version}") as stream:
        cell.http("PATCH", f"{maps}/outside", {"metadata": {"labels": {"on": "yes"}}}, **MERGE)
        cell.http("PATCH", f"{maps}/outside", {"data": {"a": "b"}}, **MERGE)
        cell.http("PATCH", f"{maps}/before", {"metadata": {"labels": None}}, **MERGE)
        cell.http("DELETE", f"{maps}/missed")
        assert events(stream, 5) == [
            ("ADDED", "missed"),
            ("ADDED", "outside"),
            ("MODIFIED", "outside"),
            ("DELETED", "before"),
            ("DELETED", "missed"),
        ]


def test_a_watch_starts_with_what_exists_and_ends_with_a_bookmark(cell, maps):
    version = create(cell, maps, "a")["resourceVersion"]
    with cell.open("GET", f"{maps}?watch=1&allowWatchBookmarks=true&timeoutSeconds=1") as stream:
        added, bookmark = map(json.loads, stream)
    assert (added["type"], bookmark["type"]) == ("ADDED", "BOOKMARK")
    assert bookmark["object"]["metadata"]["resourceVersion"] == version


def test_a_watch_from_too_far_back_is_told_410(cell, maps):
    versions = [create(cell, maps, f"m{number}")["resourceVersion"] for number in range(22)]
    with cell.open("GET", f"{maps}?watch=1&resourceVersion={versions[0]}") as stream:
        (error,) = map(json.loads, stream)
    assert (error["type"], error["object"]["code"], error["object"]["reason"]) == (
        "ERROR",
        410,
        "Expired",
    )


def test_patches_that_race_all_land_unless_they_name_a_version(cell, maps):
    version = create(cell, maps, "m")["resourceVersion"]

    def patch(number):
        return cell.http("PATCH", f"{maps}/m", {"data": {f"k{number}": "v"}}, **MERGE).status

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(patch, range(16))) == {200}
    assert len(cell.get(f"{maps}/m")["data"]) == 16
    stale = {"metadata": {"resourceVersion": version}, "data": None}
    assert cell.http("PATCH", f"{maps}/m", stale, **MERGE).body["reason"] == "Conflict"


def test_a_finalizer_holds_a_deletion_back(cell, maps):
    meta = create(cell, maps, "", generateName="held-", finalizers=["example.com/hold"])
    path = f"{maps}/{meta['name']}"
    assert cell.http("DELETE", path, {"preconditions": {"uid": "another"}}).status == 409
    assert "deletionTimestamp" in cell.http("DELETE", path).body["metadata"]
    removal = [{"op": "remove", "path": "/metadata/finalizers/0"}]
    assert (
        cell.http("PATCH", path, removal, Content_Type="application/json-patch+json").status == 200
    )
    assert cell.http("GET", path).body["details"] == {"name": meta["name"], "kind": "configmaps"}


def test_a_status_names_the_object_that_is_missing(cell, maps):
    assert cell.http("GET", f"{maps}/a%22b").body["details"]["name"] == 'a"b'
    refused = cell.http(
        "POST", "/api/v1/namespaces/none/configmaps", objects.manifest("ConfigMap", "m")
    )
    assert refused.body["details"] == {"name": "none", "kind": "namespaces"}


def test_a_collection_is_deleted_by_its_selector(cell, maps):
    create(cell, maps, "goes", labels={"old": "yes"})
    create(cell, maps, "stays")
    assert cell.http("DELETE", f"{maps}?labelSelector=old").status == 200
    assert [each["metadata"]["name"] for each in cell.items(maps)] == ["stays"]


def test_an_object_written_in_one_version_reads_in_the_others(cell):
    older = objects.claim("older") | {"apiVersion": "resource.k8s.io/v1beta1"}
    older["spec"]["devices"]["requests"] = [{"name": "gpu", "deviceClassName": "gpu"}]
    path = "namespaces/default/resourceclaims"
    body = yaml.safe_dump(older).encode()
    created = cell.http(
        "POST", f"{RESOURCES}/v1beta1/{path}", body, Content_Type="application/yaml"
    )
    assert created.body["spec"]["devices"]["requests"][0]["count"] == 1
    newer = cell.get(f"{RESOURCES}/v1/{path}/older")
    assert newer["spec"]["devices"]["requests"][0]["exactly"]["deviceClassName"] == "gpu"


def test_a_write_is_read_at_once_through_another_replica(cell, maps, tmp_path):
    with Cell(tmp_path, cell.kafka, cell.postgres) as replica:
        replica.name = cell.name
        replica.claim_api()
        for number in range(20):
            writer, reader = (cell, replica) if number % 2 else (replica, cell)
            assert create(writer, maps, f"m{number}") == reader.get(f"{maps}/m{number}")["metadata"]


def test_users_text_stays_text(cell, maps):
    odd = "'); DROP TABLE checkpoint; --\0\r\nX-Injected: \"é"
    answer = cell.http(
        "POST", maps, objects.manifest("ConfigMap", "m") | {"data": {"k": odd}, odd: 1}
    )
    assert "X-Injected" not in answer.headers
    assert answer.headers["Warning"].startswith('299 - "unknown field')
    assert cell.get(f"{maps}/m")["data"] == {"k": odd}
    assert cell.items(f"{maps}?fieldSelector=metadata.name%3D{quote(odd)}") == []
    assert cell.http("GET", f"{maps}/{quote(odd)}").status == 404


@pytest.mark.parametrize(
    ("method", "suffix", "body", "code"),
    [
        ("POST", "", b"{not JSON", 400),
        ("POST", "", b"[" * 100_000, 400),
        ("POST", "", b" " * (4 * 2**20), 413),
        ("POST", "", {"kind": "Pod", "metadata": {"name": "a"}}, 400),
        ("POST", "", {"metadata": {"name": "a", "namespace": "elsewhere"}}, 400),
        ("POST", "", {"metadata": {"name": "A"}}, 422),
        ("POST", "?dryRun=yes", {"metadata": {"name": "a"}}, 400),
        ("PUT", "/a", {"metadata": {"name": "b"}}, 400),
        ("PUT", "/a", {"metadata": {"name": "a"}}, 404),
        ("PUT", "", {}, 405),
        ("PATCH", "/a", {}, 415),
        ("DELETE", "/a", {"propagationPolicy": "Sideways"}, 400),
        ("GET", "/a/status", None, 404),
        ("GET", "?limit=-1", None, 400),
        ("GET", "?continue=x", None, 400),
        ("GET", "?resourceVersion=999999", None, 504),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_request_gets_a_status_and_changes_nothing(cell, maps, method, suffix, body, code):
    answer = cell.http(method, maps + suffix, body)
    assert (answer.status, answer.body["kind"], answer.body["code"]) == (code, "Status", code)
    assert cell.items(maps) == []
