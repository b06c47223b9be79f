"""How close together running pods' devices are, how close they could be, and would have been."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from moorage_ledger.planning import inventory, jobs
from moorage_ledger.planning.jobs import Job
from moorage_ledger.planning.report import Misaligned, Repacked
from moorage_ledger.state.state import State
from moorage_schemas.core import Pod
from moorage_schemas.meta import Key
from moorage_schemas.resource import Allocation
from moorage_schemas.text import plural
from moorage_solver.devices import DeviceId
from moorage_solver.fleet.overlay import overlay
from moorage_solver.gangs.members import GangConstraints
from moorage_solver.inventory.device_view import Reads, device_view_of, localities
from moorage_solver.levels import BY_NAME, Level
from moorage_solver.masks import bits, mask_of
from moorage_solver.pods.demand import ALIGN, Demand
from moorage_solver.pods.placement import Placement
from moorage_solver.pods.standing import claim_keys, gang_of, node_of
from moorage_solver.search.alignment import Alignment, measure


class DeviceSpread(NamedTuple):
    """How far apart the devices of a running pod are."""

    level: Level
    words: str
    is_in_doubt: bool  # they are on several PCIe roots, and no driver says on which NUMA nodes


def spreads(state: State) -> dict[Key, DeviceSpread]:
    """Return the running pods that have several devices, which say where they are."""
    found = ((key, spread_of(state, pod)) for key, pod in state.fleet.placed_pods.pods.items())
    return {key: spread for key, spread in found if spread}


def misaligned(
    state: State, spread: dict[Key, DeviceSpread], possible: dict[Key, Level]
) -> list[Misaligned]:
    """Return the pods that could be closer, the furthest first, and then those in doubt."""
    pods, found = state.fleet.placed_pods.pods, []
    for key, (level, words, is_in_doubt) in spread.items():
        best = min(level, possible.get(key, level))
        if best < level or is_in_doubt:
            entry = Misaligned(key.path, str(level), str(best), node_of(pods[key]), words)
            found.append(((best == level, -level, best, key), entry))
    return [entry for _, entry in sorted(found, key=lambda each: each[0])]


def closest(state: State) -> dict[Key, Level]:
    """Return how close each running pod's devices could be, were all such pods off the fleet."""
    pods = {k: pod for k, pod in inventory.holders(state.fleet) if jobs.can_restart(state, pod)}
    with overlay(state.fleet) as what_if:
        what_if.restart(pods)
        return dict(_on_emptied_fleet(state, pods))


def repack(state: State, on_step: Callable[[float], None]) -> tuple[dict[Key, Level], Repacked]:
    """Take every pod that holds devices off the fleet, and place them again as they came.

    Return how close each one's devices could be on the emptied fleet, and what came of it.
    """
    fleet, possible = state.fleet, closest(state)
    # One that fits nowhere even then, as on a node that has since been cordoned, stays put.
    pods = {key: fleet.placed_pods.pods[key] for key in possible}
    groups: dict[Key, dict[Key, Pod]] = {}
    born = {
        k: (pod.metadata.creation_timestamp, state.objects[k].created) for k, pod in pods.items()
    }
    for key in sorted(pods, key=born.__getitem__):
        groups.setdefault(gang_of(pods[key]) or key, {})[key] = pods[key]
    apart = unplaced = 0
    with overlay(fleet) as what_if:
        what_if.restart(pods)
        for done, own in enumerate(groups.values()):
            on_step(done / len(groups))
            job = jobs.restarted(state, own, what_if)
            for member in job.members:
                fleet.note_demand(member.pod, list(member.claims.values()))
            if (placements := job.place(state)) is None:
                unplaced += len(own)
                continue
            job.arrive(what_if, placements)
            apart += sum(
                possible[key] < level_of(each) < Level.UNKNOWN
                for key, each in placements.items()
                if _cares(own[key])
            )
        return possible, Repacked(len(inventory.whole_nodes_free(fleet)), apart, unplaced)


def level_of(placement: Placement) -> Level:
    """Return how close the devices of a placement are."""
    return BY_NAME.get(placement.aligned, Level.SINGLE_DEVICE)


def _on_emptied_fleet(state: State, pods: dict[Key, Pod]) -> Iterator[tuple[Key, Level]]:
    known: dict[object, Level | None] = {}
    for key, pod in pods.items():
        [member] = jobs.restarted_members(state, {key: pod})
        demand = state.placer.demand(member.pod, list(member.claims.values()))
        if isinstance(demand, Demand):
            if demand not in known:
                placements = Job([member], GangConstraints()).place(state)
                known[demand] = level_of(placements[key]) if placements else None
            if (level := known[demand]) is not None:
                yield key, level


def _cares(pod: Pod) -> bool:
    return pod.metadata.annotations.get(ALIGN) != "none"


def is_worse(state: State, pod: Pod, placement: Placement) -> bool:
    """Tell whether a running pod would be further apart there, less well linked, or unprepared."""
    if any(each.code == "partitions-not-filled" for each in placement.cause.details):
        return True
    if (spread := spread_of(state, pod)) and level_of(placement) > spread.level:
        return True
    extended = [placement.extended.allocation] if placement.extended else []
    now, _ = _measured(state, node_of(pod), _allocations(state, pod))
    then, _ = _measured(state, placement.node, [*placement.allocations, *extended])
    return _cares(pod) and then.connection > now.connection


def spread_of(state: State, pod: Pod) -> DeviceSpread | None:
    """Return how far apart a running pod's devices are, if it has several and that is known."""
    if not _cares(pod):
        return None
    alignment, has_numa = _measured(state, node_of(pod), _allocations(state, pod))
    level, zones, roots = alignment.level, alignment.zones, alignment.roots
    if level in (Level.SINGLE_DEVICE, Level.UNKNOWN):
        return None
    words = plural(zones, "NUMA node") if has_numa and zones > 1 else plural(roots, "PCIe root")
    if level < Level.PCIE_ROOT:
        words = plural(1, level.words)
    return DeviceSpread(level, words, level is Level.NODE and not has_numa)


def _allocations(state: State, pod: Pod) -> Iterator[Allocation]:
    claims = (state.fleet.claims.get(key) for key in claim_keys(pod))
    return (each.status.allocation for each in claims if each and each.status.allocation)


def _measured(state: State, node: str, allocations: Iterable[Allocation]) -> tuple[Alignment, bool]:
    """Return the alignment of some devices of a node, and whether their NUMA nodes are known."""
    fleet, aliases = state.fleet, state.settings.locality_aliases
    results = (r for each in allocations for r in each.devices.results if not r.admin_access)
    held = {DeviceId(each.driver, each.pool, each.device) for each in results}
    if len(held) < 2:
        return Alignment(), False
    node_info = fleet.nodes[node]
    own, network = fleet.device_sets(node_info)
    mask = mask_of(each.id in held for each in own.devices)
    view = device_view_of(own, network, Reads(), aliases, node_info.layout, True)
    places = localities(own, aliases, node_info.layout)
    return measure(view, [mask]), all(places[index].at(Level.NUMA) for index in bits(mask))
