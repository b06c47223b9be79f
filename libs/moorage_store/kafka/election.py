"""Elects the leading allocator: whoever a consumer group gives the `commands` partition to.

The election only decides who may try. What keeps two leaders from both writing is fencing.
"""

import time
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager
from typing import Any

import anyio
from aiokafka import ConsumerRebalanceListener
from aiokafka.coordinator.protocol import (
    ConsumerProtocolMemberAssignment,
    ConsumerProtocolMemberMetadata,
)

from moorage_store.kafka.connection import Connection

SESSION_TIMEOUT_MS = 6000  # the least that a broker allows by default


class Candidate(ConsumerRebalanceListener):  # type: ignore[misc]
    """One allocator's member of the consumer group, which knows whether it leads.

    It is also the group's assignor, so that a replica that joins does not unseat the leader.
    """

    name = "moorage-leader"

    def __init__(self, connection: Connection, topic: str, group: str) -> None:
        self.elected = anyio.Event()
        self.deposed = False
        self._topic = topic
        self._leading_since = 0
        self.consumer = connection.consumer(
            group_id=group,
            partition_assignment_strategy=(self,),
            session_timeout_ms=SESSION_TIMEOUT_MS,
            heartbeat_interval_ms=500,
            max_poll_interval_ms=2**31 - 1,  # it never polls
        )
        self.consumer.subscribe([topic], listener=self)

    def on_partitions_revoked(self, revoked: object) -> None:
        """Do nothing, since every rebalance starts with this call, whatever its result."""

    def on_partitions_assigned(self, assigned: Iterable[object]) -> None:
        if assigned:
            self.consumer.pause(*assigned)
            self._leading_since = self._leading_since or time.time_ns()
            self.elected.set()
        elif self.elected.is_set():
            self.deposed, self._leading_since = True, 0

    def metadata(self, topics: Iterable[str]) -> Any:
        return ConsumerProtocolMemberMetadata(0, list(topics), self._leading_since.to_bytes(8))

    def assign(self, cluster: object, members: Mapping[str, Any]) -> dict[str, Any]:
        # Of two that think they lead, the later one has fenced the other.
        leader = max(members, key=lambda member: (members[member].user_data, member))
        won = [(self._topic, [0])]
        return {
            member: ConsumerProtocolMemberAssignment(0, won if member == leader else [], b"")
            for member in members
        }

    def on_assignment(self, assignment: object) -> None:
        """Do nothing, since `on_partitions_assigned` is told the same."""


@asynccontextmanager
async def elected(connection: Connection, topic: str, group: str) -> AsyncIterator[Candidate]:
    """Join the group, wait to be elected, and stay a member until the block ends."""
    candidate = Candidate(connection, topic, group)
    async with connection.running(candidate.consumer):
        while not candidate.elected.is_set():
            with anyio.move_on_after(1):
                await candidate.elected.wait()
            with connection.reaching():
                candidate.consumer._coordinator.check_errors()  # or it would wait in silence
        yield candidate
