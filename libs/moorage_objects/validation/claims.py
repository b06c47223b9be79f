"""Rules for what asks for devices: claims, their templates, and classes."""

import msgspec

from moorage_objects.validation import common, managed, names
from moorage_objects.validation.path import Path
from moorage_schemas.resource import (
    DeviceClaim,
    DeviceClass,
    DeviceConstraint,
    DeviceRequest,
    DeviceSelector,
    OpaqueConfig,
    RequestedDevices,
    ResourceClaim,
    ResourceClaimSpec,
    ResourceClaimTemplate,
)

DEVICE_EFFECTS = ("None", "NoSchedule", "NoExecute")
_MAX_ITEMS = 32
_MAX_SUBREQUESTS = 8
_MAX_TOLERATIONS = 16
_MAX_TEXT_BYTES = 10 * 1024
_MAX_DERIVED_COST = 1_000_000  # of all the derived attributes of a claim


def claim(claim: ResourceClaim, path: Path) -> None:
    """Check a ResourceClaim."""
    _spec(claim.spec, path / "spec")


def template(template: ResourceClaimTemplate, path: Path) -> None:
    """Check a ResourceClaimTemplate."""
    meta, at = template.spec.metadata, path / "spec" / "metadata"
    common.labels_and_annotations(meta, at)
    for field in sorted(msgspec.to_builtins(meta).keys() - {"labels", "annotations"}):
        (at / field).forbidden("only labels and annotations can be set in a template")
    _spec(template.spec.spec, path / "spec" / "spec")


def device_class(device_class: DeviceClass, path: Path) -> None:
    """Check a DeviceClass."""
    spec, path = device_class.spec, path / "spec"
    selectors(spec.selectors, path / "selectors")
    for entry, at in (path / "config").each(spec.config, _MAX_ITEMS):
        _opaque(entry.opaque, at / "opaque")
    if (name := spec.extended_resource_name) is not None:
        at = path / "extendedResourceName"
        if "/" not in name or "kubernetes.io/" in name or name.startswith("requests."):
            at.invalid(name, "must be a valid extended resource name, such as example.com/gpu")
        else:
            names.qualified_name(name, at)


def selectors(selectors: tuple[DeviceSelector, ...], path: Path) -> None:
    """Check that each of a list of device selectors has an expression that compiles."""
    for selector, at in path.each(selectors, _MAX_ITEMS):
        if selector.cel is None:
            (at / "cel").required()
        else:
            _expression(selector.cel.expression, at / "cel" / "expression")


def admin_requests(spec: ResourceClaimSpec, path: Path) -> list[Path]:
    """Return the path of each request in a claim's spec that asks for admin access."""
    return [
        at / "exactly" / "adminAccess"
        for request, at in (path / "devices" / "requests").each(spec.devices.requests)
        if request.exactly and request.exactly.admin_access
    ]


def _expression(expression: str, path: Path, *, is_attribute: bool = False) -> int:
    """Check a selector or a derived attribute, and return the most that it could cost."""
    from moorage_solver.selectors import cel  # slow to import, and many files have no selector

    if path.short_enough(expression, _MAX_TEXT_BYTES):
        try:
            return (cel.derivation if is_attribute else cel.selector)(expression).cost
        except cel.SelectorError as error:
            path.invalid(expression, str(error))
    return 0


def _spec(spec: ResourceClaimSpec, path: Path) -> None:
    if spec.managed:
        managed.claim_spec(spec, path)
        return
    devices, path = spec.devices, path / "devices"
    known = {request.name for request in devices.requests}
    known |= {f"{r.name}/{sub.name}" for r in devices.requests for sub in r.first_available}
    for request, at in (path / "requests").each(devices.requests, _MAX_ITEMS, unique="name"):
        _request(request, at)
    for constraint, at in (path / "constraints").each(devices.constraints, _MAX_ITEMS):
        _request_names(constraint.requests, at / "requests", known)
        _constraint(constraint, at)
    for entry, at in (path / "config").each(devices.config, _MAX_ITEMS):
        _request_names(entry.requests, at / "requests", known)
        _opaque(entry.opaque, at / "opaque")
    _derived_attributes(devices, path)


