"""Whatever JSON gets into the ledger can be projected, listed, traced and drawn."""

import http.client
import json
import os
import ssl
import sys
import uuid
from collections import Counter
from contextlib import closing
from urllib.parse import quote, urlencode

import anyio
import msgspec
import pytest
from aiohttp.test_utils import make_mocked_request

from moorage_allocator.service import Allocator
from moorage_claim_api import patches, projecting, tables
from moorage_claim_api.console.routes import DATA, Console
from moorage_claim_api.history import history
from moorage_ledger.decide import decide
from moorage_ledger.replay.redaction import Redactor
from moorage_objects.admission import admit
from moorage_objects.refusals import Refused
from moorage_schemas.commands import Command, Create, Hardware, Load, Mirror, Observe
from moorage_schemas.custom import CustomResourceDefinition
from moorage_schemas.events import Change, Record
from moorage_schemas.kinds import KINDS, defined_by
from moorage_schemas.meta import Key
from moorage_service.clock import now
from moorage_store.history import History
from moorage_store.log import pack, unpack
from moorage_store.postgres import Postgres
from moorage_store.read_models import Projector, ReadModels
from moorage_store.sqlite import EmbeddedFile
from tests.arbitrary import Arbitrary
from tests.infra.cell import Cell
from tests.support import agents, managed, objects, quotas
from tests.support.core import Core

pytestmark = pytest.mark.anyio

