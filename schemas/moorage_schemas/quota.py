"""ResourceQuota: the devices, CPU, memory and QoS classes that a namespace may hold."""

from typing import NamedTuple

from moorage_schemas.core import QosClass
from moorage_schemas.meta import Json, Model, Object, Quantity
from moorage_schemas.quantity import UNIT, nanos, quantity

DEVICES = ".deviceclass.resource.k8s.io/devices"  # after a class's name, as a key of `hard`
REQUESTS = "requests."
_UNITS = {f"{REQUESTS}cpu": "millicores", f"{REQUESTS}memory": "bytes"}
_NANOS = {"millicores": UNIT // 1000}  # in one of a unit, where that is not a whole


def resource_of(key: str) -> str | None:
    """Return the full spelling of a quota's or a queue's key, or None if it limits nothing."""
    if key.endswith(DEVICES):
        return key
    name = key.removeprefix(REQUESTS)
    is_extended = "/" in name and not name.startswith(("count/", "limits."))
    return REQUESTS + name if is_extended or name in ("cpu", "memory") else None


class AllowedClasses(Model, frozen=True):
    """The classes of one QoS resource that a namespace may use."""

    name: str = ""  # a QoS resource's
    classes: tuple[QosClass, ...] = ()


class QosQuota(Model, frozen=True):
    """The QoS classes that a namespace's pods and containers may use."""

    pod: tuple[AllowedClasses, ...] = ()
    container: tuple[AllowedClasses, ...] = ()


class ResourceQuotaSpec(Model, frozen=True):
    """The limits that a quota sets."""

    hard: dict[str, Quantity] = {}
    scopes: tuple[str, ...] = ()
    scope_selector: Json | None = None
    qos_resources: QosQuota = QosQuota()

    @property
    def scoped(self) -> bool:
        """Tell whether the quota has scopes, and so limits nothing here.

        In Kubernetes too, no claim is in any scope.
        """
        return bool(self.scopes or (self.scope_selector or {}).get("matchExpressions"))


class Use(NamedTuple):
    """One limit of a quota and how much of it is used, as a row for people."""

    resource: str  # `devices`, a key such as `requests.cpu`, or a QoS resource's name
    class_name: str  # empty for such a key
    unit: str  # what is counted
    used: int
    limit: int | None

    @property
    def amounts(self) -> tuple[str, str]:
        """What is used and the limit, as a manifest would spell them."""

        def spelled(count: int) -> str:
            is_quantity = self.unit in _UNITS.values()
            return quantity(count * _NANOS.get(self.unit, UNIT)) if is_quantity else str(count)

        return spelled(self.used), "unlimited" if self.limit is None else spelled(self.limit)


class ResourceQuotaStatus(Model, frozen=True):
    """The limits that are enforced, and how much of each is used."""

    hard: dict[str, Quantity] = {}
    used: dict[str, Quantity] = {}
    qos_resources: QosQuota = QosQuota()
    qos_resources_usage: QosQuota = QosQuota()  # each `capacity` is the number in use

    def uses(self) -> list[Use]:
        """Return a row for each class of devices, request and QoS class that the quota covers."""
        found = []
        for name in sorted(name for name in self.hard if name.endswith(DEVICES)):
            used, limit = (nanos(each.get(name, "0")) // UNIT for each in (self.used, self.hard))
            found.append(Use("devices", name.removesuffix(DEVICES), "devices", used, limit))
        for name in sorted(name for name in self.hard if not name.endswith(DEVICES)):
            if resource := resource_of(name):
                unit = _UNITS.get(resource, "devices")
                amounts = (nanos(each.get(name, "0")) for each in (self.used, self.hard))
                used, limit = (amount // _NANOS.get(unit, UNIT) for amount in amounts)
                found.append(Use(resource, "", unit, used, limit))
        allowed, usage = self.qos_resources, self.qos_resources_usage
        for unit, listed, counted in (
            ("pods", allowed.pod, usage.pod),
            ("containers", allowed.container, usage.container),
        ):
            counts = {(r.name, each.name): each.capacity for r in counted for each in r.classes}
            found += (
                Use(r.name, c.name, unit, counts.get((r.name, c.name), 0), c.capacity or None)
                for r in listed
                for c in r.classes
            )
        return found


class ResourceQuota(Object, frozen=True):
    """Limits what one namespace may hold."""

    spec: ResourceQuotaSpec = ResourceQuotaSpec()
    status: ResourceQuotaStatus = ResourceQuotaStatus()