def _derived_attributes(devices: DeviceClaim, path: Path) -> None:
    cost = 0
    for request, at in (path / "requests").each(devices.requests[:_MAX_ITEMS]):
        for index, (name, ask) in enumerate(request.alternatives.items()):
            own = at / "exactly" if request.exactly else (at / "firstAvailable")[index]
            constrained = {
                constraint.match_attribute or constraint.distinct_attribute
                for constraint in devices.constraints
                if not constraint.requests or {name, request.name} & set(constraint.requests)
            }
            listed = (own / "derivedAttributes").each(ask.derived_attributes, _MAX_ITEMS, "name")
            for attribute, where in listed:
                names.attribute_name(attribute.name, where / "name", needs_domain=True)
                if attribute.name and attribute.name not in constrained:
                    rule = "must be the attribute of a constraint that covers this request"
                    (where / "name").invalid(attribute.name, rule)
                if not attribute.expression:
                    (where / "expression").required()
                elif cost <= _MAX_DERIVED_COST:
                    cost += _expression(
                        attribute.expression, where / "expression", is_attribute=True
                    )
    if cost > _MAX_DERIVED_COST:
        path.forbidden(f"its derived attributes could exceed the cost limit of {_MAX_DERIVED_COST}")


def _request(request: DeviceRequest, path: Path) -> None:
    names.dns_label(request.name, path / "name")
    rule = "exactly one of `exactly` or `firstAvailable` is required"
    if request.exactly and request.first_available:
        path.invalid(None, f"{rule}, but multiple fields are set")
    elif request.exactly:
        _ask(request.exactly, path / "exactly")
    elif not request.first_available:
        path.required(rule)
    else:
        subrequests = path / "firstAvailable"
        for sub, at in subrequests.each(request.first_available, _MAX_SUBREQUESTS, unique="name"):
            names.dns_label(sub.name, at / "name")
            _ask(sub, at)


def _ask(ask: RequestedDevices, path: Path) -> None:
    if ask.device_class_name:
        names.dns_subdomain(ask.device_class_name, path / "deviceClassName")
    else:
        (path / "deviceClassName").required()
    selectors(ask.selectors, path / "selectors")
    (path / "allocationMode").one_of(ask.allocation_mode, ("All", "ExactCount"))
    if ask.allocation_mode == "All" and ask.count:
        (path / "count").invalid(ask.count, "must not be specified when allocationMode is 'All'")
    if ask.allocation_mode == "ExactCount" and ask.count <= 0:
        (path / "count").invalid(ask.count, "must be greater than zero")
    for toleration, at in (path / "tolerations").each(ask.tolerations, _MAX_TOLERATIONS):
        common.toleration(toleration, at, DEVICE_EFFECTS)


def _constraint(constraint: DeviceConstraint, path: Path) -> None:
    match, distinct = constraint.match_attribute, constraint.distinct_attribute
    rule = "exactly one of `matchAttribute` or `distinctAttribute` is required"
    if match is not None and distinct is not None:
        path.invalid(None, f"{rule}, but multiple fields are set")
    elif match is not None:
        names.attribute_name(match, path / "matchAttribute", needs_domain=True)
    elif distinct is not None:
        names.attribute_name(distinct, path / "distinctAttribute", needs_domain=True)
    else:
        path.required(rule)


def _request_names(requests: tuple[str, ...], path: Path, known: set[str]) -> None:
    for name, at in path.each(requests, _MAX_ITEMS, unique=str):
        if name not in known:
            at.invalid(name, "must name a request of the claim, or REQUEST/SUBREQUEST")


def _opaque(config: OpaqueConfig | None, path: Path) -> None:
    if config is None:
        path.required()
        return
    names.driver_name(config.driver, path / "driver")
    path /= "parameters"
    if config.parameters is None:
        path.required()
    elif not isinstance(config.parameters, dict):
        path.invalid("<value omitted>", "must be a valid JSON object")
    else:
        path.short_enough(msgspec.json.encode(config.parameters), _MAX_TEXT_BYTES)
