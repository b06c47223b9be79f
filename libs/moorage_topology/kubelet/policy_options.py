"""The policy options of the kubelet's CPU and Topology Managers, as an NRT's attributes give them.

Each option is one attribute, named as the upstream scheduler plugin asks of exporters:
`prefer-closest-numa-nodes` is `topologyManagerOptionPreferClosestNumaNodes`.
"""

import re
from collections.abc import Mapping

from msgspec import Struct

from moorage_schemas.nrt import NodeResourceTopology, Zone
from moorage_schemas.quantity import UNIT, nanos
from moorage_topology.cpuset import parse_cpuset
from moorage_topology.nrt import (
    CORES,
    CPU_OPTION,
    FULL_PCPUS_ONLY,
    PREFER_CLOSEST,
    RESERVED_SIBLINGS,
    THREADS_PER_CORE,
    TOPOLOGY_OPTION,
    attributes_of,
    cpu_sets,
    numa_id,
    numa_zones,
)
from moorage_topology.zones import CPU, CPU_IDS

Distances = tuple[tuple[int, ...], ...]

# The spellings that Go's ParseBool takes, and so the kubelet.
_BOOLEANS = dict.fromkeys(("1", "t", "T", "true", "True", "TRUE"), "true")
_BOOLEANS |= dict.fromkeys(("0", "f", "F", "false", "False", "FALSE"), "false")
_USUAL_THREADS = 2
_MAX_ZONES = 64  # the width of the kubelet's masks
_MAX_NAMED = 8
_MAX_NAME = 80


class PolicyOptions(Struct, frozen=True):
    """What the options change about admission. Zones are in the order of their ids."""

    # With `full-pcpus-only`: the count that exclusive CPUs come in, and for each zone the
    # allocatable CPUs that do not count because they share a core with a reserved one.
    threads_per_core: int = 0
    reserved_siblings: tuple[int, ...] = ()
    distances: Distances = ()  # with `prefer-closest-numa-nodes`
    unpredicted: tuple[str, ...] = ()  # the other options that are on

    @property
    def caveat(self) -> str:
        """Return a clause that names the options that are not predicted, or "" if none is on."""
        if not self.unpredicted:
            return ""
        names = ", ".join(self.unpredicted[:_MAX_NAMED])
        more = len(self.unpredicted) - _MAX_NAMED
        rest = f" and {more} more" if more > 0 else ""
        return f"the kubelet has policy options that Moorage does not predict: {names}{rest}"


def option_attributes(prefix: str, options: Mapping[str, str]) -> dict[str, str]:
    """Return one manager's options as attributes, with booleans spelled `true` and `false`."""
    return {
        prefix + "".join(map(str.capitalize, name.split("-"))): _BOOLEANS.get(value, value)
        for name, value in sorted(options.items())
    }


def options_of(nrt: NodeResourceTopology) -> PolicyOptions:
    """Return the options that are on, of an object that has no `problems`."""
    stated = attributes_of(nrt)
    on = {
        name: setting
        for name, value in stated.items()
        if name.startswith((CPU_OPTION, TOPOLOGY_OPTION))
        and (setting := _BOOLEANS.get(value, value)) != "false"
    }
    if not on:
        return PolicyOptions()
    zones, threads, siblings = numa_zones(nrt), 0, []
    distances: Distances = ()
    if on.get(FULL_PCPUS_ONLY) == "true":
        del on[FULL_PCPUS_ONLY]
        threads = _count(stated, THREADS_PER_CORE) or _threads_per_core(zones)
        siblings = [_reserved_siblings(zone, threads) for zone in zones.values()]
    if on.get(PREFER_CLOSEST) == "true" and (distances := _distances(zones)):
        del on[PREFER_CLOSEST]
    unpredicted = sorted(_spelled(name, value) for name, value in on.items())
    return PolicyOptions(threads, tuple(siblings), distances, tuple(unpredicted))


def _spelled(attribute: str, value: str) -> str:
    """Return the option as the kubelet's configuration spells it."""
    words = attribute.removeprefix(CPU_OPTION).removeprefix(TOPOLOGY_OPTION)
    name = re.sub("(?<=.)(?=[A-Z])", "-", words).lower()
    return (name if value == "true" else f"{name}={value}")[:_MAX_NAME]


def _count(attributes: Mapping[str, str], name: str) -> int | None:
    text = attributes.get(name, "")
    return int(text) if re.fullmatch("[0-9]{1,4}", text) else None


def _threads_per_core(zones: Mapping[int, Zone]) -> int:
    """Return the threads of a core, or two for an exporter that lists no cores.

    Nobody turns `full-pcpus-only` on for cores of one thread.
    """
    listed = (attributes_of(zone).get(CORES, "") for zone in zones.values())
    cores = [core for text in listed for core in cpu_sets(text)]
    return sum(map(len, cores)) // len(cores) if cores else _USUAL_THREADS


def _reserved_siblings(zone: Zone, threads: int) -> int:
    has = attributes_of(zone)
    if (stated := _count(has, RESERVED_SIBLINGS)) is not None:
        return stated
    if CORES in has and CPU_IDS in has:
        offered = parse_cpuset(has[CPU_IDS])
        return sum(len(core & offered) for core in cpu_sets(has[CORES]) if not core <= offered)
    allocatable = sum(
        nanos(resource.allocatable) for resource in zone.resources if resource.name == CPU
    )
    return allocatable // UNIT % threads  # the fewest that there can be


def _distances(zones: Mapping[int, Zone]) -> Distances:
    """Return the distance between each two zones, or nothing if any is unknown."""
    if len(zones) > _MAX_ZONES:
        return ()
    rows = []
    for numa, zone in zones.items():
        costs = {numa: 0} | {numa_id(cost.name): cost.value for cost in zone.costs}
        if not zones.keys() <= costs.keys():
            return ()
        rows.append(tuple(costs[other] for other in zones))
    return tuple(rows)
