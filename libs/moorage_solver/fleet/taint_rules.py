"""The DeviceTaintRules, and which pools and devices each one reaches."""

from collections.abc import Iterable

from msgspec.structs import replace

from moorage_schemas.core import Taint
from moorage_schemas.meta import Object
from moorage_schemas.resource import DeviceClass, DeviceTaintRule, ResourceSlice
from moorage_solver.devices import DeviceId, PoolId, Published
from moorage_solver.inventory import taints
from moorage_solver.pods.demand import Classes


class TaintRules:
    """The rules by name, in that order. A rule may select devices by their class."""

    def __init__(self, classes: Classes) -> None:
        self.by_name: dict[str, DeviceTaintRule] = {}
        self._classes = classes

    def replace(self, name: str, new: DeviceTaintRule | None) -> None:
        """Take in a rule that is new, changed or gone."""
        self.by_name.pop(name, None)
        if new:
            self.by_name = dict(sorted({**self.by_name, name: new}.items()))

    def pools_under(self, changed: Object | None, pools: Iterable[PoolId]) -> list[PoolId]:
        """Return the pools whose devices' taints a slice, a rule or a class has a say in."""
        match changed:
            case ResourceSlice(spec=spec):
                return [(spec.driver, spec.pool.name)]
            case DeviceTaintRule():
                return [pool for pool in pools if taints.reaches_pool(changed, pool)]
            case DeviceClass(metadata=meta):
                rules = [
                    rule
                    for rule in self.by_name.values()
                    if (by := rule.spec.device_selector) and by.device_class_name == meta.name
                ]
                return [pool for rule in rules for pool in self.pools_under(rule, pools)]
        return []

    def setting_aside(self, pool: PoolId) -> list[DeviceTaintRule]:
        """Return the rules that may reach a pool, and are not understood."""
        return [rule for rule in self.by_name.values() if taints.sets_aside(rule, pool)]

    def applied_to(self, device: Published) -> Published:
        """Return a device with the taints that rules give it, after its own."""
        ruled = self.taints_of(device.id, device) if self.by_name else ()
        return replace(device, taints=device.taints + ruled) if ruled else device

    def taints_of(self, device_id: DeviceId, device: Published | None) -> tuple[Taint, ...]:
        """Return the taints that rules give a device, which need not be published any more."""
        classes, rules = self._classes.by_name, self.by_name.values()
        return tuple(r.spec.taint for r in rules if taints.reaches(r, device_id, device, classes))
