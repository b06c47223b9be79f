"""Waiting and running jobs, as the page takes them."""

import heapq
from collections import Counter, OrderedDict
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice, zip_longest

from moorage_claim_api.console.jobs import Turn
from moorage_claim_api.console.picture import Picture
from moorage_claim_api.console.visibility import Visibility, subject_of
from moorage_ledger.scheduling.gang_roles import RoleMembers
from moorage_ledger.scheduling.gang_terms import GangTerms
from moorage_schemas.causes import conditions
from moorage_schemas.core import Pod
from moorage_schemas.meta import Json, Key, condition
from moorage_solver.pods.standing import node_of, reserved_node
from moorage_store.history import History

MAX_JOBS = 100
_MOST_NAMED = 8  # nodes or domains of one job
_MOST_ROLES = 32
_MOST_KEPT = 4096


class Work:
    """Lists the jobs of a picture, and says how old the reason of each waiting one is."""

    def __init__(self, past: History) -> None:
        self._past = past
        self._explained: OrderedDict[tuple[Key, int], Json] = OrderedDict()  # by the pod's version

    async def waiting(self, picture: Picture, team: str, visibility: Visibility) -> Json:
        """Return the jobs that wait, queue by queue. Of too many, each queue's next are kept."""
        turns, lines = _own(picture.jobs.waiting, team, visibility), dict[str, list[Turn]]()
        for turn in turns:
            lines.setdefault(_queue(picture, turn.job), []).append(turn)
        heads = (heapq.nsmallest(MAX_JOBS, line) for _, line in sorted(lines.items()))
        shown = islice(filter(None, chain.from_iterable(zip_longest(*heads))), MAX_JOBS)
        jobs = [_job(picture, t) | await self._reason(picture, t.job, visibility) for t in shown]
        return {"count": len(turns), "jobs": sorted(jobs, key=lambda job: job["queue"])}

    def running(self, picture: Picture, team: str, visibility: Visibility) -> Json:
        """Return the jobs that run: the most urgent first, and then the oldest."""
        turns = _own(picture.jobs.running, team, visibility)
        shown = heapq.nsmallest(MAX_JOBS, turns)
        return {"count": len(turns), "jobs": [_job(picture, turn) for turn in shown]}

    async def one(self, picture: Picture, subject: Key, visibility: Visibility) -> Json | None:
        """Return the gang that the page names, with its pods, if it has any that have not ended."""
        jobs, named = picture.jobs, subject._asdict()
        gangs = (j for j in jobs.pods if j.kind == "Gang" and j.namespace == subject.namespace)
        if not (job := next((each for each in gangs if subject_of(each) == named), None)):
            return None
        pods = sorted(jobs.pods[job].items())[:MAX_JOBS]
        members = [key._asdict() | {"node": node_of(pod)} for key, pod in pods]
        reason = await self._reason(picture, job, visibility) if job in jobs.waiting else {}
        return (
            _job(picture, jobs.waiting.get(job) or jobs.running[job]) | reason | {"pods": members}
        )

    async def _reason(self, picture: Picture, job: Key, visibility: Visibility) -> Json:
        """Return why a job waits, as its member that was told last has it, and when that was."""
        objects = picture.state.objects
        said = (
            (objects[key].seq, key, scheduled.message)
            for key, pod in picture.jobs.pods[job].items()
            if pod.waiting and (scheduled := condition(pod.status.conditions, "PodScheduled"))
        )
        seq, key, message = max(said, default=(0, job, ""))
        if not message:
            return {"explanation": "", "asOf": None}
        if (key, seq) not in self._explained:
            version = await self._past.last_explained(key, picture.seq)
            self._explained[key, seq] = {"asOf": version and version.time}
            if len(self._explained) > _MOST_KEPT:
                self._explained.popitem(last=False)
        why = conditions.stored_with(message, objects[key].body)
        return {"explanation": visibility.text(why)} | self._explained[key, seq]


def _own(turns: Mapping[Key, Turn], team: str, visibility: Visibility) -> list[Turn]:
    if not team and visibility.namespaces is None:
        return list(turns.values())
    own = (turn for job, turn in turns.items() if team in ("", job.namespace))
    return [turn for turn in own if visibility.sees(turn.job.namespace)]


def _queue(picture: Picture, job: Key) -> str:
    books, pod = picture.fleet.queues, next(iter(picture.jobs.pods[job].values()))
    return books.account_of(pod).queue or "" if books else ""


def _job(picture: Picture, turn: Turn) -> Json:
    job, pods = turn.job, picture.jobs.pods[turn.job].values()
    roles: list[Json] = []
    if job in picture.state.gangs:
        roles += islice(_roles(picture, GangTerms(picture.state, job).roles(), 0), _MOST_ROLES)
    return subject_of(job) | {
        "queue": _queue(picture, job),
        "priority": -turn.urgency,
        "since": turn.since,
        "phases": Counter(map(phase_of, pods)),
        "nodes": _some(map(node_of, pods)),
        "reserved": _some(map(reserved_node, pods)),
        "roles": roles,
    }


def phase_of(pod: Pod) -> str:
    """Return in a word where a pod stands that has not finished."""
    if pod.metadata.deletion_timestamp:
        return "terminating"
    return "running" if pod.placed else "waiting"


def _roles(picture: Picture, members: RoleMembers, depth: int) -> Iterator[Json]:
    """Yield a gang itself and then its roles, each with the domains that it runs in."""
    role, domains = members.role, picture.fleet.domains
    label, nodes = role.require or role.prefer, members.running.values()
    yield {
        "name": role.name if depth else "",
        "depth": depth,
        "minimum": role.pods,
        "minimumRoles": role.roles,
        "running": len(members.running),
        "waiting": len(members.waiting),
        "label": label,
        "isRequired": bool(role.require),
        "domains": _some(domains.value(node, label) for node in (nodes if label else ())),
    }
    for _, own in sorted(members.roles.items()):
        yield from _roles(picture, own, depth + 1)


def _some(names: Iterable[str | None]) -> Json:
    distinct = sorted(set(filter(None, names)))
    return {"count": len(distinct), "names": distinct[:_MOST_NAMED]}
