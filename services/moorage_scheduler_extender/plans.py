"""Finds victims that the cluster would let go, before any is evicted."""

from collections.abc import Callable, Mapping

from moorage_scheduler_extender.evictions import Evictions
from moorage_schemas.core import Pod
from moorage_schemas.meta import Key
from moorage_solver.gangs.preemption import PreemptionPlan
from moorage_solver.pods.standing import display_name

_MOST_PLANS = 8  # each without the victims that were refused


async def rehearsed(
    evictions: Evictions, plan: Callable[[], PreemptionPlan | None], immune: set[Key]
) -> PreemptionPlan | str:
    """Or what is in the way of evicting, if anything. `plan` spares the `immune` pods.

    Those are added to. They are kept only if the plans run out, so that the next call gets further.
    """
    obstacle, passed = "", set[str]()
    for _ in range(_MOST_PLANS):
        found = plan()
        uids = {pod.metadata.uid for pod in doomed_by(found).values()} if found else set()
        if found is None or uids <= passed:
            if found is None and immune and not obstacle:
                obstacle = "Nobody is evicted for it, since those in its way cannot be evicted."
            immune.clear()
            return found or obstacle
        # The cluster moves on during a rehearsal, so the plan is made again after it.
        if refused := await evictions.rehearse([u for u in found.victims if not u.is_leaving]):
            immune.update(refused)
            obstacle = obstacle or f"Nobody is evicted for it, since {first_of(refused)}"
        else:
            passed = uids
    return obstacle or "Nobody is evicted for it yet: the pods in its way keep changing."


def doomed_by(room: PreemptionPlan) -> dict[Key, Pod]:
    return {k: pod for unit in room.victims if not unit.is_leaving for k, pod in unit.pods.items()}


def first_of(refused: Mapping[Key, str]) -> str:
    key = next(iter(refused))
    return f"{display_name(key)} cannot be evicted: {refused[key].rstrip('.')}."
