"""The kit for resource drivers.

Import everything from here. The modules behind it, in reading order:
    _slices                `SlicePublisher`, which offers a node's devices
    _node, _claim          `NodePlugin`, and what it gives a driver and gets back
    _preparer              calls the driver's `prepare` and `unprepare`, and survives a crash
    _checkpoint, _cdi      the files that it keeps, which `_files` writes whole
    _kubelet, _health      serve a kubelet
    _standalone, _pods     follow a node's pods where there is no kubelet
    _controller, _request  `Controller`, for driver-managed claims, and its values
    _allocating            the writes that allocate and deallocate one such claim
    _cache, _queue         the controller's objects, and its work
    _parameters            fetches what a `parametersRef` names
    _errors                the two exceptions
"""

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
