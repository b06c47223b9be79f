"""ResourceQuota: the devices and QoS classes that a namespace may hold."""

from moorage_schemas._core import QosClass
from moorage_schemas._meta import Json, Model, Object, Quantity

DEVICES = ".deviceclass.resource.k8s.io/devices"  # after a class's name, as a key of `hard`


class AllowedClasses(Model, frozen=True):
    name: str = ""  # a QoS resource's
    classes: tuple[QosClass, ...] = ()


class QosQuota(Model, frozen=True):
    pod: tuple[AllowedClasses, ...] = ()
    container: tuple[AllowedClasses, ...] = ()


class ResourceQuotaSpec(Model, frozen=True):
    hard: dict[str, Quantity] = {}
    scopes: tuple[str, ...] = ()
    scope_selector: Json | None = None
    qos_resources: QosQuota = QosQuota()

    @property
    def scoped(self) -> bool:
        """Such a quota limits nothing here. In Kubernetes too, no claim is in any scope."""
        return bool(self.scopes or (self.scope_selector or {}).get("matchExpressions"))


class ResourceQuotaStatus(Model, frozen=True):
    hard: dict[str, Quantity] = {}
    used: dict[str, Quantity] = {}
    qos_resources: QosQuota = QosQuota()
    qos_resources_usage: QosQuota = QosQuota()  # each `capacity` is the number in use


class ResourceQuota(Object, frozen=True):
    spec: ResourceQuotaSpec = ResourceQuotaSpec()
    status: ResourceQuotaStatus = ResourceQuotaStatus()
