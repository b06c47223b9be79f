"""What a cell of either mode stands on: Kafka, Postgres, two allocators, and a host for each."""

import json
import subprocess

from tests.chaos.checker import by_name
from tests.infra import servers
from tests.infra.cell import MOORAGE, Cell
from tests.infra.processes import free_port
from tests.infra.relay import Relay
from tests.infra.sql import query

CELL = "chaos"


class Rig:
    """It knows every process that a fault may hit. All of them end with `stack`."""

    def __init__(self, stack, folder, brokers, network):
        self.stack, self.folder, self.network = stack, folder, network
        broker_ports, postgres_port = [free_port() for _ in range(brokers)], free_port()
        self.relays = [stack.enter_context(Relay(port)) for port in broker_ports]
        self.kafka = ",".join(f"127.0.0.1:{relay.port}" for relay in self.relays)
        self.postgres = servers.postgres_url(postgres_port)
        self.ports = {"kafka": [relay.port for relay in self.relays], "postgres": [postgres_port]}
        self.victims = {
            "broker": stack.enter_context(
                servers.kafka_brokers(broker_ports, self._broker_settings)
            ),
            "postgres": [stack.enter_context(servers.postgres_server(postgres_port))],
        }
        self.hosts = {}  # of each service's process
        self.archive = folder / "archive"
        self.archive.mkdir()

    def _broker_settings(self, settings):
        relay = self.relays[settings["node.id"] - 1]
        told = settings["advertised.listeners"].replace(f":{relay.target_port}", f":{relay.port}")
        # A broker that was killed may not come back before its session has ended: 9 s by default.
        quick = {"broker.session.timeout.ms": 4000, "broker.heartbeat.interval.ms": 500}
        return settings | quick | {"advertised.listeners": told}

    def machine(self, name):
        """Return a `Cell` with a folder of its own and, in a private network, a host of its own."""
        (self.folder / name).mkdir()
        host = self.network.add_host() if self.network else None
        machine = Cell(self.folder / name, self.kafka, self.postgres, host)
        machine.name = CELL
        return self.stack.enter_context(machine)

    def add_victim(self, role, machine, process):
        self.victims.setdefault(role, []).append(process)
        self.hosts[process] = machine.host
        return process

    def start_allocators(self, mode):
        for name in ("allocator-1", "allocator-2"):
            machine = self.machine(name)
            process = machine.allocator("--mode", mode, "--snapshot-every", 500)
            self.add_victim("allocator", machine, process)

    def start_claim_api(self, name, users=()):
        machine = self.machine(name)
        machine.admit(users)
        self.add_victim("claim-api", machine, machine.claim_api("--request-timeout", 3))
        return machine

    def leader(self):
        """Return the allocator that last took the lead."""

        def last_led(allocator):
            lines = [line for line in allocator.log.read_text().splitlines() if '"leading"' in line]
            return json.loads(lines[-1])["time"] if lines else ""

        return max(self.victims["allocator"], key=last_led)

    def projected(self):
        """Return the last seq that the read models hold."""
        return query(self.postgres, "SELECT seq FROM checkpoint", cell=CELL)[0][0]

    def command(self, name, *flags):
        """Return the words of a `moorage` command on this cell's ledger."""
        return [*MOORAGE, name, "--kafka", self.kafka, "--cell", CELL, *map(str, flags)]

    def ledger_faults(self, served):
        """Make every decision again, and compare the outcome with `served`, the objects by kind."""
        archived = ["--archive", self.archive] if any(self.archive.glob("[0-9]*.zst")) else []
        replay = self.command("replay", *archived, "--verify", "-o", "json")
        done = subprocess.run(replay, capture_output=True, text=True)
        if done.returncode:
            yield f"replay --verify: {done.stderr}"
            return
        replayed = by_name(json.loads(done.stdout)["items"])
        for kind, items in served.items():
            if [each for each in replayed if each["kind"] == kind] != by_name(items):
                yield f"the read models' {kind}s are not the ledger's"
