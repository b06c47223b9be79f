"""Rules for the parts that several kinds share."""

import re

from moorage_objects.validation import names
from moorage_objects.validation.path import Path
from moorage_schemas.core import (
    ClaimSource,
    NodeSelector,
    NodeSelectorRequirement,
    PodResourceClaim,
    Taint,
    Toleration,
)
from moorage_schemas.meta import ObjectMeta
from moorage_schemas.neighbours import LabelSelectorRequirement
from moorage_schemas.quantity import nanos
from moorage_solver.pods.node_rules import COMPARISONS, decimal

_MAX_ANNOTATION_BYTES = 256 * 1024
_STANDARD_FINALIZERS = ("kubernetes", "orphan", "foregroundDeletion")


def metadata(meta: ObjectMeta, path: Path, kind: str, *, from_file: bool) -> None:
    """Check the metadata of an object of this kind."""
    check_name = names.dns_label if kind == "Namespace" else names.dns_subdomain
    if meta.generate_name:
        check_name(re.sub("-$", "a", meta.generate_name), path / "generateName")
    if meta.name and kind == "Event":  # named after its object, whatever that is called
        if len(meta.name) > 253 or re.search(r"[/%\x00-\x20]|^\.\.?$", meta.name):
            (path / "name").invalid(meta.name, "must be usable as one segment of a URL path")
    elif meta.name:
        check_name(meta.name, path / "name")
    elif not meta.generate_name:
        (path / "name").required("name or generateName is required")
    if meta.namespace:
        names.dns_label(meta.namespace, path / "namespace")
    labels_and_annotations(meta, path)
    for finalizer, at in (path / "finalizers").each(meta.finalizers):
        names.qualified_name(finalizer, path / "finalizers")
        if "/" not in finalizer and finalizer not in _STANDARD_FINALIZERS and not from_file:
            at.invalid(finalizer, "name is neither a standard finalizer nor fully qualified")
    owners = path / "ownerReferences"
    for owner in meta.owner_references:
        fields = {"apiVersion": owner.api_version, "kind": owner.kind, "name": owner.name}
        for field, value in (fields if from_file else fields | {"uid": owner.uid}).items():
            if not value:
                (owners / field).invalid(value, "must not be empty")
    if sum(bool(owner.controller) for owner in meta.owner_references) > 1:
        owners.forbidden("only one reference can have controller set to true")


def labels_and_annotations(meta: ObjectMeta, path: Path) -> None:
    """Check the form of labels and annotations, and the size of the annotations."""
    names.labels(meta.labels, path / "labels")
    for key in meta.annotations:
        names.qualified_name(key.lower(), path / "annotations")
    text = "".join(key + value for key, value in meta.annotations.items())
    (path / "annotations").short_enough(text, _MAX_ANNOTATION_BYTES)


def amounts(amounts: dict[str, str], path: Path) -> None:
    """Check that resources have valid names, and amounts that are not negative."""
    for name, amount in amounts.items():
        names.qualified_name(name, path[name])
        if nanos(amount) < 0:
            path[name].invalid(amount, "must be greater than or equal to 0")


def claim_entries(
    entries: tuple[PodResourceClaim, ...], path: Path, limit: int | None = None
) -> None:
    """Check the `resourceClaims` of a pod or a PodGroup."""
    for entry, at in path.each(entries, limit, unique="name"):
        names.dns_label(entry.name, at / "name")
        sources = {
            "resourceClaimName": entry.resource_claim_name,
            "resourceClaimTemplateName": entry.resource_claim_template_name,
        }
        given = {field: name for field, name in sources.items() if name is not None}
        if len(given) != 1:
            at.invalid(entry.name, f"must have exactly one of {' and '.join(sources)}")
        if entry.source and entry.source != ClaimSource(*sources.values()):
            (at / "source").forbidden("must not contradict the fields beside it")
        for field, name in given.items():
            names.dns_subdomain(name, at / field)


def node_selector(selector: NodeSelector, path: Path) -> None:
    """Check a node selector and each of its terms."""
    path /= "nodeSelectorTerms"
    if not selector.node_selector_terms:
        path.required("must have at least one node selector term")
    for term, at in path.each(selector.node_selector_terms):
        for requirement, where in (at / "matchExpressions").each(term.match_expressions):
            label_requirement(requirement, where)
        for requirement, where in (at / "matchFields").each(term.match_fields):
            _field_requirement(requirement, where)


def label_requirement(
    requirement: NodeSelectorRequirement | LabelSelectorRequirement, path: Path
) -> None:
    """Check one expression of a selector."""
    values = requirement.values
    match requirement.operator:
        case "In" | "NotIn" if not values:
            (path / "values").required("must be specified when `operator` is 'In' or 'NotIn'")
        case "Exists" | "DoesNotExist" if values:
            (path / "values").forbidden("may not be specified with this `operator`")
        case "Gt" | "Lt" if len(values) != 1:
            (path / "values").required("must be a single value when `operator` is 'Lt' or 'Gt'")
        case other if other not in ("In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"):
            (path / "operator").invalid(other, "not a valid selector operator")
    names.qualified_name(requirement.key, path / "key")
    for value, at in (path / "values").each(values):
        names.label_value(value, at)


def _field_requirement(requirement: NodeSelectorRequirement, path: Path) -> None:
    if requirement.operator not in ("In", "NotIn"):
        (path / "operator").invalid(requirement.operator, "not a valid selector operator")
    elif len(requirement.values) != 1:
        (path / "values").required("must be only one value for a node field selector")
    if requirement.key != "metadata.name":
        (path / "key").invalid(requirement.key, "not a valid field selector key")
        return
    for value, at in (path / "values").each(requirement.values):
        names.dns_subdomain(value, at)


def taint(taint: Taint, path: Path, effects: tuple[str, ...]) -> None:
    """Check a taint, whose effect must be one of those given."""
    names.qualified_name(taint.key, path / "key")
    names.label_value(taint.value, path / "value")
    if taint.effect:
        (path / "effect").one_of(taint.effect, effects)
    else:
        (path / "effect").required()


def toleration(
    toleration: Toleration, path: Path, effects: tuple[str, ...], *, may_compare: bool = False
) -> None:
    """Check a toleration. `may_compare` allows `Gt` and `Lt`, which only a pod's may have."""
    if toleration.key:
        names.qualified_name(toleration.key, path / "key")
    comparisons = COMPARISONS if may_compare else ()
    (path / "operator").one_of(toleration.operator, ("", "Equal", "Exists", *comparisons))
    if toleration.operator in comparisons and decimal(toleration.value) is None:
        rule = "must be a 64-bit whole number, with no plus sign or leading zeros"
        (path / "value").invalid(toleration.value, rule)
    if toleration.operator == "Exists" and toleration.value:
        (path / "value").invalid(toleration.value, "must be empty for operator `Exists`")
    elif toleration.operator in ("", "Equal"):
        names.label_value(toleration.value, path / "value")
    (path / "effect").one_of(toleration.effect, ("", *effects))
