"""Binds a pod's requests and constraints to the devices of one node."""

from collections.abc import Sequence

from moorage_solver.inventory.device_view import DeviceView
from moorage_solver.pods.demand import ClaimDemand, Subrequest
from moorage_solver.search.eligibility import Eligible
from moorage_solver.search.problem import NodeConstraint, NodeRequest
from moorage_solver.selectors import derived


def rules_of(
    claims: Sequence[ClaimDemand], device_view: DeviceView, requests: Sequence[NodeRequest]
) -> list[NodeConstraint]:
    """Return a rule for each constraint of each claim, in their order."""
    rules: list[NodeConstraint] = []
    made_up: dict[tuple[int, ...], str] = {}
    for constraint in (each for claim in claims for each in claim.constraints):
        name, sources = constraint.attribute, constraint.sources
        if sources is None:
            rules.append(NodeConstraint(name, device_view.values[name], name))
            continue
        exact = dict(zip(sources.expressions, device_view.derived[sources].values, strict=True))
        covered = (
            request for request in requests if len(rules) in (*request.matches, *request.distincts)
        )
        own = (
            (bound.mask, exact[dict(bound.subrequest.derived).get(name, derived.PUBLISHED)])
            for bound in covered
        )
        values = derived.merged(own, distinct=constraint.distinct)
        attribute = made_up.setdefault(values, f"derived {len(made_up)}")
        rules.append(NodeConstraint(attribute, values, name, exact if len(exact) > 1 else None))
    return rules


def node_request_of(
    claims: Sequence[ClaimDemand], claim: int, subrequest: Subrequest, found: Eligible
) -> NodeRequest:
    """Bind a subrequest to the devices that are eligible for it on one node."""
    before = sum(len(each.constraints) for each in claims[:claim])
    rules = [
        (i, c)
        for i, c in enumerate(claims[claim].constraints, before)
        if subrequest.name in c.subrequests
    ]
    matches = tuple(index for index, rule in rules if not rule.distinct)
    # Two shares of one device differ if their requests derive the attribute in different ways.
    mixed = (i for i, c in rules if c.distinct and c.sources and len(c.sources.expressions) > 1)
    deferred = tuple(mixed) if found.charges else ()
    distincts = tuple(index for index, rule in rules if rule.distinct and index not in deferred)
    candidates = found.count, found.free, found.charges
    return NodeRequest(
        claim, subrequest, *candidates, matches, distincts, claims[claim].containers, deferred
    )
