"""Audits a fleet as it stands: what is free, what is badly placed, and what would be gained."""

from collections.abc import Callable, Hashable, Iterator

from moorage_ledger.lifecycle import composites
from moorage_ledger.planning import advice, alignment, inventory, jobs
from moorage_ledger.planning.inventory import Inventory
from moorage_ledger.planning.jobs import Job
from moorage_ledger.planning.report import Report, Unowned, Waiting
from moorage_ledger.planning.trial import Trial, scratch
from moorage_ledger.scheduling.why_waiting import why_waiting
from moorage_ledger.state.state import State
from moorage_schemas.causes import Cause, cause, render, summary
from moorage_schemas.core import Pod
from moorage_schemas.meta import Key, timestamp
from moorage_solver.devices import DeviceId
from moorage_solver.pods.standing import claim_keys, gang_of, nominee_of, pod_key, priority_of
from moorage_solver.ranking.neighbour_bars import relations_of

_FITS = cause("fits-now")


def audit(
    state: State, label: str | None, on_step: Callable[[float], None] = lambda done: None
) -> Report:
    """Return the report on a fleet. Its nodes are grouped by a label, or by one that seems apt."""
    fleet = state.fleet
    for key in [each for each in state.objects if each.kind == "PodGroup"]:
        with Trial(state).editing() as draft:
            composites.adopt(draft, key)
    counted = Inventory(fleet)
    label = counted.telling_label() if label is None else label
    waiting, stuck = _waiting(state)
    spread = alignment.spreads(state)
    possible, repacked = alignment.repack(state, on_step)
    levels = {key: each.level for key, each in spread.items()}
    improvable = {key: level for key, level in levels.items() if possible.get(key, level) < level}
    return Report(
        time=timestamp(state.time),
        nodes=len(fleet.domains),
        pods=len(fleet.placed_pods.pods),
        classes=counted.classes(),
        whole_nodes_free=len(inventory.whole_nodes_free(fleet)),
        label=label,
        domains=counted.domains(label),
        teams=counted.teams(),
        room=counted.room(label),
        multi_device_pods=len(spread),
        improvable=len(improvable),
        misaligned=alignment.misaligned(state, spread, possible),
        held_twice=sorted(map(str, _held_twice(state))),
        unowned=list(_unowned(state)),
        stranded=counted.stranded(),
        waiting=waiting,
        repacked=repacked,
        advice=advice.advise(state, stuck, improvable),
    )


def _held_twice(state: State) -> Iterator[DeviceId]:
    for device, holding in state.fleet.holdings.items():
        if holding.whole and sum(holding.claims.values()) > 1:
            yield device


def _unowned(state: State) -> Iterator[Unowned]:
    """A waiting pod is no owner, unless it is about to be bound."""
    used = {key for pod in state.fleet.placed_pods.pods.values() for key in claim_keys(pod)}
    for key, claim in sorted(state.fleet.claims.items()):
        users = (state.with_uid(each.uid) for each in claim.status.reserved_for)
        is_reserved = any(
            each and isinstance(each.view, Pod) and not each.view.finished for each in users
        )
        if claim.status.allocation and key not in used and not is_reserved:
            results = (
                each for each in claim.status.allocation.devices.results if not each.admin_access
            )
            if devices := [str(DeviceId(each.driver, each.pool, each.device)) for each in results]:
                yield Unowned(key.path, devices)


def _waiting(state: State) -> tuple[list[Waiting], dict[Key, Job]]:
    """Return why pods wait, and a job of each group that room would help, most urgent first."""
    views = ((key, entry.view) for key, entry in state.objects.items())
    pods = [(key, pod) for key, pod in views if isinstance(pod, Pod) and pod.waiting]
    pods.sort(key=lambda each: (-priority_of(each[1]), each[1].metadata.creation_timestamp))
    causes: dict[Hashable, Cause] = {}
    groups: dict[Cause, Waiting] = {}
    stuck: dict[Key, Job] = {}
    for key, pod in pods:
        if (like := gang_of(pod) or _looks(state, pod)) not in causes:
            why = why_waiting(scratch(state), key, pod)
            causes[like] = why = _FITS if why.code.endswith("next-in-line") else why
            if why is not _FITS and (job := jobs.waiting(scratch(state), nominee_of(pod))):
                stuck[nominee_of(pod)] = job
        why = causes[like]
        if (brief := _in_brief(why)) not in groups:
            text = render(brief) if brief.details else summary(why)
            groups[brief] = Waiting(" ".join(text.split()).rstrip("."), [], render(why))
        groups[brief].pods.append(key.path)
    return sorted(groups.values(), key=lambda each: -len(each.pods)), stuck


def _in_brief(why: Cause) -> Cause:
    """Return the gist of a cause. That of a gang says too little without how many would fit."""
    kept = {"gang-does-not-fit": 1, "gang-undecided": 2}.get(why.code, 0)
    return why.gist.with_details(*why.details[:kept])


def _looks(state: State, pod: Pod) -> Hashable:
    """Return what is equal for pods that wait for the same cause."""
    key = pod_key(pod)
    [pending] = jobs.pending(scratch(state), [key])
    claims = list(pending.claims.found.values())
    found = pending.claims.blocked(pod) or state.placer.demand(pod, claims)
    quota = state.fleet.quotas.limits(pod.metadata.namespace) and pod.metadata.namespace
    queue = state.fleet.queues.account_of(pod).name if state.fleet.queues else None
    return found, quota, queue, relations_of(state.fleet, pod), tuple(pending.claims.managed)
