"""What one caller may see of other people's work."""

from collections.abc import Collection
from dataclasses import dataclass

from moorage_claim_api.console.picture import FREE, TAINTED
from moorage_schemas.causes import conditions
from moorage_schemas.meta import Json, Key

OTHER_TEAM = "*"


@dataclass(frozen=True)
class Visibility:
    """Hides the pods, claims and names of the namespaces that a caller may not see."""

    namespaces: Collection[str] | None  # None for all

    def sees(self, namespace: str) -> bool:
        """Tell whether the caller may see a namespace. All may see what is in none."""
        return self.namespaces is None or not namespace or namespace in self.namespaces

    def count(self, keys: Collection[Key]) -> int:
        """Return how many of these objects the caller may see."""
        return len(keys) if self.namespaces is None else sum(self.sees(k.namespace) for k in keys)

    def owner(self, owner: str) -> str:
        """Return the owner of a run of devices, or `OTHER_TEAM` if the caller may not see it."""
        return owner if owner in (FREE, TAINTED) or self.sees(owner) else OTHER_TEAM

    def text(self, explanation: Json) -> str:
        """Return the text of a message with its cause, without the other teams that it names."""
        return conditions.told(explanation, self.namespaces)
