"""A new leader reads the last inputs again, and none of them takes effect anew."""

import uuid
from contextlib import asynccontextmanager

import anyio
import msgspec
import pytest

from moorage_allocator.service import Allocator
from moorage_schemas.commands import Command, Create, Delete, Observe
from moorage_schemas.meta import Key
from moorage_service.clock import now
from moorage_store.kafka import Connection, KafkaLog
from moorage_store.kafka import log as kafka_log
from moorage_store.log import unpack
from tests.support import objects

pytestmark = pytest.mark.anyio


def creating(name):
    manifest = objects.manifest("ConfigMap", name, "default")
    return Create(Key("ConfigMap", "default", name), msgspec.Raw(msgspec.json.encode(manifest)))


def observing(problem, node="host"):
    return Observe(node, 3600, problem=problem)


@asynccontextmanager
async def leader(log):
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(Allocator(log, lambda settings: settings).run)
        yield
        tasks.cancel_scope.cancel()


async def test_what_was_refused_or_changed_nothing_stays_so(kafka, monkeypatch):
    monkeypatch.setattr(kafka_log, "_OFFSET_SECONDS", 3600)
    recorded = []

    async def send(**actions):
        """Returns when the last of them is in the ledger."""
        for name, action in actions.items():
            stream = "topology" if isinstance(action, Observe) else "commands"
            await log.send(stream, msgspec.json.encode(Command(name, "test", now(), action)))
        with anyio.fail_after(60):
            while name not in recorded:
                commands = (unpack(each).command for each in await ledger.read(1))
                recorded.extend(each.id for each in commands if each.sender == "test")

    async with KafkaLog(Connection(kafka), f"test-{uuid.uuid4().hex[:8]}") as log:
        await log.prepare()
        async with log.reader("ledger", 0) as ledger:
            async with leader(log):
                await send(old=observing("old"))
                await send(unchanged=observing("old"), new=observing("new"))
                await send(early=Delete(creating("kept").key), kept=creating("kept"))
            async with leader(log):
                await send(command=creating("last"))
                await send(observation=observing("last", "other"))
    assert recorded == ["old", "new", "kept", "command", "observation"]
