"""An idle agent's CPU and memory, how soon a hot plug shows, and the cost of placing on zones.

Run with `python -m tests.bench.node_agent`.
"""

import tempfile
import time
from pathlib import Path

from tests.bench._usage import cpu_seconds, peak_mebibytes
from tests.bench.discovery import large_machine
from tests.infra import servers
from tests.infra.cell import Cell
from tests.infra.processes import free_port, until
from tests.support.agents import ask, guaranteed, observation, submit
from tests.support.core import Core
from tests.support.sysfs import Sysfs

IDLE_SECONDS = 60
PLUGS = 10


def cpus_on(cell, name):
    return int(cell.get(f"/api/v1/nodes/{name}")["status"]["capacity"]["cpu"])


def start_agent(cell, name, root, *flags):
    where = "--kafka", cell.kafka, "--cell", cell.name, "--root", root, "--node-name", name
    agent = cell.start("node-agent", *where, *flags)
    agent.wait_for(lambda: cell.http("GET", f"/api/v1/nodes/{name}").status == 200, "the node")
    return agent


def measure_idle(cell, folder):
    name, root = large_machine(folder)
    absent = "--discovery-socket", Path(folder, "none"), "--metrics-port", free_port()
    agents = {
        name: start_agent(cell, "large", root),
        f"{name}, with metrics and gRPC": start_agent(cell, "laden", root, *absent),
        "this machine": start_agent(cell, "local", "/"),
    }
    time.sleep(2)
    before = {what: cpu_seconds(agent) for what, agent in agents.items()}
    time.sleep(IDLE_SECONDS)
    for what, agent in agents.items():
        share = (cpu_seconds(agent) - before[what]) / IDLE_SECONDS
        peak = peak_mebibytes(agent)
        print(f"idle agent on {what}: {share:.2%} of a core, {peak:.0f} MiB")
        agent.stop()


def measure_hot_plug(cell, folder):
    host, waits = Sysfs(folder, cores=8), []
    start_agent(cell, "plugged", host)
    for n in range(PLUGS):
        host.set_online(1, n % 2)
        started = time.perf_counter()
        until(lambda: cpus_on(cell, "plugged") == len(host.online), "the hot plug")
        waits.append(time.perf_counter() - started)
    print(f"a hot plug shows in claim-api: slowest {max(waits):.2f} s of {PLUGS}")


def measure_placement(folder, nodes=100, pods=500):
    host = Sysfs(folder, packages=2, nodes=2, cores=16)
    ways = {
        "a claim for 4 CPUs": lambda core, name: submit(core, name, ask(cpu=4)),
        "a Guaranteed pod": lambda core, name: core.create(guaranteed(name, 4)),
    }
    seen = [observation(host, f"node-{n}", "single-numa-node") for n in range(nodes)]
    for what, place in ways.items():
        core = Core()
        for each in seen:
            core.submit(each)
        started = time.process_time()
        for n in range(pods):
            place(core, f"pod-{n}")
        assert core.node_of(f"pod-{pods - 1}")
        cost = (time.process_time() - started) / pods * 1000
        print(f"{what} on {nodes} nodes of 128 CPUs, with the NRT's update: {cost:.1f} ms")
    started = time.process_time()
    for each in seen:
        core.submit(each)
    print(f"a resync: {(time.process_time() - started) / nodes * 1000:.1f} ms")


def main():
    with tempfile.TemporaryDirectory() as folder:
        measure_placement(Path(folder, "placed"))
        with (
            servers.kafka() as kafka,
            servers.postgres() as postgres,
            Cell(folder, kafka, postgres) as cell,
        ):
            cell.apart()
            measure_hot_plug(cell, Path(folder, "plugged"))
            measure_idle(cell, folder)


if __name__ == "__main__":
    main()