SEEDS = range(max(1, int(os.environ.get("MOORAGE_TEST_SEEDS", "4")) // 4))
ROUNDS = 12  # for each sample
TABLE = "application/json;as=Table;v=v1;g=meta.k8s.io"
CONFIG = [{"opaque": {"driver": objects.DRIVER, "parameters": {}}}]
RESULT = {"request": "gpu", "driver": objects.DRIVER, "pool": "node-1", "device": "gpu-0"}


def held(result):
    consumer = {"resource": "pods", "name": "user", "uid": "1"}
    return {"allocation": {"devices": {"results": [result]}}, "reservedFor": [consumer]}


def definition(kind):
    manifest = managed.definition(kind, "example.com")
    manifest["spec"]["versions"][0]["subresources"] = {"status": {}}
    return manifest


DEFINITIONS = [definition(kind) for kind in ("Widget", "Pod", "ResourceClaim", "ConfigMap")]
CUSTOM = [defined_by(msgspec.convert(each, CustomResourceDefinition)) for each in DEFINITIONS]
FLEET = [objects.device_class(), objects.gpus("node-1", 64), objects.template()]


def samples():
    """Return a valid object of each kind, with its kind."""
    cpus = {"name": "cpu", "capacity": "8", "allocatable": "8", "available": "8"}
    zones = [{"name": "node-0", "type": "Node", "resources": [cpus]}]
    rule = {"deviceSelector": {"pool": "node-2"}, "taint": {"key": "k", "effect": "NoSchedule"}}
    manifests = [
        objects.manifest("Namespace", "x"),
        objects.node("x", cpu="8"),
        objects.manifest("NodeResourceTopology", "x") | {"zones": zones},
        objects.manifest("ConfigMap", "x"),
        objects.manifest("Event", "x"),
        objects.manifest("DeviceTaintRule", "x", spec=rule),
        objects.manifest("PodScheduling", "x"),
        objects.device_class(config=CONFIG),
        objects.gpus("node-2", 1),
        objects.claim("x", config=CONFIG),
        objects.template(),
        objects.pod("x", "one-gpu"),
        agents.guaranteed("x", 1),
        objects.pod_group("x", 1),
        managed.resource_class(),
        quotas.quota(gpus=1000),
        quotas.priority_class("x", 1),
    ]
    custom = [(kind, objects.manifest(kind.name_in(), "x", spec={})) for kind in CUSTOM]
    for kind, manifest in [(KINDS[each["kind"]], each) for each in manifests] + custom:
        namespace = {"namespace": "default"} if kind.namespaced else {}
        yield kind, manifest | {"apiVersion": kind.api_version(), "metadata": namespace}


def named(manifest, name):
    return manifest | {"metadata": manifest["metadata"] | {"name": name}}


def path_of(kind, version=None):
    version = version or kind.versions[0]
    root = f"/{'apis' if kind.group else 'api'}/{kind.api_version(version)}"
    return f"{root}{'/namespaces/default' if kind.namespaced else ''}/{kind.plural_in(version)}"


class Caller:
    """Keeps one connection to claim-api, and fails on any answer that blames the server."""

    def __init__(self, cell):
        context = ssl.create_default_context(cafile=cell.data / "ca.crt")
        self.connection = http.client.HTTPSConnection("127.0.0.1", cell.port, context=context)
        self._token = (cell.data / "token").read_text()

    def send(self, method, path, body=None, media_type="application/json"):
        headers = {"Authorization": f"Bearer {self._token}"}
        headers["Accept" if method == "GET" else "Content-Type"] = media_type
        text = None if method in ("GET", "DELETE") else json.dumps(body)
        self.connection.request(method, path, text, headers)
        response = self.connection.getresponse()
        answer = response.read()
        assert response.status < 500, f"{method} {path} {text and text[:2000]}: {answer}"
        return json.loads(answer) if response.status < 300 else None

    def read(self, path, media_type="application/json"):
        answer = self.send("GET", path, media_type=media_type)
        assert answer, path
        return answer


def write_arbitrarily(caller, arbitrary, kind, manifest):
    """Create, replace and patch one object and its status. Return how many writes were taken."""
    collection = path_of(kind)
    stored = caller.send("POST", collection, arbitrary.changed(manifest, kind.view))
    taken = bool(stored)
    stored = stored or caller.send("POST", collection, manifest)
    if not stored:  # an earlier quota may forbid it
        return 0
    path = f"{collection}/{quote(stored['metadata']['name'], safe='')}"
    del stored["metadata"]["resourceVersion"]
    for where in (path, f"{path}/status") if kind.has_status else (path,):
        changed = arbitrary.changed(stored, kind.view)
        pointer = f"/{arbitrary.random.choice(('spec', 'status'))}/{arbitrary.field()}"
        operation = {"op": "add", "path": pointer, "value": arbitrary.json()}
        method, body, media_type = arbitrary.random.choice(
            (
                ("PUT", changed, "application/json"),
                ("PATCH", changed, patches.MERGE_PATCH),
                ("PATCH", changed, patches.STRATEGIC_PATCH),
                ("PATCH", [operation], patches.JSON_PATCH),
                ("PATCH", arbitrary.json(), patches.STRATEGIC_PATCH),
            )
        )
        taken += bool(caller.send(method, where, body, media_type))
    if arbitrary.random.random() < 0.2:
        caller.send("DELETE", path)
    return taken


@pytest.fixture(params=["postgres", "sqlite"])
async def database(request, postgres, tmp_path):
    on_postgres, cell = request.param == "postgres", f"test-{uuid.uuid4().hex[:8]}"
    async with Postgres(postgres, cell) if on_postgres else EmbeddedFile(tmp_path / "db") as store:
        database = store if on_postgres else store.database
        await database.migrate()
        yield database


@pytest.fixture(scope="module", params=SEEDS)
def served(request, tmp_path_factory):
    """A running cell that has been sent arbitrary JSON."""
    arbitrary, taken = Arbitrary(request.param), Counter()
    with Cell(tmp_path_factory.mktemp("arbitrary")) as cell:
        cell.up("--no-agent")
        cell.caller = Caller(cell)
        with closing(cell.caller.connection):
            for manifest in DEFINITIONS + FLEET:
                assert cell.caller.send("POST", path_of(KINDS[manifest["kind"]]), manifest)
            for number in range(ROUNDS):
                for index, (kind, manifest) in enumerate(samples()):
                    manifest = named(manifest, f"node-{number}" + f"-{index}" * kind.namespaced)
                    taken[kind.name] += write_arbitrarily(cell.caller, arbitrary, kind, manifest)
            assert all(taken.values()), "of some kind, nothing got past validation"
            yield cell


def test_every_kind_can_be_listed_and_watched_in_every_version(served):
    for kind in (*KINDS.values(), *CUSTOM):
        for version in kind.versions:
            items = served.caller.read(path_of(kind, version))["items"]
            rows = served.caller.read(f"{path_of(kind, version)}?labelSelector=!absent", TABLE)
            assert len(rows["rows"]) >= len(items)  # Events may still be arriving
    query = "?watch=1&resourceVersion=1"
    for kind in CUSTOM:
        with served.open("GET", path_of(kind) + query, Accept=TABLE) as events:
            assert json.loads(events.readline())["type"] == "ADDED"


async def test_what_users_wrote_reaches_history_and_the_console(served, database):
    async with EmbeddedFile(served.data / "moorage.db", "read") as file:
        records, position = [], 0
        while messages := file.log.messages("ledger", position):
            records += map(unpack, messages)
            position = messages[-1].position + 1
    await check_readers(database, records)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("mode", ["standalone", "in-cluster"])
async def test_so_does_what_was_never_validated(database, mode, seed):
    """A cluster's objects are only checked for their types, and a dump brings its statuses."""
    arbitrary, core = Arbitrary(seed), Core(mode=mode)
    claims = [objects.claim("x") | {"status": held(result)} for result in (RESULT, RESULT, {}, {})]
    kinds = [*samples(), *((KINDS["ResourceClaim"], claim) for claim in claims)]
    for manifest in DEFINITIONS + FLEET if mode == "standalone" else ():
        core.create(manifest)
    before = len(core.records)
    for number in range(ROUNDS * len(kinds)):
        kind, manifest = kinds[number % len(kinds)]
        manifest = named(manifest, f"node-{arbitrary.random.randrange(ROUNDS)}")
        manifest["metadata"]["uid"] = f"{kind.name}-{manifest['metadata']['name']}"
        manifest = arbitrary.changed(manifest, kind.view)
        try:
            if mode == "standalone":
                core.submit(Load(*admitted(manifest, kind)))
            elif kind.name in KINDS:
                mirror(core, kind, manifest)
        except Refused:
            continue
    assert len(core.records) - before > ROUNDS * len(kinds) / 4
    await check_readers(database, core.records)


def admitted(manifest, kind):
    found = admit(manifest, kind, kind.versions[0], "default", "Ignore", from_file=True)
    return found.key, msgspec.Raw(msgspec.json.encode(found.document))


def mirror(core, kind, manifest):
    metadata = manifest["metadata"]
    key = Key(kind.name, metadata.get("namespace", ""), metadata["name"])
    action = Mirror(key, msgspec.Raw(json.dumps(manifest).encode()))
    try:
        command = Command(f"mirror-{core.state.seq}", "extender", core.time, action)
        command = msgspec.json.decode(msgspec.json.encode(command), type=Command)
    except (UnicodeError, msgspec.DecodeError):
        return  # no such command can be sent, or read
    if isinstance((decision := decide(core.state, command, core.time)).outcome, Record):
        core.cell.apply(command, decision)
        core.records.append(decision.outcome)


async def check_readers(database, records):
    """Project in small batches and then in a large one, which Postgres takes by another way."""
    half = len(records) // 2
    async with database.session() as session:
        projector = Projector(session)
        for batch in (*(records[n : min(half, n + 5)] for n in range(0, half, 5)), records[half:]):
            await projector.project(await projector.checkpoint(), batch, 0)
    models, last = ReadModels(database), records[-1].last_seq
    changes = [event for record in records for event in record.events if isinstance(event, Change)]
    stored = {
        version.seq: version.body async for batch in models.changes(0, last) for version in batch
    }
    assert [stored[each.seq] for each in changes] == [str(e.object, "utf-8") for e in changes]

    for record in records:
        Redactor(b"key").redacted(msgspec.json.encode(record))

    keys = sorted({each.key for each in changes if each.key.kind in KINDS})
    for key in [*keys, Key("Device", "", "gpu-0")]:
        if key.name and key.path.isprintable():
            await history(History(database), key._asdict(), last, None)
    for each in changes:
        if kind := KINDS.get(each.key.kind):
            tables.table(kind, kind.versions[0], [(stored[each.seq], None)])

    console = Console(models, models.seq)
    for at in (last, last // 2):
        for node in (f"node-{number}" for number in range(ROUNDS)):
            request = make_mocked_request(
                "GET", f"{DATA}view?{urlencode({'at': at, 'node': node})}"
            )
            for namespaces in (None, ["default"]):
                assert json.loads((await console.handle(request, namespaces)).body)["seq"] == at
        asked = ["view?view=work", "view?view=queues", "view?state=misaligned", "find?text=node"]
        asked += [
            "preemptions?",
            "history?kind=Node&name=node-0",
            "chart?queue=%00",
            "find?text=%00",
        ]
        for route in asked:
            await console.handle(make_mocked_request("GET", f"{DATA}{route}&at={at}"), None)


@pytest.mark.parametrize("odd", ["\0", Arbitrary(0).long_text()], ids=["nul", "long"])
async def test_names_and_ids_that_no_index_takes_stay_apart(database, tmp_path, odd):
    core = Core()
    keys = [Key("ConfigMap", "default", f"{odd}{end}") for end in ("a", "b", "\0", "\ufffd")]
    for key in keys:
        body = msgspec.json.encode(objects.manifest("ConfigMap", key.name, "default"))
        command = Command(key.name, odd, core.time, Create(key, msgspec.Raw(body)))
        core.records.append(core.cell.submit(command, core.time))
    models = ReadModels(database)
    async with EmbeddedFile(tmp_path / "ledger.db") as file, file.log.lead() as writer:
        # The second start must recognise the ledger by the command in its checkpoint.
        for batch in (core.records[:-1], core.records[-1:]):
            await writer.commit([pack(record) for record in batch], [])
            with anyio.fail_after(60):
                async with anyio.create_task_group() as tasks, database.listener() as written:
                    tasks.start_soon(projecting.project, file.log, database)
                    while await models.seq() < batch[-1].last_seq:
                        await written(1)
                    tasks.cancel_scope.cancel()
    for key in keys:
        assert json.loads((await models.get(key))[1])["metadata"]["name"] == key.name


async def test_an_input_that_is_barely_shallow_enough_to_be_read_is_not_committed(tmp_path):
    """A reader's stack may be deeper than the allocator's, and the record is deeper too."""

    def read(message, frames):
        return read(message, frames - 1) if frames else unpack(message)

    def observing(node, depth):
        # Nothing looks into the hardware of an agent that has a problem.
        nested = msgspec.Raw(b"[" * depth + b"]" * depth)
        action = Observe(node, 3600, Hardware("sysfs", nested, nested, (), {}), "it is broken")
        return msgspec.json.encode(Command(node, "agent", now(), action))

    async with EmbeddedFile(tmp_path / "db") as file:
        await file.database.migrate()
        for depth in range(sys.getrecursionlimit() - 200, sys.getrecursionlimit()):
            await file.log.send("topology", observing(f"node-{depth}", depth))
        await file.log.send("topology", observing("last", 1))
        with anyio.fail_after(60):
            async with anyio.create_task_group() as tasks, file.database.listener() as written:
                tasks.start_soon(Allocator(file.log, lambda settings: settings).run)
                tasks.start_soon(projecting.project, file.log, file.database)
                while not (await ReadModels(file.database).get(Key("Node", "", "last")))[1]:
                    await written(1)
                tasks.cancel_scope.cancel()
        records = [read(message, frames=50) for message in file.log.messages("ledger", 0)]
    assert "last" in [record.command.id for record in records]
