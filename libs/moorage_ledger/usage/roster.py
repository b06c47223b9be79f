"""Which queue a pod is in, for readers that have the Queues and not the cell's state."""

from collections.abc import Mapping

from moorage_schemas.queues import Queue
from moorage_solver.pods.standing import Team
from moorage_solver.queues.tree import Tree


class Roster:
    """Sorts teams into one set of Queues, by the allocator's own rule."""

    def __init__(self, queues: Mapping[str, Queue]) -> None:
        self._tree = Tree(queues, named=str, supply=lambda _: None, heeds_past=False)

    def queue_of(self, team: Team) -> str:
        """Return the name of the queue that a team's pods are in, or "" if they are in none."""
        return self._tree.account_for(*team).queue
