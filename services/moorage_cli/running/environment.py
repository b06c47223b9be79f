"""What a pod's claims give to a command: CPUs, NUMA nodes and variables."""

import os
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import anyio
import msgspec
from msgspec import Struct

from moorage_cli.running import visibility
from moorage_cli.running.host import Host
from moorage_schemas.resource import DeviceResult, ResourceClaim
from moorage_topology import gpus
from moorage_topology.compute import DRIVER, Cpuset, cpuset_of
from moorage_topology.cpuset import format_cpuset, parse_cpuset

_POLL_SECONDS = 0.05


class Unprepared(Exception):
    """A claimed device is not ready for use. The text says which, and what can be done."""


class Cdi(NamedTuple):
    """Where drivers show that they have prepared a claim, and for how long that is awaited."""

    folder: Path
    seconds: float
    exempt: Collection[str]  # the drivers that write no spec


class _Edits(Struct, frozen=True):
    env: tuple[str, ...] = ()


class _Device(Struct, frozen=True, rename="camel"):
    name: str = ""
    container_edits: _Edits = _Edits()


class _Spec(Struct, frozen=True, rename="camel"):
    kind: str = ""
    devices: tuple[_Device, ...] = ()
    container_edits: _Edits = _Edits()


def joint_cpuset(claims: Sequence[ResourceClaim]) -> Cpuset:
    """Return the CPUs and NUMA nodes of all these claims together."""
    cpusets = [cpuset_of(claim.status.allocation) for claim in claims if claim.status.allocation]
    return Cpuset(*(frozenset().union(*sets) for sets in zip(*cpusets, strict=True)))


def reach() -> Cpuset:
    """Return the CPUs and NUMA nodes that this process may use as it is."""
    status = Path("/proc/self/status").read_text(errors="replace")
    allowed = re.search(r"^Mems_allowed_list:\s*(\S+)", status, re.MULTILINE)
    numa = parse_cpuset(allowed[1] if allowed else "0")
    return Cpuset(frozenset(os.sched_getaffinity(0)), numa, numa)


async def variables(claims: Sequence[ResourceClaim], host: Host, cdi: Cdi) -> dict[str, str]:
    """Return Moorage's variables for these claims, and their drivers'. Raises `Unprepared`."""
    cpuset = joint_cpuset(claims)
    found = {} if host.gpus is None else visibility.variables([])
    results = [
        (claim.metadata.uid, result)
        for claim in claims
        if claim.status.allocation
        for result in claim.status.allocation.devices.results
        if result.driver != DRIVER
    ]
    deadline = anyio.current_time() + cdi.seconds
    for uid, driver in dict.fromkeys((uid, result.driver) for uid, result in results):
        if driver != gpus.DRIVER and driver not in cdi.exempt:
            found |= await _awaited(cdi.folder, uid, driver, deadline)
    if cards := [_card(host, result) for _, result in results if result.driver == gpus.DRIVER]:
        found |= visibility.variables(list(dict.fromkeys(cards)))
    return found | {
        "MOORAGE_ALLOCATED_CPUS": format_cpuset(cpuset.cpus),
        "MOORAGE_ALLOCATED_NUMA_NODES": format_cpuset(cpuset.numa),
        "MOORAGE_ALLOCATED_DEVICES": ",".join(
            f"{r.driver}/{r.pool}/{r.device}" for _, r in results
        ),
    }


def _card(host: Host, result: DeviceResult) -> gpus.Gpu:
    if not (card := (host.gpus or {}).get(result.device)):
        raise Unprepared(f"its device {result.device} is no longer offered")
    return card


async def _awaited(folder: Path, uid: str, driver: str, deadline: float) -> dict[str, str]:
    while (prepared := _prepared(folder, uid, driver)) is None:
        if anyio.current_time() >= deadline:
            raise Unprepared(
                f"{driver} has not prepared its devices: it wrote no CDI spec in {folder}. "
                "Its log may say why. If it is slow, raise --cdi-wait; "
                f"if it never writes a spec, give --no-cdi {driver}"
            )
        await anyio.sleep(_POLL_SECONDS)
    return prepared


def _prepared(cdi: Path, uid: str, driver: str) -> dict[str, str] | None:
    """Drivers name a claim's spec after the claim's UID, and its kind after themselves."""
    for path in sorted(cdi.glob(f"*{uid}*")):
        decode = {".json": msgspec.json.decode, ".yaml": msgspec.yaml.decode}.get(path.suffix)
        try:
            spec = msgspec.convert(decode(path.read_bytes()), _Spec) if decode else _Spec()
        except (OSError, ValueError, msgspec.DecodeError):
            continue  # it may be half written
        if spec.kind.partition("/")[0] in (driver, f"k8s.{driver}"):
            edits = spec.container_edits, *(device.container_edits for device in spec.devices)
            pairs = (line.partition("=") for each in edits for line in each.env if "\0" not in line)
            return {name: value for name, _, value in pairs if name}
    return None
