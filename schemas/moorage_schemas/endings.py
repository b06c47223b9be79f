"""Why a pod has ended, which its typed view leaves out since no decision reads it."""

from typing import NamedTuple

from moorage_schemas.meta import Json


class Ending(NamedTuple):
    """The `reason` and the `message` of a pod's status. Either may be empty."""

    reason: str = ""
    message: str = ""

    def __str__(self) -> str:
        return ": ".join(filter(None, self))


def ending_of(pod: Json) -> Ending:
    """Return what a pod's status says of its end. Nobody has checked those fields."""
    status = pod.get("status") or {}
    if status.get("phase") not in ("Succeeded", "Failed"):
        return Ending()
    values = (status.get(field) for field in Ending._fields)
    return Ending(*(value if isinstance(value, str) else "" for value in values))
