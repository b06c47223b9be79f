"""One run: start everything, keep up the load, and deal the faults one after another."""

import asyncio
import json
import os
import random
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition

from tests.chaos import checker
from tests.chaos.clients import CLAIMS, MAPS, PODS, Clients
from tests.infra import servers
from tests.infra.cell import MOORAGE, Cell
from tests.infra.processes import free_port, until
from tests.infra.relay import Relay
from tests.infra.sql import query
from tests.support import objects

PAUSE_SECONDS = 8  # beyond Kafka's session timeout and the projector's lock
KINDS = {PODS: "Pod", MAPS: "ConfigMap", CLAIMS: "ResourceClaim"}
WAYS = ("kill", "kill", "restart", "pause")


class Run:
    def __init__(self, stack, folder, seed, brokers):
        self.random = random.Random(seed)
        ports = [free_port() for _ in range(brokers)]
        self.relays = [stack.enter_context(Relay(each)) for each in ports]
        self.targets = {"broker": stack.enter_context(servers.kafka_brokers(ports, self._relayed))}
        database = stack.enter_context(servers.postgres_server(port := free_port()))
        kafka = ",".join(f"127.0.0.1:{each.port}" for each in self.relays)
        self.replicas = []
        for name in ("one", "two"):
            (folder / name).mkdir()
            self.replicas.append(
                stack.enter_context(Cell(folder / name, kafka, servers.postgres_url(port)))
            )
            self.replicas[-1].name = "chaos"
        self.cell = self.replicas[0]
        self.targets["postgres"] = [database]
        self.targets["allocator"] = [
            cell.allocator("--snapshot-every", 500) for cell in self.replicas
        ]
        self.targets["claim-api"] = [
            cell.claim_api("--request-timeout", 3) for cell in self.replicas
        ]
        self.clients = Clients(self.replicas, seed)

    def _relayed(self, settings):
        relay = self.relays[settings["node.id"] - 1]
        told = settings["advertised.listeners"].replace(f":{relay.target_port}", f":{relay.port}")
        return settings | {"advertised.listeners": told}

    def schedule(self, count):
        faults = [f"{way} {target}" for way in WAYS for target in self.targets]
        faults += ["cut kafka", "cut postgres", "duplicate records", "unreadable records"] * 2
        deck = []
        while len(deck) < count:
            deck += self.random.sample(faults, len(faults))
        return deck[:count]

    def deal(self, fault):
        way, target = fault.split()
        if fault == "cut kafka":
            for state in ("refusing", "open"):
                for relay in self.relays:
                    relay.state = state
                time.sleep(0.5)
        elif fault == "cut postgres":
            sql = """SELECT pg_terminate_backend(pid) FROM pg_stat_activity
                WHERE application_name = 'moorage'"""
            query(self.cell.postgres, sql)
        elif target == "records":
            asyncio.run(self._send(repeats=way == "duplicate"))
        else:
            self._break(way, self._victim(target))

    def writes_go_on(self):
        def acknowledged():
            return sum(bool(status) and status < 300 for *_, status, _ in self.clients.writes)

        enough = acknowledged() + 5
        until(lambda: acknowledged() >= enough, "writes to go on", 180)
        for each in (process for processes in self.targets.values() for process in processes):
            assert each.child.poll() is None, f"{each.command} has ended:\n{each.tail()}"

    def _victim(self, target):
        if target == "allocator":  # the one that last took the lead
            return max(self.targets[target], key=_last_led)
        return self.random.choice(self.targets[target])

    def _break(self, way, process):
        pid = process.child.pid
        family = [pid, *map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split())]
        if way == "restart":
            process.child.send_signal(
                signal.SIGINT if process in self.targets["postgres"] else signal.SIGTERM
            )
            with suppress(subprocess.TimeoutExpired):
                process.child.wait(30)
        for signum in (
            [signal.SIGSTOP, signal.SIGCONT]
            if way == "pause"
            else [signal.SIGKILL] * (process.child.poll() is None)
        ):
            for each in family:
                with suppress(ProcessLookupError):
                    os.kill(each, signum)
            time.sleep(PAUSE_SECONDS if signum == signal.SIGSTOP else 0.2)
        if way != "pause":
            process.child.wait()
            process.start()
            if process in self.targets["broker"]:
                process.wait_for(process.is_ready, "the broker to be back")

    async def _send(self, repeats):
        topic, payloads = "moorage.chaos.commands", [b"", b"\xff{", b'{"id": 1}']
        if repeats:
            async with AIOKafkaConsumer(bootstrap_servers=self.cell.kafka) as consumer:
                consumer.assign([partition := TopicPartition(topic, 0)])
                consumer.seek(
                    partition, max(0, (await consumer.end_offsets([partition]))[partition] - 100)
                )
                payloads = [
                    each.value for each in (await consumer.getmany(timeout_ms=30_000))[partition]
                ]
        async with AIOKafkaProducer(
            bootstrap_servers=self.cell.kafka, enable_idempotence=True
        ) as producer:
            for payload in payloads:
                await producer.send(topic, payload)

    def settle(self):
        """Gives each collection's objects and versions, once nothing more happens."""

        def quiet():
            probe = objects.manifest("Namespace", "", generateName="probe-")
            answers = [self.cell.http("POST", "/api/v1/namespaces", probe) for _ in range(2)]
            versions = [int(each.body["metadata"].get("resourceVersion", 0)) for each in answers]
            return versions[1] == versions[0] + 1

        until(quiet, "the cell to be quiet", 180)
        sql = "SELECT seq FROM object_versions WHERE kind = $1 ORDER BY seq"
        versions = {
            p: [seq for (seq,) in query(self.cell.postgres, sql, k, cell="chaos")]
            for p, k in KINDS.items()
        }
        for path, events in self.clients.watched.items():
            until(
                lambda p=path, e=events: e and checker.version(e[-1]["object"]) >= versions[p][-1],
                "the watches",
            )
        return {path: self.cell.items(path) for path in KINDS}, versions

    def ledger_faults(self, final):
        replay = [
            *MOORAGE,
            "replay",
            "--kafka",
            self.cell.kafka,
            "--cell",
            "chaos",
            "--verify",
            "-o",
            "json",
        ]
        done = subprocess.run(replay, capture_output=True, text=True)
        if done.returncode:
            yield f"replay --verify: {done.stderr}"
            return
        items = sorted(json.loads(done.stdout)["items"], key=lambda each: each["metadata"]["name"])
        for path, kind in KINDS.items():
            if [each for each in items if each["kind"] == kind] != final[path]:
                yield f"the read models' {kind}s are not the ledger's"


