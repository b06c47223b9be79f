"""The forms that Kubernetes allows names to take."""

import re

from moorage_objects.validation.path import Path

_LABEL = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_DNS_LABEL = re.compile(_LABEL)
_SUBDOMAIN = re.compile(rf"{_LABEL}(?:\.{_LABEL})*")
_WORD = re.compile(r"[A-Za-z0-9](?:[-A-Za-z0-9_.]*[A-Za-z0-9])?")
_IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_ENDS = "and must start and end with a letter or digit"


def dns_label(name: str, path: Path) -> None:
    """Check that a name is a lowercase RFC 1123 label, as a namespace's must be."""
    if len(name) > 63:
        path.invalid(name, "must be no more than 63 characters")
    elif not _DNS_LABEL.fullmatch(name):
        path.invalid(name, f"a lowercase RFC 1123 label must consist of a-z, 0-9 or '-', {_ENDS}")


def dns_subdomain(name: str, path: Path) -> None:
    """Check that a name is a lowercase RFC 1123 subdomain, as most objects' must be."""
    if len(name) > 253:
        path.invalid(name, "must be no more than 253 characters")
    elif not _SUBDOMAIN.fullmatch(name):
        form = "a lowercase RFC 1123 subdomain must consist of a-z, 0-9, '-' or '.'"
        path.invalid(name, f"{form}, {_ENDS}")


def is_subdomain(name: str) -> bool:
    """Tell whether a name is a lowercase RFC 1123 subdomain."""
    return len(name) <= 253 and _SUBDOMAIN.fullmatch(name) is not None


def qualified_name(name: str, path: Path) -> None:
    """Check that a name has the form of a label's key: an optional domain and `/`, a word."""
    prefix, slash, word = name.rpartition("/")
    if slash and not is_subdomain(prefix):
        path.invalid(name, "the part before '/' must be a lowercase RFC 1123 subdomain")
    elif len(word) > 63:
        path.invalid(name, "name part must be no more than 63 characters")
    elif not _WORD.fullmatch(word):
        path.invalid(name, f"name part must consist of letters, digits, '-', '_' or '.', {_ENDS}")


def label_value(value: str, path: Path) -> None:
    """Check that a text can be the value of a label."""
    if len(value) > 63:
        path.invalid(value, "must be no more than 63 characters")
    elif value and not _WORD.fullmatch(value):
        path.invalid(value, f"a label must consist of letters, digits, '-', '_' or '.', {_ENDS}")


def labels(pairs: dict[str, str], path: Path) -> None:
    """Check each key and value of some labels."""
    for key, value in pairs.items():
        qualified_name(key, path)
        label_value(value, path)


def driver_name(name: str, path: Path) -> None:
    """Check that a driver's name is a subdomain of at most 63 characters, in either case."""
    if not name:
        path.required()
    elif path.short_enough(name, 63):
        dns_subdomain(name.lower(), path)


def pool_name(name: str, path: Path) -> None:
    """Check that a pool's name consists of subdomains with `/` between them."""
    if not name:
        path.required()
    elif path.short_enough(name, 253):
        for part in name.split("/"):
            dns_subdomain(part, path)


def attribute_name(name: str, path: Path, *, needs_domain: bool = False) -> None:
    """Check the name of a device's attribute or capacity, which may have a domain."""
    domain, slash, identifier = name.rpartition("/")
    if "/" in domain:
        path.invalid(name, "must have at most one '/'")
        return
    if slash:
        driver_name(domain, path)
    if not identifier:
        path.required("name required")
    elif path.short_enough(identifier, 32) and not _IDENTIFIER.fullmatch(identifier):
        path.invalid(identifier, "must be a C identifier: letters, digits and '_', no digit first")
    if needs_domain and name and not slash:
        path.invalid(name, "must include a domain")
