"""Starts and stops aiokafka's clients within deadlines, which they do not keep themselves."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import aiokafka.admin.client
import aiokafka.client
import anyio
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import KafkaError
from aiokafka.producer import sender
from aiokafka.protocol.metadata import MetadataRequest

from moorage_schemas.events import MAX_RECORD_BYTES
from moorage_store.errors import Unavailable

HEADROOM_BYTES = 2**20  # what a message may need beyond its record
MAX_MESSAGE_BYTES = MAX_RECORD_BYTES + HEADROOM_BYTES
_DEADLINE = 15.0
_STOP_DEADLINE = 2.0

# A transaction that follows a commit at once is told to wait, and no setting shortens those 20 ms.
sender.BACKOFF_OVERRIDE = 0.001
# The client has no setting for this. A topic that a broker makes on demand has the wrong settings.
aiokafka.client.MetadataRequest = aiokafka.admin.client.MetadataRequest = partial(
    MetadataRequest, allow_auto_topic_creation=False
)


@dataclass(frozen=True)
class Connection:
    """Says how to reach a Kafka cluster, and makes clients for it that are not yet started."""

    servers: str  # HOST:PORT, with commas between
    security: Mapping[str, Any] = field(default_factory=dict, repr=False)
    max_message_bytes: int = MAX_MESSAGE_BYTES
    replicas: int | None = None  # of new topics; by default one on each broker, up to three

    def admin(self) -> Any:
        """Make a client that creates and describes topics."""
        return AIOKafkaAdminClient(**self._common())

    def producer(self, **settings: Any) -> Any:
        """Make an idempotent producer that can send a record of the largest size."""
        sizes = {"max_request_size": self.max_message_bytes, "max_batch_size": 2**19}
        return AIOKafkaProducer(**self._common(), **sizes, enable_idempotence=True, **settings)

    def consumer(self, **settings: Any) -> Any:
        """Make a consumer that reads only what is committed, and commits no offsets itself."""
        return AIOKafkaConsumer(
            **self._common(), isolation_level="read_committed", enable_auto_commit=False, **settings
        )

    @contextmanager
    def reaching(
        self, failure: type[Unavailable] = Unavailable, seconds: float = _DEADLINE
    ) -> Iterator[None]:
        """Give the block a deadline, and raise `failure` in place of the client's errors."""
        try:
            with anyio.fail_after(seconds):
                yield
        except TimeoutError:
            raise failure(f"Kafka at {self.servers} did not answer in time") from None
        except (KafkaError, OSError) as error:
            raise failure(f"Kafka at {self.servers}: {error}") from error

    @asynccontextmanager
    async def running(self, client: Any) -> AsyncIterator[Any]:
        """Start a client, and stop it when the block ends."""
        try:
            with self.reaching():
                await client.start()
            yield client
        finally:
            await stop(client)

    def _common(self) -> dict[str, Any]:
        return {
            "bootstrap_servers": self.servers.split(","),
            "client_id": "moorage",
            "request_timeout_ms": 10_000,
            "retry_backoff_ms": 50,
            **self.security,
        }


async def stop(client: Any) -> None:
    """Stop a client, or cut it off if its broker is down and an orderly stop would never end."""
    with anyio.CancelScope(shield=True):
        orderly = client.close if isinstance(client, AIOKafkaAdminClient) else client.stop
        if await _within_deadline(orderly()):
            _drop_fetched(client)
            return
        if isinstance(client, AIOKafkaProducer):
            if task := client._sender.sender_task:
                task.cancel()
            await _within_deadline(client.client.close())
            return
        if fetcher := getattr(client, "_fetcher", None):
            await _within_deadline(fetcher.close())
        await _within_deadline(client._client.close())


def _drop_fetched(client: Any) -> None:
    """Free what a consumer has fetched ahead. Cycles hold it, and full collections are rare."""
    fetcher = getattr(client, "_fetcher", None)
    for result in fetcher._records.values() if fetcher else ():
        if records := getattr(result, "_partition_records", None):
            vars(records).clear()


async def _within_deadline(work: Any) -> bool:
    # A task of its own, since a client that is stopped at once raises CancelledError.
    task = asyncio.ensure_future(work)
    await asyncio.wait([task], timeout=_STOP_DEADLINE)
    if not task.done():
        task.cancel()
        return False
    return not task.cancelled() and task.exception() is None
