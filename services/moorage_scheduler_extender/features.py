"""Which of Kubernetes' feature gates for devices the cluster has on.

kube-apiserver drops a gated field without a word, so each is found by a dry run that sets one.
"""

import logging
from functools import partial
from typing import NamedTuple, NoReturn

import anyio
import msgspec

from moorage_client import ClientError
from moorage_objects.versions import from_stored
from moorage_scheduler_extender import metrics
from moorage_scheduler_extender.api import Api, retry_api
from moorage_schemas.kinds import KINDS
from moorage_schemas.meta import Json

_PROBE = "probe.moorage.dev"
_LOOK_AGAIN_SECONDS = 300

logger = logging.getLogger(__name__)


class Feature(NamedTuple):
    gate: str
    what: str
    kind: str
    field: str  # that survives only if the gate is on
    spec: Json

    def __str__(self) -> str:
        return f"{self.what} (feature gate {self.gate})"


def _slice(**spec: object) -> Json:
    pool = {"name": _PROBE, "generation": 1, "resourceSliceCount": 1}
    return {"driver": _PROBE, "pool": pool, "allNodes": True, **spec}


def _device(**fields: object) -> Json:
    return _slice(devices=[{"name": "probe", **fields}])


CONSUMABLE_CAPACITY = Feature(
    "DRAConsumableCapacity",
    "consumable capacity",
    "ResourceSlice",
    "allowMultipleAllocations",
    _device(allowMultipleAllocations=True),
)
EXTENDED_RESOURCES = Feature(
    "DRAExtendedResource",
    "extended resources backed by a DeviceClass",
    "DeviceClass",
    "extendedResourceName",
    {"extendedResourceName": f"{_PROBE}/probe"},
)
FEATURES = (
    CONSUMABLE_CAPACITY,
    Feature(
        "DRADeviceTaints",
        "device taints",
        "ResourceSlice",
        "taints",
        _device(taints=[{"key": "probe", "effect": "NoSchedule"}]),
    ),
    Feature(
        "DRAPartitionableDevices",
        "partitionable devices",
        "ResourceSlice",
        "sharedCounters",
        _slice(sharedCounters=[{"name": "probe", "counters": {"probe": {"value": "1"}}}]),
    ),
    Feature(
        "DRADeviceBindingConditions",
        "binding conditions",
        "ResourceSlice",
        "bindingConditions",
        _device(bindingConditions=["Ready"], bindingFailureConditions=["Failed"]),
    ),
    EXTENDED_RESOURCES,
)


class Features:
    """Keeps track of the feature gates that the cluster has off."""

    def __init__(self, api: Api) -> None:
        self.lacking: list[Feature] = []
        self._api = api

    async def detect(self) -> None:
        try:
            lacking = [each for each in FEATURES if not await retry_api(partial(self._has, each))]
        except ClientError as error:
            logger.warning("cannot tell which feature gates the cluster has: %s", error)
            return
        for feature in FEATURES:
            metrics.FEATURES.labels(feature.gate).set(feature not in lacking)
        if lacking and lacking != self.lacking:
            names = ", ".join(map(str, lacking))
            logger.warning("the cluster lacks %s, and drops their fields from objects", names)
        self.lacking = lacking

    async def run(self) -> NoReturn:
        while True:
            await anyio.sleep(_LOOK_AGAIN_SECONDS)
            await self.detect()

    async def _has(self, feature: Feature) -> bool:
        kind = feature.kind
        probe = {"kind": kind, "metadata": {"generateName": "moorage-"}, "spec": feature.spec}
        probe = from_stored(probe, KINDS[kind], self._api.version(kind))
        stored = await self._api.client.create(self._api.resources[kind], probe, dry_run=True)
        return f'"{feature.field}"'.encode() in msgspec.json.encode(stored["spec"])
