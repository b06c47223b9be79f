"""The log on Kafka. The only package that knows the Kafka client."""

from moorage_store.kafka.connection import Connection
from moorage_store.kafka.log import KafkaLog
from moorage_store.kafka.security import client_settings

__all__ = ["Connection", "KafkaLog", "client_settings"]
