"""When a placed pod began, and when it will have ended at the latest."""

from contextlib import suppress

from moorage_schemas.core import Pod
from moorage_schemas.loose import read
from moorage_schemas.meta import condition, milliseconds

_DEFAULT_GRACE = 30  # seconds
_LONGEST = 2**31


def deadline_of(pod: Pod) -> int:
    """Return for how many seconds a pod may run, or 0 if it may for ever."""
    return min(max(0, read(pod.spec.active_deadline_seconds, int, 0)), _LONGEST)


def placed_at(pod: Pod) -> int:
    """Return when a pod got its node, or when it was created if that is not known."""
    scheduled = condition(pod.status.conditions, "PodScheduled")
    text = (scheduled and scheduled.last_transition_time) or pod.metadata.creation_timestamp
    return milliseconds(text) if text else 0


def lasts(pod: Pod, *, in_cluster: bool) -> int | None:
    """Return the most milliseconds for which a pod can hold its room, if it has a deadline.

    A kubelet only begins to stop it at the deadline.
    """
    if not (seconds := deadline_of(pod)):
        return None
    if in_cluster:
        grace = read(pod.spec.termination_grace_period_seconds, int, _DEFAULT_GRACE)
        seconds += min(max(0, grace), _LONGEST)
    return 1000 * seconds


def ends_at(pod: Pod, *, in_cluster: bool) -> int | None:
    """Return when a placed pod will have ended, if it has a deadline."""
    if (longest := lasts(pod, in_cluster=in_cluster)) is None:
        return None
    start = placed_at(pod)
    if in_cluster:
        with suppress(ValueError):  # it has not started
            start = max(start, milliseconds(read(pod.status.start_time, str, "")))
    return start + longest
