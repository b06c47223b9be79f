"""Says what happened in a ledger, by comparing each version of an object with the one before.

An event's type is only a hint: a claim can gain devices in `created`, and lose them in `deleted`.
So nothing here reads it, except to learn that the object is gone, and old ledgers give the same
facts as new ones. The facts themselves are defined in `moorage_schemas.facts`.

    events    `facts(before, event)`, which picks the comparison for the object's kind
    claims    devices allocated and freed, consumers, and hardware that a claim has lost
    pods      pods placed, finished, preempted and gone
    hardware  nodes, published devices, taints and unplugs
    records   `FactReader`, which goes through whole records, and adds the gangs that they place
"""

from moorage_ledger.facts.events import facts, facts_between
from moorage_ledger.facts.records import FactReader

__all__ = ["FactReader", "facts", "facts_between"]
