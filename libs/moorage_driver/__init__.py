"""The kit for resource drivers."""

from moorage_driver._claim import Claim, Device, Edits, Prepared
from moorage_driver._controller import Controller
from moorage_driver._errors import CheckpointError, DriverError
from moorage_driver._node import NodePlugin
from moorage_driver._request import Allocation, Request
from moorage_driver._slices import SlicePublisher

__all__ = [
    "Allocation",
    "CheckpointError",
    "Claim",
    "Controller",
    "Device",
    "DriverError",
    "Edits",
    "NodePlugin",
    "Prepared",
    "Request",
    "SlicePublisher",
]
