"""The GPUs that an agent offers on a host with no vendor's driver for Kubernetes. No I/O."""

from collections.abc import Sequence

from msgspec import Struct

from moorage_schemas.meta import Json, ObjectMeta
from moorage_schemas.resource import (
    Device,
    DeviceAttribute,
    ResourcePool,
    ResourceSlice,
    ResourceSliceSpec,
)
from moorage_topology import compute

DRIVER = "gpu.moorage.dev"
CLASS = "gpu.moorage.dev"
NVIDIA, AMD = "nvidia", "amd"
VENDOR = f"{DRIVER}/vendor"  # the attribute
MOST = 128  # that one slice takes

_API_VERSION = "resource.k8s.io/v1"
_LONGEST_ATTRIBUTE = 64  # bytes
_ADDRESS = "resource.kubernetes.io/pciBusID"
_ROOT = "resource.kubernetes.io/pcieRoot"
_NUMA = "resource.kubernetes.io/numaNode"


class Gpu(Struct, frozen=True):
    """One card, with what its vendor's runtime calls it."""

    address: str
    vendor: str
    model: str
    root: str | None = None
    numa: int | None = None
    uuid: str = ""  # empty if the driver gives none that means this card alone
    index: int = 0  # among its vendor's: NVIDIA's by address, and AMD's as KFD lists them
    partitions: int = 1  # the runtime shows each as a GPU, with the indexes that follow

    @property
    def name(self) -> str:
        """The device's name, which does not change when other cards come and go."""
        return "gpu-" + self.address.replace(":", "-").replace(".", "-")


def slice_name(node: str) -> str:
    """Return the name of the one slice that holds a node's GPUs."""
    return compute.slice_name(node, 0, DRIVER)


def slice_of(cards: Sequence[Gpu], node: str) -> ResourceSlice:
    """Return a node's pool of GPUs, whose generation the ledger fills in later."""
    devices = tuple(map(_device, cards))
    spec = ResourceSliceSpec(DRIVER, ResourcePool(node, 0, 1), node, devices=devices)
    return ResourceSlice(_API_VERSION, "ResourceSlice", ObjectMeta(slice_name(node)), spec)


def gpu_of(device: Device) -> Gpu:
    """Return the card that a device of such a slice stands for."""

    def attribute(name: str) -> DeviceAttribute:
        return device.attributes.get(name, DeviceAttribute())

    return Gpu(
        attribute(_ADDRESS).string or "",
        attribute("vendor").string or "",
        attribute("model").string or "",
        attribute(_ROOT).string,
        attribute(_NUMA).integer,
        attribute("uuid").string or "",
        attribute("index").integer or 0,
        attribute("partitions").integer or 1,
    )


def device_class() -> Json:
    """Return the DeviceClass through which claims ask for these GPUs."""
    return {
        "apiVersion": _API_VERSION,
        "kind": "DeviceClass",
        "metadata": {"name": CLASS},
        "spec": {"selectors": [{"cel": {"expression": f'device.driver == "{DRIVER}"'}}]},
    }


def _device(card: Gpu) -> Device:
    model = card.model.encode()[:_LONGEST_ATTRIBUTE].decode(errors="ignore")
    texts = {"vendor": card.vendor, "model": model, "uuid": card.uuid}
    places = {_ADDRESS: card.address, _ROOT: card.root}
    numbers = {"index": card.index, "partitions": card.partitions, _NUMA: card.numa}
    attributes = {name: DeviceAttribute(string=v) for name, v in (texts | places).items() if v}
    attributes |= {name: DeviceAttribute(v) for name, v in numbers.items() if v is not None}
    return Device(card.name, attributes)
