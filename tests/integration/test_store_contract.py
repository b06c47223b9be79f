"""What both adapters of the log, and both of the read models, must do."""

import json
import uuid

import anyio
import pytest

from moorage_ledger.state import snapshot
from moorage_schemas.meta import Key
from moorage_store import pruning
from moorage_store.database import Statement
from moorage_store.errors import OutcomeUnknown, Unavailable, Unusable
from moorage_store.kafka import Connection, KafkaLog
from moorage_store.log import Input, Message, catch_up, in_batches, last_seq, pack, unpack
from moorage_store.postgres import Postgres
from moorage_store.read_models import Checkpoint, Projector, ReadModels, Scope
from moorage_store.sqlite import EmbeddedFile
from tests.support import objects
from tests.support.core import Core

pytestmark = pytest.mark.anyio


@pytest.fixture
def cell():
    return f"test-{uuid.uuid4().hex[:8]}"


@pytest.fixture(params=["kafka", "sqlite"])
async def log(request, kafka, cell, tmp_path):
    on_kafka = request.param == "kafka"
    async with (
        KafkaLog(Connection(kafka), cell) if on_kafka else EmbeddedFile(tmp_path / "db") as store
    ):
        log = store if on_kafka else store.log
        await log.prepare()
        yield log


@pytest.fixture(params=["postgres", "sqlite"])
async def database(request, postgres, cell, tmp_path):
    on_postgres = request.param == "postgres"
    async with Postgres(postgres, cell) if on_postgres else EmbeddedFile(tmp_path / "db") as store:
        database = store if on_postgres else store.database
        await database.migrate()
        yield database


async def everything(log, stream, position=0):
    async with log.reader(stream, position) as reader:
        return [message async for batch in catch_up(reader) for message in batch]


async def poll(writer, count):
    inputs = []
    with anyio.fail_after(60):
        while len(inputs) < count:
            inputs += await writer.poll(1)
    return inputs


def history():
    core = Core(objects.device_class(), objects.gpus("node-1", 1), objects.template())
    for name in "bca":
        core.create(objects.pod(name, "one-gpu"))
    core.wait(60)
    core.delete("Pod", "b")
    core.create(objects.manifest("ConfigMap", "odd", "default") | {"data": {"text": "\0 'é'"}})
    return core


async def test_an_input_is_polled_again_until_a_commit_consumes_it(log):
    await log.send("commands", b"first")
    async with log.lead() as writer:
        assert await poll(writer, 1) == [Input("commands", b"first")]
    async with log.lead() as writer:
        assert await poll(writer, 1) == [Input("commands", b"first")]
        await writer.commit([b"record"], [b"reply"])
    await log.send("topology", b"second")
    async with log.lead() as writer:
        assert await poll(writer, 1) == [Input("topology", b"second")]
    assert [each.payload for each in await everything(log, "replies")] == [b"reply"]


async def test_repeatable_inputs_are_consumed_by_a_later_commit(log):
    async with log.lead() as writer:
        for payload in (b"first", b"second"):
            await log.send("commands", payload)
            await poll(writer, 1)
            await writer.commit([payload], [], repeatable=True)
        await writer.commit([b"record"], [])
    await log.send("commands", b"third")
    async with log.lead() as writer:
        assert await poll(writer, 1) == [Input("commands", b"third")]


async def test_the_ledger_reads_back_in_order_from_any_position(log):
    core = history()
    assert await last_seq(log) == 0
    async with log.reader("ledger", None) as live, log.lead() as writer:
        for record in core.records:
            await writer.commit([pack(record)], [])
        assert unpack((await live.read(30))[0]).last_seq == core.records[0].last_seq
    messages = await everything(log, "ledger")
    assert [pack(unpack(each)) for each in messages] == [pack(each) for each in core.records]
    assert await everything(log, "ledger", messages[3].position) == messages[3:]
    assert await last_seq(log) == core.state.seq


async def test_a_record_may_be_16_mib(log):
    large = bytes(16 * 2**20)
    async with log.lead() as writer:
        await writer.commit([large], [])
    assert [each.payload for each in await everything(log, "ledger")] == [large]


async def test_a_second_allocator_leads_only_when_the_first_has_gone(log):
    order = []

    async def second():
        async with log.lead():
            order.append("second")

    async with anyio.create_task_group() as tasks, log.lead() as writer:
        tasks.start_soon(second)
        for _ in range(10):
            await writer.poll(0.1)
            await writer.commit([b"record"], [])
        order.append("first")
    assert order == ["first", "second"]


