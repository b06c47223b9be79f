"""The wall clock, which only services read. The core is given its time."""

import time


def now() -> int:
    """Return the milliseconds since 1970, as the ledger counts time."""
    return time.time_ns() // 10**6
