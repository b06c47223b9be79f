"""The faults that a cell must survive, and how each is dealt."""

import asyncio
import os
import random
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition

from tests.chaos import archiving, hostile
from tests.chaos.rig import CELL
from tests.infra.processes import until
from tests.infra.sql import query

# How long a pause or a partition lasts. The longest outlasts Kafka's session timeout, the
# projector's lock and the allocator's patience with an agent.
OUTAGE_SECONDS = (0.5, 1, 2.5, 8)


class Dealer:
    """Chooses faults by a seed, and deals them to a `Standalone` or an `InCluster` cell."""

    def __init__(self, rig, cell, seed):
        self.rig, self.cell, self.random = rig, cell, random.Random(seed)
        self._tenant = hostile.Tenant(cell, self.random)

    def schedule(self, count, only=""):
        """Return faults as from shuffled decks, so that a long run has every one of them."""
        deck = [
            f"{way} {role}" for way in ("kill", "restart", "pause") for role in self.rig.victims
        ]
        deck += [f"kill {role}" for role in self.cell.FAVOURITE_VICTIMS]
        deck += ["cut kafka", "cut postgres", "duplicate records", "unreadable records"]
        deck += ["hostile tenant", "run archiver", "kill archiver"] * 2
        if self.rig.network:
            deck += [f"partition {role} from {server}" for role, server in self.cell.LINKS]
        deck = [fault for fault in deck if only in fault]
        faults = []
        while deck and len(faults) < count:
            faults += self.random.sample(deck, len(deck))
        return faults[:count]

    def deal(self, fault):
        """Deal one fault, and return what chance made of it, if that is worth telling."""
        match fault.split():
            case ["run", "archiver"]:
                archiving.archive(self.rig, self._old_history())
            case ["kill", "archiver"]:
                return archiving.kill_archiver(self.rig, self._old_history(), self.random)
            case ["kill", role]:
                self._kill(role, self._victim(role))
            case ["restart", role]:
                self._restart(role, self._victim(role))
            case ["pause", role]:
                self._pause(role, self._victim(role))
            case ["partition", role, "from", server]:
                self._partition(role, self._victim(role), server)
            case ["cut", "kafka"]:
                self._cut_kafka()
            case ["cut", "postgres"]:
                ours = "FROM pg_stat_activity WHERE application_name = 'moorage'"
                query(self.rig.postgres, f"SELECT pg_terminate_backend(pid) {ours}")
            case ["duplicate" | "unreadable" as sort, "records"]:
                asyncio.run(_send_records(self.rig.kafka, repeats=sort == "duplicate"))
            case ["hostile", "tenant"]:
                with self._tenant.heavy_input() as name:
                    self.work_goes_on()
                return name
            case _:
                raise ValueError(f"{fault} is no fault")
        return None

    def work_goes_on(self):
        """Wait until the cell has done new work. No process may have ended by itself."""
        has_worked = self.cell.new_work()

        def goes_on():
            for processes in self.rig.victims.values():
                for process in processes:
                    is_running = process.child.poll() is None
                    assert is_running, f"{process.command} has ended:\n{process.tail()}"
            return has_worked()

        until(goes_on, "work to go on", 180)

    def _old_history(self):
        """Return a recent seq that the extender and the clients' watches have passed.

        Those may not fall behind a cut. A standby allocator may.
        """
        seq = self.rig.projected()
        self.cell.read_past(seq)
        self.work_goes_on()
        return seq

    def _victim(self, role):
        if role == "allocator":
            return self.rig.leader()
        if role == "broker":  # one at a time, or the others have no quorum
            for broker in self.rig.victims[role]:
                broker.wait_for(broker.is_ready, "the broker to be back")
        return self.random.choice(self.rig.victims[role])

    def _kill(self, role, process):
        if process.child.poll() is None:
            process.child.send_signal(signal.SIGSTOP)  # or a child could be born unseen
            _signal(family := _family(process), signal.SIGKILL)
            until(lambda: all(map(_has_ended, family)), f"the {role} to end")
        process.child.wait()
        process.start()
        if role == "postgres":
            process.wait_for(process.is_ready, "Postgres to be back")

    def _restart(self, role, process):
        process.child.send_signal(signal.SIGINT if role == "postgres" else signal.SIGTERM)
        with suppress(subprocess.TimeoutExpired):
            process.child.wait(30)
        self._kill(role, process)

    def _pause(self, role, process):
        family, seconds = _family(process), self.random.choice(OUTAGE_SECONDS)
        _signal(family, signal.SIGSTOP)
        try:
            if role == "allocator":
                self.work_goes_on()  # under its successor
            else:
                time.sleep(seconds)
        finally:
            _signal(family, signal.SIGCONT)

    def _partition(self, role, process, server):
        seconds = self.random.choice(OUTAGE_SECONDS)
        with self.rig.network.partition(self.rig.hosts[process], self.rig.ports[server]):
            if len(self.rig.victims[role]) > 1:
                self.work_goes_on()  # through the other replica
            else:
                time.sleep(seconds)

    def _cut_kafka(self):
        for state in ("refusing", "open"):
            for relay in self.rig.relays:
                relay.state = state
            time.sleep(0.5)


def _family(process):
    pid = process.child.pid
    return [pid, *map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split())]


def _has_ended(pid):
    try:
        return "\nState:\tZ" in Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return True


def _signal(pids, signum):
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, signum)


async def _send_records(kafka, repeats):
    topic, payloads = f"moorage.{CELL}.commands", [b"", b"\xff{", b'{"id": 1}']
    if repeats:
        async with AIOKafkaConsumer(bootstrap_servers=kafka) as consumer:
            consumer.assign([partition := TopicPartition(topic, 0)])
            end = (await consumer.end_offsets([partition]))[partition]
            consumer.seek(partition, max(0, end - 100))
            records = (await consumer.getmany(timeout_ms=30_000))[partition]
            payloads = [record.value for record in records]
    async with AIOKafkaProducer(
        bootstrap_servers=kafka, enable_idempotence=True, max_request_size=2**23
    ) as producer:
        for payload in payloads:
            await producer.send(topic, payload)