async def test_on_kafka_a_fenced_writer_commits_nothing(kafka, cell):
    connection = Connection(kafka)
    async with KafkaLog(connection, cell) as log:
        await log.prepare()
        async with log.lead() as writer:
            await writer.commit([b"before"], [])
            async with connection.running(
                connection.producer(transactional_id=f"moorage.{cell}.allocator")
            ):
                for _ in range(2):
                    with pytest.raises(OutcomeUnknown):
                        await writer.commit([b"after"], [])
        assert [each.payload for each in await everything(log, "ledger")] == [b"before"]


def test_a_damaged_record_is_refused_with_its_position():
    payload = bytearray(pack(history().records[0]))
    payload[-10] ^= 1
    with pytest.raises(Unusable, match="position 7: it is damaged"):
        unpack(Message(7, bytes(payload)))


async def project(database, records, batch):
    async with database.session() as session:
        projector = Projector(session)
        for start in range(0, len(records), batch):
            await projector.project(
                await projector.checkpoint(), records[start : start + batch], start
            )


@pytest.mark.parametrize("batch", [1, 100])
async def test_the_read_models_show_every_version_and_who_held_what_when(database, batch):
    core, models = history(), ReadModels(database)
    await project(database, core.records, batch)
    await database.migrate()  # as at every start

    for key, entry in core.state.objects.items():
        assert await models.get(key) == (core.state.seq, entry.body.decode())
    assert await models.get(Key("Pod", "default", "b")) == (core.state.seq, None)

    pods = {}

    async def listed(scope, at, after=("", "")):
        return [each async for each in models.objects(scope, at, after)]

    for version in [v async for batch in models.changes(0, core.state.seq, "Pod") for v in batch]:
        assert version.previous_body == pods.get(version.name)
        pods[version.name] = None if version.event == "deleted" else version.body
        expected = [("default", name, body) for name, body in sorted(pods.items()) if body]
        assert await listed(Scope("Pod"), version.seq) == expected
        assert await listed(Scope("Pod"), version.seq, expected[0][:2]) == expected[1:]
    (placed,) = await listed(Scope("Pod", node="node-1"), core.state.seq)
    assert json.loads(placed.body)["metadata"]["name"] == "c"

    sql = (
        "SELECT pod, node, device, reserved_at, released_at FROM pod_devices ORDER BY reserved_seq"
    )
    assert [tuple(row) for row in await database.fetch(sql)] == [
        ("b", "node-1", "gpu-0", core.time - 60_000, core.time),
        ("c", "node-1", "gpu-0", core.time, None),
    ]
    notices = models.notices(Scope("Pod", name="c"), 0, 0, core.state.seq)
    assert [each.reason async for each in notices] == ["FailedScheduling", "Scheduled"]


async def test_large_versions_come_whole_in_batches_of_bounded_size(database):
    core, models = Core(), ReadModels(database)
    large = objects.manifest("ConfigMap", "large", "default")
    core.create(large | {"data": {"text": "small"}})
    for letter in "abcdefghij":
        core.update(core.get("ConfigMap", "large") | {"data": {"text": letter * 10**6}})
    messages = [Message(n, pack(record)) for n, record in enumerate(core.records)]
    assert [len(records) for records, _ in in_batches(messages)] == [5, 3, 3, 1]
    await project(database, core.records, 100)

    batches = [batch async for batch in models.changes(0, core.state.seq, "ConfigMap")]
    assert [len(batch) for batch in batches] == [4, 3, 3, 1]
    versions = [version for batch in batches for version in batch]
    assert [v.body for v in versions] == [
        str(r.events[0].object, "utf-8") for r in core.records[1:]
    ]
    assert [v.previous_body for v in versions] == [None, *(v.body for v in versions[:-1])]
    [past] = [each async for each in models.objects(Scope("ConfigMap"), versions[3].seq)]
    assert past.body == versions[3].body


async def test_tables_that_were_put_back_are_not_projected_onto(database):
    records = history().records
    async with database.session() as session:
        projector = Projector(session)
        first = await projector.project(await projector.checkpoint(), records[:2], 1)
        second = await projector.project(first, records[2:4], 3)
        put_back = "UPDATE checkpoint SET seq = $1, position = $2, command_id = $3"
        cut = "DELETE FROM object_versions WHERE seq > $1"
        await session.write([Statement(put_back, [first]), Statement(cut, [(first.seq,)])])
        with pytest.raises(Unavailable, match="replaced"):
            await projector.project(second, records[4:], 9)


async def test_tables_that_disagree_with_their_checkpoint_are_not_read(database):
    await project(database, history().records, 100)
    async with database.session() as session:
        await session.write([Statement("DELETE FROM object_versions WHERE seq > $1", [(3,)])])
    with pytest.raises(Unavailable, match="do not agree with their checkpoint"):
        await ReadModels(database).get(Key("Pod", "default", "c"))


