class DriverError(Exception):
    """An expected failure. Its text reaches the pod's owner, and is logged with no traceback."""


class CheckpointError(Exception):
    """The checkpoint cannot be read, or another process is using it."""
