"""A machine as a node line of slurm.conf."""

from moorage_topology.cpuset import format_cpuset
from moorage_topology.machine import Machine
from moorage_topology.zones import MEMORY

_MIB = 1 << 20


def slurm_line(machine: Machine, name: str) -> tuple[str, str | None]:
    """Return a machine's line, and a warning if it is not the even grid that Slurm assumes."""
    supply = machine.supply
    sockets = [[core for core in machine.cores if core <= cpus] for cpus in machine.packages]
    shapes = {(len(cores), len(core)) for cores in sockets for core in cores}
    cores, threads = min(shapes, default=(0, 0))
    count, warning = len(sockets), None
    if len(shapes) != 1 or count * cores * threads != len(supply.cpus):
        count = count if len({len(cpus) for cpus in machine.packages}) == 1 else 1
        cores, threads = len(supply.cpus) // count, 1
        warning = "sockets or cores differ in size, so Slurm is told that each CPU is a core"
    fields: dict[str, object] = {
        "NodeName": name,
        "CPUs": len(supply.cpus),
        "Boards": 1,
        "SocketsPerBoard": count,
        "CoresPerSocket": cores,
        "ThreadsPerCore": threads,
    }
    if MEMORY in supply.capacity:
        fields["RealMemory"] = supply.capacity[MEMORY] // _MIB
    if kept := supply.cpus - supply.offered_cpus:
        # Slurm numbers CPUs by socket, core and thread, not as the kernel does.
        order = [cpu for socket in sockets for core in socket for cpu in sorted(core)]
        order += sorted(supply.cpus.difference(order))
        fields["CpuSpecList"] = format_cpuset(n for n, cpu in enumerate(order) if cpu in kept)
    if kept_memory := supply.capacity.get(MEMORY, 0) - supply.offered_memory:
        fields["MemSpecLimit"] = -(-kept_memory // _MIB)
    return " ".join(f"{field}={value}" for field, value in fields.items()), warning
