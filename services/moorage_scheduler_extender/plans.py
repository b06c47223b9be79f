"""Finds victims that the cluster would let go, before any is evicted."""

from collections.abc import Callable, Mapping

from moorage_scheduler_extender.evictions import Evictions
from moorage_schemas.causes import Cause, cause
from moorage_schemas.core import Pod
from moorage_schemas.meta import Key
from moorage_solver.gangs.preemption import PreemptionPlan

_MOST_PLANS = 8  # each without the victims that were refused


async def rehearsed(
    evictions: Evictions, plan: Callable[[], PreemptionPlan | None], immune: set[Key]
) -> PreemptionPlan | Cause | None:
    """Return a plan that passed a dry run, or what is in the way of evicting, if anything is.

    `plan` spares the `immune` pods, which are added to. They are kept only if the plans run out,
    so that the next call gets further.
    """
    obstacle: Cause | None = None
    passed = set[str]()
    for _ in range(_MOST_PLANS):
        found = plan()
        uids = {pod.metadata.uid for pod in doomed_by(found).values()} if found else set()
        if found is None or uids <= passed:
            if found is None and immune and not obstacle:
                obstacle = cause("nobody-evicted", reason=cause("victims-immune"))
            immune.clear()
            return found or obstacle
        # The cluster moves on during a rehearsal, so the plan is made again after it.
        if refused := await evictions.rehearse([u for u in found.victims if not u.is_leaving]):
            immune.update(refused)
            obstacle = obstacle or cause("nobody-evicted", reason=first_of(refused))
        else:
            passed = uids
    return obstacle or cause("nobody-evicted-yet", reason=cause("victims-keep-changing"))


def doomed_by(room: PreemptionPlan) -> dict[Key, Pod]:
    return {k: pod for unit in room.victims if not unit.is_leaving for k, pod in unit.pods.items()}


def first_of(refused: Mapping[Key, str]) -> Cause:
    key = next(iter(refused))
    return cause("eviction-refused", victim=key, error=refused[key].rstrip("."))
