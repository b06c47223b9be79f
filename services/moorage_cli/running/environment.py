"""What a pod's claims give to a command: CPUs, NUMA nodes and variables."""

from collections.abc import Sequence
from pathlib import Path

import anyio
import msgspec
from msgspec import Struct

from moorage_cli import output
from moorage_schemas.resource import ResourceClaim
from moorage_topology.compute import DRIVER, Cpuset, cpuset_of
from moorage_topology.cpuset import format_cpuset

_POLL_SECONDS = 0.05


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


async def variables(claims: Sequence[ResourceClaim], cdi: Path, patience: float) -> dict[str, str]:
    """Return Moorage's variables for these claims, and those in their drivers' CDI specs."""
    cpuset = joint_cpuset(claims)
    found: dict[str, str] = {}
    results = [
        (claim.metadata.uid, result)
        for claim in claims
        if claim.status.allocation
        for result in claim.status.allocation.devices.results
        if result.driver != DRIVER
    ]
    deadline = anyio.current_time() + patience
    for uid, driver in dict.fromkeys((uid, result.driver) for uid, result in results):
        while (prepared := _prepared(cdi, uid, driver)) is None and anyio.current_time() < deadline:  # noqa: ASYNC110
            await anyio.sleep(_POLL_SECONDS)
        if prepared is None:
            output.note(f"warning: {driver} wrote no CDI spec in {cdi}, so it sets no variables")
        found |= prepared or {}
    return found | {
        "MOORAGE_ALLOCATED_CPUS": format_cpuset(cpuset.cpus),
        "MOORAGE_ALLOCATED_NUMA_NODES": format_cpuset(cpuset.numa),
        "MOORAGE_ALLOCATED_DEVICES": ",".join(
            f"{r.driver}/{r.pool}/{r.device}" for _, r in results
        ),
    }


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