def _last_led(allocator):
    lines = [line for line in allocator.log.read_text().splitlines() if '"leading"' in line]
    return json.loads(lines[-1])["time"] if lines else ""


def run(folder, seed, faults, brokers=3, tell=lambda text: None):
    """`faults` is how many, or which. Gives what the checker found."""
    with ExitStack() as stack:
        chaos = Run(stack, folder, seed, brokers)
        clients, cell = chaos.clients, chaos.cell
        until(lambda: cell.http("GET", "/api/v1/namespaces/default").status == 200, "a leader", 180)
        for manifest in (objects.device_class(), objects.gpus("node-1", 16), objects.template()):
            until(
                lambda m=manifest: (
                    cell.kubectl("apply", "-f", "-", stdin=m, check=False).returncode == 0
                ),
                "the fleet",
            )
        pool = stack.enter_context(ThreadPoolExecutor(6))
        stack.callback(clients.stop_watching.set)
        stack.callback(clients.stop_writing.set)
        watchers = [pool.submit(clients.watch, path) for path in KINDS]
        writers = [pool.submit(clients.write, number) for number in range(3)]
        chaos.writes_go_on()
        for number, fault in enumerate(
            chaos.schedule(faults) if isinstance(faults, int) else faults, 1
        ):
            started = time.monotonic()
            chaos.deal(fault)
            chaos.writes_go_on()
            tell(f"{number}: {fault}, writes went on after {time.monotonic() - started:.1f} s")
        clients.stop_writing.set()
        for each in writers:
            each.result()
        final, versions = chaos.settle()
        clients.stop_watching.set()
        for each in watchers:
            each.result()
        events = sum(map(len, versions.values()))
        tell(f"{len(clients.writes):,} writes, {len(clients.reads):,} reads, {events:,} watched")
        found = checker.faults(clients.writes, clients.reads, clients.watched, final, versions)
        idle = checker.untried(clients.reads, clients.watched[CLAIMS])
        return [*found, *idle, *chaos.ledger_faults(final)]
