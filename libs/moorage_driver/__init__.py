"""The kit for resource drivers."""

from moorage_driver._claim import Claim, Device, Edits, Prepared
from moorage_driver._errors import CheckpointError, DriverError
from moorage_driver._node import NodePlugin

__all__ = ["CheckpointError", "Claim", "Device", "DriverError", "Edits", "NodePlugin", "Prepared"]
