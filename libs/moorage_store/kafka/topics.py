"""A cell's topics: created when missing, and checked before they are trusted."""

from typing import Any

import anyio
from aiokafka.admin import NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.errors import TopicAlreadyExistsError, TopicAuthorizationFailedError, for_code

from moorage_store.errors import Unavailable, Unusable
from moorage_store.kafka.connection import MAX_MESSAGE_BYTES

_HOUR = 60 * 60 * 1000
_KEEP_FOR_EVER = {"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"}
_SETTINGS = {
    "commands": {"retention.ms": str(24 * _HOUR)},
    "topology": {"retention.ms": str(_HOUR), "segment.ms": str(_HOUR)},
    "ledger": _KEEP_FOR_EVER | {"unclean.leader.election.enable": "false"},
    "replies": {"retention.ms": str(_HOUR), "segment.ms": str(_HOUR)},
    "snapshots": {"cleanup.policy": "compact", "segment.bytes": str(128 * 2**20)},
}
_MAX_REPLICAS = 3


def topic(cell: str, stream: str) -> str:
    """Return the name of the topic, or of the consumer group, for one of a cell's streams."""
    return f"moorage.{cell}.{stream}"


async def prepare(admin: Any, cell: str) -> None:
    """Create a cell's missing topics. Raises `Unusable` if one could lose or reorder records."""
    names = {topic(cell, stream): settings for stream, settings in _SETTINGS.items()}
    existing = set(await admin.list_topics())
    if missing := {name: settings for name, settings in names.items() if name not in existing}:
        await _create(admin, missing)
    # New topics take a moment to reach every broker.
    while any(each["error_code"] for each in await admin.describe_topics(list(names))):  # noqa: ASYNC110
        await anyio.sleep(0.05)
    for described in await admin.describe_topics(list(names)):
        if (count := len(described["partitions"])) != 1:
            raise Unusable(f"topic {described['topic']} has {count} partitions; it must have one")
    await _check_ledger(admin, topic(cell, "ledger"))


async def _create(admin: Any, topics: dict[str, dict[str, str]]) -> None:
    replicas = min(_MAX_REPLICAS, len((await admin.describe_cluster())["brokers"]))
    common = {
        "max.message.bytes": str(MAX_MESSAGE_BYTES),
        "min.insync.replicas": str(replicas // 2 + 1),
    }
    wanted = [NewTopic(name, 1, replicas, None, common | own) for name, own in topics.items()]
    for name, code, message in (await admin.create_topics(wanted)).topic_errors:
        if code and (error := for_code(code)) is not TopicAlreadyExistsError:
            failure = Unusable if error is TopicAuthorizationFailedError else Unavailable
            raise failure(f"cannot create topic {name}: {message or error.__name__}")


async def _check_ledger(admin: Any, name: str) -> None:
    (response,) = await admin.describe_configs([ConfigResource(ConfigResourceType.TOPIC, name)])
    code, message, _, _, entries = response.resources[0]
    if code:
        raise Unavailable(f"cannot read the settings of topic {name}: {message or code}")
    actual = {entry[0]: entry[1] for entry in entries}
    for setting, needed in _SETTINGS["ledger"].items():
        if actual.get(setting, needed) != needed:
            raise Unusable(
                f"topic {name} has {setting}={actual[setting]}, which could delete records of "
                f"the ledger; set it to {needed}"
            )
    if int(actual.get("max.message.bytes", MAX_MESSAGE_BYTES)) < MAX_MESSAGE_BYTES:
        raise Unusable(f"topic {name} needs max.message.bytes={MAX_MESSAGE_BYTES} or more")
