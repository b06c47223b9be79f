"""Whether devices that someone else chose are a valid allocation."""

from collections.abc import Sequence

from moorage_schemas.causes import Cause, cause
from moorage_schemas.quantity import nanos
from moorage_schemas.resource import MAX_RESULTS, Allocation, DeviceResult
from moorage_solver.categories import Category
from moorage_solver.devices import DeviceId, Published
from moorage_solver.inventory.device_set import DeviceUsage
from moorage_solver.inventory.device_view import DeviceView
from moorage_solver.levels import REQUIREMENTS
from moorage_solver.pods.demand import Subrequest
from moorage_solver.pods.node_rules import SKIPS_OPERATIONS
from moorage_solver.search.alignment import Aligner
from moorage_solver.search.diagnosis import UNDECIDED, Miss, of_request
from moorage_solver.search.eligibility import Eligible, eligible
from moorage_solver.search.node_requests import node_request_of, rules_of
from moorage_solver.search.partitions import fills_partitions
from moorage_solver.search.problem import Budget, NodeRequest, OutOfSteps, Problem
from moorage_solver.search.search import (
    FULL_STEPS,
    Found,
    Task,
    option_of,
)


class _Invalid(Exception):
    def __init__(self, why: Cause, category: Category = Category.BAD_POD) -> None:
        self.miss = Miss(category, why)


def check(
    task: Task,
    device_view: DeviceView,
    usage: DeviceUsage,
    devices: Sequence[Published],
    allocations: Sequence[Allocation],
) -> Found | Miss:
    """Judge allocations that were chosen elsewhere, one for each of the task's claims."""
    budget = Budget(FULL_STEPS)
    index = {device.id: (number, device) for number, device in enumerate(devices)}
    requests: list[NodeRequest] = []
    masks: dict[int, int] = {}
    try:
        if len(allocations) != len(task.claims):
            raise _Invalid(
                cause("wrong-claim-count", claims=len(task.claims), given=len(allocations))
            )
        for claim, allocation in enumerate(allocations):
            for subrequest, results in _by_subrequest(task.claims[claim].requests, allocation):
                if subrequest.count is None and device_view.faulty:
                    raise _Invalid(
                        of_request(subrequest.name, cause("pool-unusable")), Category.POOL
                    )
                found = eligible(subrequest, device_view, usage, budget)
                masks[len(requests)] = _mask(
                    subrequest, found, results, index, device_view.undeclared
                )
                requests.append(node_request_of(task.claims, claim, subrequest, found))
        rules = rules_of(task.claims, device_view, requests)
        problem = Problem(device_view, usage, requests, rules, task.order, budget)
        aligner = Aligner(problem, REQUIREMENTS.get(task.align), task.anchors)
        picks = aligner.satisfy(masks)
    except _Invalid as fault:
        return fault.miss
    except OutOfSteps:
        return UNDECIDED
    if picks is None:
        return Miss(Category.CONSTRAINT, cause("invalid-together"))
    return Found(
        (option_of(problem, picks),),
        aligner.measure(picks),
        (),
        True,
        fills_partitions(problem, picks),
    )


def _by_subrequest(
    requests: Sequence[Sequence[Subrequest]], allocation: Allocation
) -> list[tuple[Subrequest, list[DeviceResult]]]:
    if len(allocation.devices.results) > MAX_RESULTS:
        raise _Invalid(cause("claim-too-large", most=MAX_RESULTS))
    results: dict[str, list[DeviceResult]] = {}
    for result in allocation.devices.results:
        results.setdefault(result.request, []).append(result)
    served = []
    for alternatives in requests:
        used = [subrequest for subrequest in alternatives if subrequest.name in results]
        if len(used) != 1:
            name = alternatives[0].name.partition("/")[0]
            raise _Invalid(cause("not-met-once", request=name))
        served.append((used[0], results.pop(used[0].name)))
    if results:
        raise _Invalid(cause("no-such-request", request=min(results)))
    return served


def _mask(
    subrequest: Subrequest,
    found: Eligible,
    results: Sequence[DeviceResult],
    index: dict[DeviceId, tuple[int, Published]],
    undeclared: int,
) -> int:
    if found.error:
        raise _Invalid(of_request(subrequest.name, found.error), Category.SELECTOR)
    if subrequest.refusal:
        raise _Invalid(of_request(subrequest.name, subrequest.refusal), Category.NO_CLASS)
    mask = 0
    for result in results:
        device_id = DeviceId(result.driver, result.pool, result.device)
        name = str(device_id)
        if device_id not in index:
            raise _Invalid(
                of_request(subrequest.name, cause("device-not-offered", device=name)),
                Category.NO_DEVICES,
            )
        number, device = index[device_id]
        for allowed, why, category in (
            (found.able, cause("device-does-not-match", device=name), Category.NO_DEVICES),
            (
                ~undeclared,
                cause("device-needs-feature", device=name, feature=SKIPS_OPERATIONS),
                Category.NO_DEVICES,
            ),
            (found.tolerated, cause("device-tainted", device=name), Category.DEVICES_TAINTED),
            (found.free, cause("device-not-free", device=name), Category.DEVICES_BUSY),
        ):
            if not allowed >> number & 1:
                raise _Invalid(of_request(subrequest.name, why), category)
        charge = found.charges.get(number)
        due = dict(zip(sorted(device.spec.capacity), charge, strict=True)) if charge else {}
        try:
            stated = {name: nanos(amount) for name, amount in result.consumed_capacity.items()}
        except ValueError as error:
            why = cause("device-error", device=name, error=str(error))
            raise _Invalid(of_request(subrequest.name, why)) from None
        shared = bool(result.share_id)
        if (stated, shared, bool(result.admin_access)) != (
            due,
            charge is not None,
            subrequest.admin,
        ):
            raise _Invalid(of_request(subrequest.name, cause("device-misdescribed", device=name)))
        mask |= 1 << number
    if not len(results) == mask.bit_count() == found.count:
        raise _Invalid(cause("wrong-device-count", request=subrequest.name, count=found.count))
    return mask
