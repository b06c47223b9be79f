"""Rules for CustomResourceDefinitions."""

import re

from moorage_objects.validation import names
from moorage_objects.validation.path import Path
from moorage_schemas.custom import CustomResourceDefinition
from moorage_schemas.kinds import CLOSED_GROUPS

_MAX_VERSIONS = 16


def definition(definition: CustomResourceDefinition, path: Path) -> None:
    """Check that a CustomResourceDefinition is valid, and one that Moorage can serve."""
    spec, at = definition.spec, path / "spec"
    names.dns_subdomain(spec.group, at / "group")
    if "." not in spec.group:
        (at / "group").invalid(spec.group, "should be a domain with at least one dot")
    elif spec.group in CLOSED_GROUPS:
        (at / "group").invalid(spec.group, "Moorage serves this group itself")
    (at / "scope").one_of(spec.scope, ("Namespaced", "Cluster"))
    (at / "conversion" / "strategy").one_of(spec.conversion.strategy, ("None",))
    if not re.fullmatch("[A-Za-z][A-Za-z0-9]{0,62}", spec.names.kind):
        (at / "names" / "kind").invalid(spec.names.kind, "must be up to 63 letters and digits")
    names.dns_label(spec.names.plural, at / "names" / "plural")
    for name, where in (at / "names" / "shortNames").each(spec.names.short_names):
        names.dns_label(name, where)
    if definition.metadata.name != f"{spec.names.plural}.{spec.group}":
        rule = 'must be spec.names.plural+"."+spec.group'
        (path / "metadata" / "name").invalid(definition.metadata.name, rule)
    for version, where in (at / "versions").each(spec.versions, _MAX_VERSIONS, unique="name"):
        names.dns_label(version.name, where / "name")
    if (stored := sum(version.storage for version in spec.versions)) != 1:
        (at / "versions").invalid(stored, "must have exactly one version marked as storage version")
