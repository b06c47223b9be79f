"""Narrows a demand that names its devices, as by a UUID, to the few nodes that have them.

Such a demand is like no other, so a ranking of its own would serve one pod. It cannot fit on the
other nodes, but they still count: a selector that fails on one ends the attempt, and a pod that
waits is told about them all. There a stand-in demand, which all such pods share, answers for it.
"""

from functools import lru_cache, partial
from typing import NamedTuple

from msgspec.structs import replace

from moorage_solver.fleet.attribute_index import AttributeIndex
from moorage_solver.fleet.fleet import Fleet
from moorage_solver.pods.demand import Demand, Subrequest
from moorage_solver.selectors import naming
from moorage_solver.selectors.selection import CHEAP, facts_of

_MOST_NODES = 8  # each is judged anew for every pod
_SMALL_FLEET = 32  # nodes, which are as quickly ranked
_MOST_INDEXES = 64
_BLIND_POLICY = "spread"  # the stand-in is never scored, so it need not follow the workload mix

_Request = tuple[Subrequest, ...]


class Narrowed(NamedTuple):
    """The only nodes on which a demand may fit, and what answers for it on the others."""

    nodes: frozenset[str]
    stand_in: Demand
    blurred: frozenset[str]  # attributes whose strings are all the same to the stand-in


class NamedDevices:
    """Finds the nodes of the devices that demands name. It follows the fleet's changes."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._index = lru_cache(_MOST_INDEXES)(partial(AttributeIndex, fleet))

    def narrowed(self, demand: Demand) -> Narrowed | None:
        """Return the demand's few nodes, if some request of it can be met on no others."""
        if len(self._fleet.domains) <= _SMALL_FLEET:
            return None
        found: dict[str, set[str]] = {}  # the nodes, by the attribute that led to them
        requests = [
            tuple([self._request(request, found) for request in claim.requests])
            for claim in demand.claims
        ]
        if not found or len(nodes := frozenset().union(*found.values())) > _MOST_NODES:
            return None
        claims = (replace(c, requests=r) for c, r in zip(demand.claims, requests, strict=True))
        stand_in = replace(demand, claims=tuple(claims), policy=_BLIND_POLICY)
        selectors = [each.selectors for both in (demand, stand_in) for each in both.subrequests()]
        # Costly selectors spend a search's steps by the number of devices that they tell apart.
        if any(facts_of(each).cost > CHEAP for each in selectors):
            return None
        expressions = [text for each in stand_in.subrequests() for text in each.selectors]
        blurred = (a for a in found if not any(naming.tells_apart(e, a) for e in expressions))
        return Narrowed(nodes, stand_in, frozenset(blurred))

    def _request(self, request: _Request, found: dict[str, set[str]]) -> _Request:
        """Return a request's stand-in and note its nodes, if all its alternatives name devices."""
        stand_ins, named = [], []
        for subrequest in request:
            if not facts_of(subrequest.selectors).required:
                return request
            selectors = list(subrequest.selectors)
            for at, expression in enumerate(subrequest.selectors):
                for attribute, strings in facts_of((expression,)).required:
                    nodes = self._index(attribute).nodes((*strings, naming.NOBODY), _MOST_NODES)
                    if nodes is not None and (text := naming.stand_in(selectors[at], attribute)):
                        selectors[at] = text
                        named.append((attribute, nodes))
            if tuple(selectors) == subrequest.selectors:
                return request
            stand_ins.append(replace(subrequest, selectors=tuple(selectors)))
        for attribute, nodes in named:
            found.setdefault(attribute, set()).update(nodes)
        return tuple(stand_ins)
