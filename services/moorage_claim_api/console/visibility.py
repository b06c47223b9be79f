"""What one caller may see of other people's work."""

from collections.abc import Collection
from dataclasses import dataclass

from moorage_claim_api.console.tiles import UNHELD
from moorage_schemas.causes import conditions
from moorage_schemas.meta import Json, Key
from moorage_schemas.queues import Queue

OTHER_TEAM = "*"


@dataclass(frozen=True)
class Visibility:
    """Hides the pods, claims and names of the namespaces that a caller may not see."""

    namespaces: Collection[str] | None  # None for all

    def sees(self, namespace: str) -> bool:
        """Tell whether the caller may see a namespace. All may see what is in none."""
        return self.namespaces is None or not namespace or namespace in self.namespaces

    def sees_queue(self, queue: Queue) -> bool:
        """Tell whether the caller sees all, or has a namespace that may use this queue."""
        return self.namespaces is None or any(map(self.sees, queue.spec.namespaces))

    def owner(self, owner: str) -> str:
        """Return the owner of a run of devices, or `OTHER_TEAM` if the caller may not see it."""
        return owner if owner in UNHELD or self.sees(owner) else OTHER_TEAM

    def subject(self, key: Key) -> Json | None:
        """Return a pod, a gang or a claim as the page names it, or None for another team's."""
        return subject_of(key) if self.sees(key.namespace) else None

    def text(self, explanation: Json) -> str:
        """Return the text of a message with its cause, without the other teams that it names."""
        return conditions.told(explanation, self.namespaces)


def subject_of(key: Key) -> Json:
    """Return an object as the page names it. As in `moorage history`, a gang has no dialect."""
    return key._asdict() | {"name": key.name.rpartition("/")[2]}
