"""Label and field selectors."""

import re
from collections.abc import Callable
from typing import Any

import msgspec

from moorage_objects.refusals import bad_request
from moorage_objects.validation import names
from moorage_objects.validation.path import Path
from moorage_schemas.core import NodeSelector, NodeSelectorRequirement, NodeSelectorTerm
from moorage_schemas.kinds import Kind
from moorage_schemas.meta import Json
from moorage_solver.pods.node_rules import selects
from moorage_store.read_models import Scope

_INVOLVED = ("apiVersion", "fieldPath", "kind", "name", "namespace", "resourceVersion", "uid")
_FIELDS = {
    "Pod": ("spec.nodeName", "spec.restartPolicy", "spec.schedulerName", "status.phase"),
    "Node": ("spec.unschedulable",),
    "Namespace": ("status.phase",),
    "ResourceSlice": ("spec.nodeName", "spec.driver", "spec.pool.name"),
    "Event": (
        *(f"involvedObject.{field}" for field in _INVOLVED),
        *("reason", "reportingComponent", "source", "type"),
    ),
}
_WORD = r"[^\s!=<>(),]"
_LABEL_TERM = re.compile(
    rf"\s*(?:!\s*(?P<absent>{_WORD}+)|(?P<key>{_WORD}+)"
    rf"(?:\s*(?P<operator>==|=|!=|<|>)\s*(?P<value>{_WORD}*)"
    r"|\s+(?P<among>in|notin)\s*\((?P<values>[^()]*)\))?)\s*(?:,(?!\s*$)|$)"
)
_OPERATORS = {
    "=": "In",
    "==": "In",
    "!=": "NotIn",
    "<": "Lt",
    ">": "Gt",
    "in": "In",
    "notin": "NotIn",
}


class Selection:
    """Which objects of a kind a list or a watch is about."""

    def __init__(
        self,
        kind: Kind,
        namespace: str,
        labels: str = "",
        fields: str = "",
        shows: Callable[[str], bool] = bool,
    ) -> None:
        self._labels = labels_selector(labels)
        self._fields = _field_requirements(kind, fields)
        self._namespace = namespace
        self._shows = shows
        self.equal = {field: value for field, is_equal, value in self._fields if is_equal}
        self.scope = Scope(
            kind.name,
            namespace or self.equal.get("metadata.namespace", ""),
            self.equal.get("metadata.name", ""),
            self.equal.get("spec.nodeName", ""),
        )

    def admits(self, namespace: str, body: str) -> bool:
        """Tell whether a stored object is among those selected."""
        if (self._namespace and namespace != self._namespace) or not self._shows(body):
            return False
        if not (self._labels or self._fields):
            return True
        document = msgspec.json.decode(body)
        return selects(self._labels, document["metadata"].get("labels", {})) and all(
            (_field(document, field) == value) == is_equal
            for field, is_equal, value in self._fields
        )


def labels_selector(text: str) -> NodeSelector | None:
    """Return a selector as kubectl's `-l` takes it, or None for an empty one. Raises `Refused`."""
    requirements = _label_requirements(text)
    return NodeSelector((NodeSelectorTerm(requirements),)) if requirements else None


def _label_requirements(text: str) -> tuple[NodeSelectorRequirement, ...]:
    requirements, at, text, path = [], 0, text.strip(), Path()
    while at < len(text):
        if not (term := _LABEL_TERM.match(text, at)):
            raise bad_request(f"unable to parse labelSelector at {text[at:]!r}")
        at = term.end()
        if operator := term["operator"] or term["among"]:
            values = tuple(
                each.strip() for each in (term["value"] or term["values"] or "").split(",")
            )
            requirement = NodeSelectorRequirement(term["key"], _OPERATORS[operator], values)
        elif term["key"]:
            requirement = NodeSelectorRequirement(term["key"], "Exists")
        else:
            requirement = NodeSelectorRequirement(term["absent"], "DoesNotExist")
        names.qualified_name(requirement.key, path)
        for value in requirement.values:
            names.label_value(value, path)
        requirements.append(requirement)
    if path.problems:
        raise bad_request(f"unable to parse labelSelector: {path.problems[0]}")
    return tuple(requirements)


def _field_requirements(kind: Kind, text: str) -> list[tuple[str, bool, str]]:
    known = ("metadata.name", "metadata.namespace", *_FIELDS.get(kind.name, ()))
    requirements = []
    for term in re.findall(r"(?:\\.|[^,\\])+", text):
        if not (parts := re.fullmatch(r"\s*([^!=]*?)\s*(!=|==|=)(.*)", term, re.DOTALL)):
            raise bad_request(f"invalid fieldSelector: can't understand {term!r}")
        field, operator, value = parts.groups()
        if field not in known:
            raise bad_request(f"field label not supported: {field} (use {', '.join(known)})")
        requirements.append((field, operator != "!=", re.sub(r"\\(.)", r"\1", value)))
    return requirements


def _field(document: Json, field: str) -> str:
    value: Any = document
    for name in ("source.component" if field == "source" else field).split("."):
        value = value.get(name) if isinstance(value, dict) else None
    if field == "spec.unschedulable":
        return "true" if value else "false"
    return value if isinstance(value, str) else ""
