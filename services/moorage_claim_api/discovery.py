"""The documents from which clients learn what is served."""

import re
from collections.abc import Iterable
from importlib.metadata import version as package_version

from moorage_claim_api.call import subresources
from moorage_schemas.kinds import Kind
from moorage_schemas.meta import Json

_VERBS = ("create", "delete", "deletecollection", "get", "list", "patch", "update", "watch")
_KUBERNETES = (1, 34)  # the release whose conventions are followed


def by_version(kinds: Iterable[Kind]) -> dict[str, list[tuple[Kind, str]]]:
    """Return kinds and their versions by the path of their group version, such as `api/v1`."""
    served: dict[str, list[tuple[Kind, str]]] = {}
    for kind in kinds:
        for version in kind.versions:
            path = f"{'apis' if kind.group else 'api'}/{kind.api_version(version)}"
            served.setdefault(path, []).append((kind, version))
    return dict(sorted(served.items(), key=lambda item: _maturity(item[1][0][1])))


def documents(kinds: Iterable[Kind]) -> dict[str, Json]:
    """Return the discovery documents for these kinds, by URL path."""
    found = {"/version": _version(), "/api": {"kind": "APIVersions", "versions": ["v1"]}}
    found["/api"]["serverAddressByClientCIDRs"] = []
    groups: dict[str, Json] = {}
    for path, served in by_version(kinds).items():
        kind, version = served[0]
        group_version = kind.api_version(version)
        resources = [resource for kind, _ in served for resource in _resources(kind, version)]
        found[f"/{path}"] = _typed(
            "APIResourceList", groupVersion=group_version, resources=resources
        )
        if kind.group:
            entry = {"groupVersion": group_version, "version": version}
            new = _typed("APIGroup", name=kind.group, versions=[], preferredVersion=entry)
            groups.setdefault(kind.group, new)["versions"].append(entry)
    found["/apis"] = _typed("APIGroupList", groups=list(groups.values()))
    return found | {f"/apis/{name}": group for name, group in groups.items()}


def verbs(kind: Kind, subresource: str = "") -> list[str]:
    """Return the verbs that are served for a kind, or for one of its subresources."""
    if subresource:
        return ["get", "patch", "update"] if subresource == "status" else ["create"]
    return [verb for verb in _VERBS if (kind.name, verb) != ("Namespace", "deletecollection")]


def _maturity(version: str) -> tuple[int, int, int]:
    """Clients prefer the first version of a group: stable, then beta, then alpha, newest first."""
    parts = re.fullmatch(r"v([0-9]{1,9})(?:(beta|alpha)([0-9]{1,9}))?", version)
    if not parts:
        return 3, 0, 0
    return (None, "beta", "alpha").index(parts[2]), -int(parts[1]), -int(parts[3] or 0)


def _resources(kind: Kind, version: str) -> list[Json]:
    name, plural = kind.name_in(version), kind.plural_in(version)
    common = {"kind": name, "namespaced": kind.namespaced}
    main: Json = common | {
        "name": plural,
        "singularName": name.lower(),
        "verbs": verbs(kind),
    }
    main |= {"shortNames": kind.short_names, "categories": ["all"] if kind.name == "Pod" else []}
    status = {
        "name": f"{plural}/status",
        "singularName": "",
        "verbs": verbs(kind, "status"),
    }
    eviction = {"name": f"{plural}/eviction", "singularName": "", "verbs": verbs(kind, "eviction")}
    eviction |= {"kind": "Eviction", "group": "policy", "version": "v1"}
    known = {"status": status, "eviction": eviction}
    return [main, *(common | known[each] for each in subresources(kind))]


def _version() -> Json:
    major, minor = _KUBERNETES
    blank = dict.fromkeys(
        ("buildDate", "compiler", "gitCommit", "gitTreeState", "goVersion", "platform"), ""
    )
    release = f"v{major}.{minor}.0+moorage.{package_version('moorage')}"
    return blank | {"major": str(major), "minor": str(minor), "gitVersion": release}


def _typed(kind: str, **fields: object) -> Json:
    return {"apiVersion": "v1", "kind": kind, **fields}
