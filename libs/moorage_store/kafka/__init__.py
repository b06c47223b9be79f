"""The log on Kafka. The only package that knows the Kafka client.

log         the streams as topics, written in transactions
connection  making, starting and stopping clients, with deadlines
security    TLS and SASL settings from a file
topics      creating a cell's topics, and checking that the ledger's loses nothing
election    choosing the allocator that may try to lead
snapshots   snapshots on a compacted topic
"""

from moorage_store.kafka.connection import Connection
from moorage_store.kafka.log import KafkaLog
from moorage_store.kafka.security import client_settings

__all__ = ["Connection", "KafkaLog", "client_settings"]
