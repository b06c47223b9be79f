"""What one caller may see of other people's work."""

from collections.abc import Collection
from dataclasses import dataclass

from moorage_claim_api.console.picture import FREE, TAINTED
from moorage_schemas.causes import conditions
from moorage_schemas.meta import Json, Key

OTHER_TEAM = "*"


@dataclass(frozen=True)
class Visibility:
    namespaces: Collection[str] | None  # None for all

    def sees(self, namespace: str) -> bool:
        """What is in no namespace is there for all to see."""
        return self.namespaces is None or not namespace or namespace in self.namespaces

    def count(self, keys: Collection[Key]) -> int:
        return len(keys) if self.namespaces is None else sum(self.sees(k.namespace) for k in keys)

    def owner(self, owner: str) -> str:
        """Of a run of devices."""
        return owner if owner in (FREE, TAINTED) or self.sees(owner) else OTHER_TEAM

    def text(self, explanation: Json) -> str:
        """An explanation names those who are in the way."""
        return conditions.told(explanation, self.namespaces)
