"""A cell's topics: created when missing, and checked before they are trusted."""

import logging
from collections.abc import Collection
from typing import Any

import anyio
from aiokafka import TopicPartition, errors
from aiokafka.admin import NewTopic, RecordsToDelete
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from moorage_store.errors import Unavailable, Unusable
from moorage_store.kafka.connection import Connection

BASE = "base"  # which a cell has only once its ledger has been cut
_STREAMS = ("commands", "topology", "ledger", "replies", "snapshots")
_HOUR = 60 * 60 * 1000
_KEEP_FOR_EVER = {
    "cleanup.policy": "delete",
    "retention.ms": "-1",
    "retention.bytes": "-1",
    "unclean.leader.election.enable": "false",
}
_SEGMENTS = {"segment.bytes": str(128 * 2**20)}  # a broker frees its disk by whole segments
_SETTINGS = {
    "commands": {"retention.ms": str(24 * _HOUR)},
    "topology": {"retention.ms": str(_HOUR), "segment.ms": str(_HOUR)},
    "ledger": _KEEP_FOR_EVER | _SEGMENTS,
    "replies": {"retention.ms": str(_HOUR), "segment.ms": str(_HOUR)},
    "snapshots": {"cleanup.policy": "compact"} | _SEGMENTS,
    BASE: _KEEP_FOR_EVER | {"segment.bytes": str(32 * 2**20)},
}
_READABLE_COMPRESSIONS = ("producer", "uncompressed", "gzip")
_SAFE_REPLICAS = 3
_REFUSALS = (  # which asking again does not change
    errors.TopicAuthorizationFailedError,
    errors.ClusterAuthorizationFailedError,
    errors.PolicyViolationError,
    errors.InvalidConfigurationError,
    errors.InvalidRequestError,
)

logger = logging.getLogger(__name__)


def topic(cell: str, stream: str) -> str:
    """Return the name of the topic, or of the consumer group, for one of a cell's streams."""
    return f"moorage.{cell}.{stream}"


class Topics:
    """Creates and checks one cell's topics, through an admin client that has been started."""

    def __init__(self, connection: Connection, admin: Any, cell: str) -> None:
        self._connection = connection
        self._admin = admin
        self._names = {stream: topic(cell, stream) for stream in _SETTINGS}

    async def missing(self, streams: Collection[str] = _STREAMS) -> list[str]:
        """Return those of the streams that have no topic."""
        described = await self._admin.describe_topics([self._names[each] for each in streams])
        unknown = errors.UnknownTopicOrPartitionError.errno
        absent = {each["topic"] for each in described if each["error_code"] == unknown}
        return [stream for stream in streams if self._names[stream] in absent]

    async def create(self, streams: Collection[str]) -> None:
        """Create the topics of these streams, unless another service just has."""
        brokers = len((await self._admin.describe_cluster())["brokers"])
        replicas = self._connection.replicas or min(_SAFE_REPLICAS, brokers)
        common = {
            "compression.type": "producer",
            "max.message.bytes": str(self._connection.max_message_bytes),
            "min.insync.replicas": str(replicas // 2 + 1),
        }
        wanted = [
            NewTopic(self._names[stream], 1, replicas, None, common | _SETTINGS[stream])
            for stream in streams
        ]
        for name, code, message in (await self._admin.create_topics(wanted)).topic_errors:
            error = errors.for_code(code)
            why = f"cannot create topic {name}: {message or error.__name__}"
            if error in _REFUSALS:
                advice = "create it by hand, or set maxMessageBytes or replicas in --kafka-config"
                raise Unusable(f"{why}; {advice}")
            if not code:
                logger.warning("there was no topic %s, and it has been created", name)
            elif error is not errors.TopicAlreadyExistsError:
                raise Unavailable(why)
        # New topics take a moment to reach every broker.
        while await self.missing(streams):  # noqa: ASYNC110
            await anyio.sleep(0.05)

    async def delete_before(self, stream: str, offset: int) -> None:
        """Remove a stream's messages that are before an offset."""
        name = self._names[stream]
        try:
            await self._admin.delete_records({TopicPartition(name, 0): RecordsToDelete(offset)})
        except _REFUSALS as error:
            raise Unusable(f"cannot delete records of topic {name}: {error}") from None

    async def check(self, streams: Collection[str] = _STREAMS) -> None:
        """Raise `Unusable` for a topic that could lose, reorder or garble records."""
        for stream in streams:
            name, is_kept = self._names[stream], stream in ("ledger", BASE)
            (described,) = await self._admin.describe_topics([name])
            if code := described["error_code"]:
                error = errors.for_code(code)
                failure = Unusable if error in _REFUSALS else Unavailable
                raise failure(f"cannot describe topic {name}: {error.__name__}")
            if (count := len(described["partitions"])) != 1:
                raise Unusable(f"topic {name} has {count} partitions; it must have one")
            settings = await self._settings(name, are_needed=is_kept)
            if (kind := settings.get("compression.type", "producer")) not in _READABLE_COMPRESSIONS:
                raise Unusable(
                    f"topic {name} has compression.type={kind}, which Moorage cannot read; "
                    "set it to producer"
                )
            if is_kept:
                self._check_kept(name, settings)
            if stream == "ledger":
                _report_replicas(name, len(described["partitions"][0]["replicas"]), settings)

    async def _settings(self, name: str, *, are_needed: bool) -> dict[str, str]:
        resource = ConfigResource(ConfigResourceType.TOPIC, name)
        (response,) = await self._admin.describe_configs([resource])
        code, message, _, _, entries = response.resources[0]
        if code and are_needed:  # ACLs may allow it for the ledger alone
            raise Unavailable(f"cannot read the settings of topic {name}: {message or code}")
        return {entry[0]: entry[1] for entry in entries}

    def _check_kept(self, name: str, settings: dict[str, str]) -> None:
        for setting, needed in _KEEP_FOR_EVER.items():
            if settings.get(setting, needed) != needed:
                raise Unusable(
                    f"topic {name} has {setting}={settings[setting]}, which could delete records "
                    f"of the ledger; set it to {needed}"
                )
        size = self._connection.max_message_bytes
        if int(settings.get("max.message.bytes", size)) < size:
            raise Unusable(
                f"topic {name} needs max.message.bytes={size} or more, "
                "or a lower maxMessageBytes in --kafka-config"
            )


def _report_replicas(name: str, replicas: int, settings: dict[str, str]) -> None:
    in_sync = int(settings.get("min.insync.replicas", 1))
    if min(replicas, in_sync) < 2:
        risk = "the loss of one broker can lose decisions"
    elif in_sync >= replicas:
        risk = "the loss of one broker stops the cell"
    else:
        return
    logger.warning(
        "topic %s has a replication factor of %d and min.insync.replicas=%d, so %s; "
        "3 and 2 are safe",
        *(name, replicas, in_sync, risk),
    )
