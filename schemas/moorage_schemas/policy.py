"""The kind of the `policy` group that bears on evictions."""

from typing import Any

from moorage_schemas.meta import Condition, Model, Object
from moorage_schemas.neighbours import LabelSelector


class DisruptionBudgetSpec(Model, frozen=True):
    """Each of the two amounts is a number of pods, or a text such as `50%`."""

    selector: LabelSelector | None = None
    min_available: Any = None
    max_unavailable: Any = None
    unhealthy_pod_eviction_policy: str = ""


class DisruptionBudgetStatus(Model, frozen=True):
    """What a cluster's controller had counted when the object was dumped."""

    observed_generation: int = 0
    disrupted_pods: dict[str, str] = {}
    disruptions_allowed: int | None = None
    current_healthy: int = 0
    desired_healthy: int = 0
    expected_pods: int = 0
    conditions: tuple[Condition, ...] = ()


class PodDisruptionBudget(Object, frozen=True):
    """Says how many of some pods should stay."""

    spec: DisruptionBudgetSpec = DisruptionBudgetSpec()
    status: DisruptionBudgetStatus = DisruptionBudgetStatus()
