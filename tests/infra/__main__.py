"""`make infra`: Kafka and Postgres for a person, until Ctrl-C."""

import signal
import sys
from contextlib import suppress

from tests.infra import servers

signal.signal(signal.SIGTERM, signal.default_int_handler)
with suppress(KeyboardInterrupt), servers.kafka() as kafka, servers.postgres() as postgres:
    print(f"export MOORAGE_KAFKA={kafka} MOORAGE_POSTGRES={postgres}", flush=True)
    print(
        "Kafka and Postgres are running. Ctrl-C stops them and deletes their data.", file=sys.stderr
    )
    signal.pause()
