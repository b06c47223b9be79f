"""The log on Kafka. The only package that knows the Kafka client.

log         the streams as topics, written in transactions
connection  making, starting and stopping clients, with deadlines
config      the file with TLS, SASL, the size of a message and the number of replicas
topics      creating a cell's topics, and checking that the ledger's loses nothing
election    choosing the allocator that may try to lead
snapshots   snapshots on a compacted topic
bases       the states from which an archived ledger goes on
"""

from moorage_store.kafka.config import configured
from moorage_store.kafka.connection import Connection
from moorage_store.kafka.log import KafkaLog

__all__ = ["Connection", "KafkaLog", "configured"]
