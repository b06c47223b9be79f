"""Puts kube-scheduler's questions about a pod without an assignment to the solver. No I/O."""

from collections.abc import Collection, Mapping
from itertools import chain

from moorage_ledger.cluster import binds
from moorage_ledger.state.state import State
from moorage_schemas.core import Pod
from moorage_solver.placer.placer import Verdict
from moorage_solver.pods.placement import Placement, Unplaced

MAX_SCORE = 10  # the most that kube-scheduler takes from an extender


def place(state: State, pod: Pod, nodes: Collection[str]) -> Placement | Unplaced:
    """Return the best of some nodes that have passed kube-scheduler's checks."""
    claims = binds.resolve_claims(state, pod)
    if isinstance(claims, Unplaced):
        return claims
    return state.placer.place(pod, list(claims.values()), nodes)


def verdicts(state: State, pod: Pod, nodes: Collection[str]) -> dict[Verdict, list[str]]:
    """Return how well each of those nodes suits the pod, if it does at all."""
    claims = binds.resolve_claims(state, pod)
    if isinstance(claims, Unplaced):
        return {}
    return state.placer.fitting(pod, list(claims.values()), nodes)


def admitting(state: State, pod: Pod, nodes: Collection[str]) -> list[str] | Unplaced:
    """Return the nodes whose kubelets would admit a pod, and that are not held for another."""
    if not (fitting := verdicts(state, pod, nodes)):
        outcome = place(state, pod, nodes)  # only a placement shows why not
        return outcome if isinstance(outcome, Unplaced) else [outcome.node]
    best = min(verdict.rank for verdict in fitting)
    return list(chain.from_iterable(fitting[each] for each in fitting if each.rank == best))


def scores(fitting: Mapping[Verdict, list[str]]) -> dict[str, int]:
    """Spread the policy's order evenly over kube-scheduler's range. Other nodes score 0."""
    found: dict[str, int] = {}
    for position, verdict in enumerate(sorted(fitting, reverse=True)):
        if position and (score := MAX_SCORE * position // (len(fitting) - 1)):
            found |= dict.fromkeys(fitting[verdict], score)
    return found
