"""ResourceQuota: the devices and QoS classes that a namespace may hold."""

from typing import NamedTuple

from moorage_schemas.core import QosClass
from moorage_schemas.meta import Json, Model, Object, Quantity
from moorage_schemas.quantity import UNIT, nanos

DEVICES = ".deviceclass.resource.k8s.io/devices"  # after a class's name, as a key of `hard`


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

    resource: str  # `devices`, or a QoS resource's name
    class_name: str
    unit: str  # what is counted
    used: int
    limit: int | None


class ResourceQuotaStatus(Model, frozen=True):
    """The limits that are enforced, and how much of each is used."""

    hard: dict[str, Quantity] = {}
    used: dict[str, Quantity] = {}
    qos_resources: QosQuota = QosQuota()
    qos_resources_usage: QosQuota = QosQuota()  # each `capacity` is the number in use

    def uses(self) -> list[Use]:
        """Return a row for each class of devices and each QoS class that the quota covers."""
        found = []
        for name in sorted(name for name in self.hard if name.endswith(DEVICES)):
            used, limit = (nanos(each.get(name, "0")) // UNIT for each in (self.used, self.hard))
            found.append(Use("devices", name.removesuffix(DEVICES), "devices", used, limit))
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
