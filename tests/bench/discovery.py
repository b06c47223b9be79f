"""CPU time of discovery, of an idle poll, and of predicting the kubelet.

Run with `python -m tests.bench.discovery`.
"""

import subprocess
import tempfile
import time
from pathlib import Path

from moorage_schemas.quantity import UNIT
from moorage_topology.discovery.sysfs import Watcher, discover
from moorage_topology.kubelet.admission import admit
from moorage_topology.kubelet.needs import ContainerNeeds, PodNeeds
from moorage_topology.kubelet.state import KubeletState, ZoneAmounts, ZoneState
from moorage_topology.machine import machine_of
from moorage_topology.nrt import Scope, TopologyPolicy, nrt_of
from tests.support.data import SHARED
from tests.support.sysfs import Sysfs

DUMP = "128arm-2pa2n8cluster4co"


def milliseconds(work, times):
    start = time.process_time()
    for _ in range(times):
        work()
    return (time.process_time() - start) / times * 1000


def large_machine(folder):
    archive = SHARED / "machines" / f"{DUMP}.tar.bz2"
    if not archive.exists():
        return "128 CPUs, made up", Sysfs(folder, packages=2, nodes=2, cores=32, threads=1)
    subprocess.run(["tar", "-xf", archive, "-C", folder], check=True)
    return "the 128-CPU dump", Path(folder, DUMP)


def measure_discovery(name, root):
    full = milliseconds(lambda: nrt_of(machine_of(discover(root).tree), "n"), 10)
    watcher = Watcher(root)
    watcher.poll()
    idle = milliseconds(watcher.poll, 610)
    print(f"{name}: discovery {full:.1f} ms; a poll each second {idle / 10:.3f}% of a core")


def measure_admission(count, policy, cpus):
    sizes = {"cpu": 16, "example.com/gpu": 2, "memory": 64 << 30}
    stock = tuple(ZoneAmounts(name, *[size * UNIT] * 3) for name, size in sizes.items())
    state = KubeletState(policy, Scope.CONTAINER, tuple(ZoneState(n, stock) for n in range(count)))
    amounts = ("cpu", cpus * UNIT), ("example.com/gpu", UNIT), ("memory", UNIT << 30)
    needs = PodNeeds((ContainerNeeds("app", amounts),))
    cost = milliseconds(lambda: admit(needs, state), 20)
    print(f"admission of {cpus} CPUs, {count} NUMA nodes, {policy}: {cost:.2f} ms")


def main():
    with tempfile.TemporaryDirectory() as folder:
        measure_discovery(*large_machine(folder))
    if Path("/sys/devices/system/cpu").exists():
        measure_discovery("this machine", "/")
    for count in 2, 8, 34:
        measure_admission(count, TopologyPolicy.SINGLE_NUMA_NODE, 4)
        measure_admission(count, TopologyPolicy.BEST_EFFORT, 20)


if __name__ == "__main__":
    main()
