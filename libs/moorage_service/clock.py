import time


def now() -> int:
    """Milliseconds since 1970, as the ledger counts time."""
    return time.time_ns() // 10**6
