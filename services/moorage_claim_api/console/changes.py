"""What has happened of late: in the cell, to a node's pods, and in preemptions."""

from collections.abc import Iterator

from moorage_claim_api.console.visibility import Visibility
from moorage_ledger.facts import facts_between
from moorage_schemas.facts import Fact, PodFinished, PodGone, PodPreempted, PodUnplaced
from moorage_schemas.meta import Json, Key, timestamp
from moorage_store.history import History
from moorage_store.read_models import Version

RECENT_SPAN = 50_000  # events that are searched for a team's changes, or for preemptions
_RECENT = 30
_MOST = 200
_LISTED = ("Pod", "ResourceClaim", "Node")


async def recent(past: History, first: int, at: int, visibility: Visibility) -> list[Json]:
    """Return the latest changes to pods, claims and nodes, the newest first."""
    after = max(first, at - RECENT_SPAN)
    return [
        {"seq": each.seq, "event": each.event, "reason": each.reason, "node": each.node}
        | _key(each)._asdict()
        for each in await past.of_namespaces(visibility.namespaces, after, at, _RECENT)
        if each.kind in _LISTED
    ]


async def departures(
    past: History, node: str, after: int, at: int, visibility: Visibility
) -> list[Json]:
    """Return the steps of a node's history in which pods were preempted, ended or left."""
    steps = []
    for abridged in await past.of_pods_on(node, at, 2 * _MOST):
        if abridged.seq > after and visibility.sees(abridged.namespace):
            version = await past.whole(abridged)
            if said := [words for f in _facts(version) if (words := _leaving(f, node, visibility))]:
                how = {
                    "event": "departed",
                    "summary": ", and ".join(said),
                    "sender": version.sender,
                }
                when = {"seq": version.seq, "time": timestamp(version.time)}
                steps.append(_key(version)._asdict() | how | when)
    return steps


async def preemptions(
    past: History, first: int, at: int, team: str, visibility: Visibility
) -> list[Json]:
    """Return who took whose place, the newest first. Another team's pod or gang is None."""
    found = []
    for abridged in await past.of_victims(max(first, at - RECENT_SPAN), at, 2 * _MOST):
        version = await past.whole(abridged)
        for fact in _facts(version):
            if isinstance(fact, PodPreempted):
                parties = _key(version), _preemptor(fact)
                victim, by = map(visibility.subject, parties)
                if any(each and team in ("", each["namespace"]) for each in (victim, by)):
                    when = {"seq": version.seq, "time": version.time}
                    found.append({"victim": victim, "by": by, "node": fact.node} | when)
    return found


def _facts(version: Version) -> Iterator[Fact]:
    yield from facts_between(_key(version), version.previous_body, version.body)
    if version.event == "deleted":
        yield from facts_between(_key(version), version.body, None)


def _leaving(fact: Fact, node: str, visibility: Visibility) -> str:
    match fact:
        case PodPreempted() if fact.node == node:
            by = _preemptor(fact)
            name = (
                f"{by.kind.lower()} {by.path}" if visibility.sees(by.namespace) else "another team"
            )
            return f"was preempted by {name}"
        case PodFinished() if fact.node == node:
            return fact.phase.lower()
        case PodGone() | PodUnplaced() if fact.node == node:
            return "left"
    return ""


def _preemptor(fact: PodPreempted) -> Key:
    return Key(fact.by.kind, fact.by.namespace, fact.by.name)


def _key(version: Version) -> Key:
    return Key(version.kind, version.namespace, version.name)