async def test_a_batch_that_meets_the_swap_of_a_rebuild_is_not_split_between_old_and_new(
    postgres, cell
):
    *earlier, last = history().records
    blocked = "SELECT 1 FROM pg_locks WHERE NOT granted AND relation = to_regclass('checkpoint')"
    async with Postgres(postgres, cell) as live:
        await live.migrate()
        await project(live, earlier, 100)
        async with live.replacement() as (new, swap), anyio.create_task_group() as tasks:
            await project(new, earlier, 100)

            async def begin_a_batch():
                tasks.start_soon(project, live, [last], 1)
                with anyio.fail_after(60):
                    while not await live.fetch(blocked):
                        await anyio.lowlevel.checkpoint()

            await swap(begin_a_batch)
        seq, body = await ReadModels(live).get(Key("ConfigMap", "default", "odd"))
    assert (seq, body) == (last.last_seq, str(last.events[0].object, "utf-8"))


class SwappedBefore:
    """A session whose tables a rebuild swaps just before the write of this number."""

    def __init__(self, session, number, swap):
        self.fetch, self._write, self._left, self._swap = session.fetch, session.write, number, swap

    async def write(self, statements):
        if self._left == 0:
            await self._swap(anyio.lowlevel.checkpoint)
        self._left -= 1
        await self._write(statements)


async def rows_of(database):
    tables = ("checkpoint", "object_versions", "latest_versions", "allocations", "reservations")
    return [sorted(map(str, await database.fetch(f"SELECT * FROM {table}"))) for table in tables]


@pytest.mark.parametrize("number", range(1, 7))
async def test_a_start_from_a_base_stops_short_of_rebuilt_tables(database, number):
    core = history()
    head, entries = snapshot.capture(core.state)
    at_base = Checkpoint.after(core.records[-1], len(core.records))
    await project(database, core.records[:-2], 100)
    async with database.replacement() as (new, swap), database.session() as session:
        await project(new, core.records, 100)
        rebuilt, swapped = await rows_of(new), SwappedBefore(session, number, swap)
        with pytest.raises(Unavailable, match=r"(?i)null"):
            await pruning.start_from(swapped, head, map(snapshot.saved, entries), at_base)
    assert await rows_of(database) == rebuilt


async def test_pruning_stops_short_of_rebuilt_tables(database):
    records = history().records
    await project(database, records, 100)
    async with database.replacement() as (new, swap), database.session() as session:
        await project(new, records, 100)
        rebuilt = await rows_of(new)
        await pruning.raise_base(session, records[-1].last_seq)
        with pytest.raises(Unavailable, match=r"(?i)null"):
            await pruning.prune_some(SwappedBefore(session, 0, swap))
    assert await rows_of(database) == rebuilt


async def test_a_note_is_a_reply_that_consumes_no_input(log):
    await log.send("commands", b"first")
    async with log.lead() as writer:
        await poll(writer, 1)
        await writer.note(b"note")
    async with log.lead() as writer:
        assert await poll(writer, 1) == [Input("commands", b"first")]
    assert [each.payload for each in await everything(log, "replies")] == [b"note"]


async def test_postgres_holds_the_same_rows_after_a_large_batch_as_after_small_ones(postgres, cell):
    core = Core(objects.device_class(), objects.gpus("node-1", 20), objects.template())
    for index in range(20):
        core.create(objects.pod(f"pod-{index}", "one-gpu"))
    core.delete("Pod", "pod-0")
    core.create(objects.manifest("ConfigMap", "odd", "default") | {"data": {"text": "\0 \\ 'é'"}})
    tables, contents = ("object_versions", "latest_versions", "allocations", "reservations"), []
    for batch in (1, 1000):
        async with Postgres(postgres, f"{cell}-{batch}") as database:
            await database.migrate()
            await project(database, core.records, batch)
            queries = (f"SELECT t::text FROM {table} t ORDER BY 1" for table in tables)
            contents.append([await database.fetch(each) for each in queries])
    assert min(map(len, contents[0])) >= 20
    assert contents[0] == contents[1]


async def test_a_gap_is_not_projected(database):
    records = history().records
    with pytest.raises(Unusable, match="broken"):
        await project(database, [records[0], records[2]], 2)
    assert await ReadModels(database).seq() == 0


async def test_tables_of_a_newer_release_are_refused(database):
    async with database.session() as session:
        await session.write([Statement("INSERT INTO migrations VALUES ($1)", [(999,)])])
    with pytest.raises(Unusable, match="upgrade Moorage"):
        await database.migrate()


async def test_the_embedded_file_serves_one_process(tmp_path):
    async with EmbeddedFile(tmp_path / "db"):
        with pytest.raises(Unusable, match="in use"):
            async with EmbeddedFile(tmp_path / "db"):
                pass
