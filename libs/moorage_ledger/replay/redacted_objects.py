"""Keeps of one object what decisions read, and hides the rest.

A kind's typed view says what may be read, so every field that it lacks is hidden. The tables here
hold the exceptions: fields of a view that are free text, and the few that are read without one.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import msgspec
from msgspec import inspect
from msgspec.structs import replace

from moorage_ledger.lifecycle import deadlines, groups, queue_status
from moorage_ledger.replay.digests import Digests
from moorage_ledger.scheduling import waiting
from moorage_objects.validation import own_names
from moorage_schemas import core, custom, gangs, queues, quota, resource, scheduling, volumes
from moorage_schemas.causes import conditions
from moorage_schemas.loose import read
from moorage_schemas.meta import Condition, Json, ObjectMeta, Partial
from moorage_schemas.neighbours import (
    LabelSelector,
    LabelSelectorRequirement,
    PodAffinityTerm,
    SpreadConstraint,
)
from moorage_schemas.policy import DisruptionBudgetSpec
from moorage_solver.pods.extended import EXTENDED_CLAIM
from moorage_topology import compute
from moorage_topology.qos import is_qos_annotation

EXPLAINING = (waiting.SCHEDULED, groups.SCHEDULED, conditions.DISRUPTION_TARGET)  # conditions

_FREE_TEXT: dict[type, tuple[str, ...]] = {
    ObjectMeta: ("selfLink",),
    core.Container: ("image",),
    core.PodSpec: ("runtimeClassName",),
    core.EventSource: ("component", "host"),
    core.ObjectReference: ("fieldPath",),
    core.KubernetesEvent: (
        "type",
        "reason",
        "action",
        "message",
        "reportingComponent",
        "reportingInstance",
    ),
    volumes.Volume: ("name",),
    resource.Allocation: ("resourceHandle",),
    resource.NetworkData: ("interfaceName", "hardwareAddress"),
    scheduling.PriorityClass: ("description",),
}
_READ_WITHOUT_VIEW: dict[type, tuple[str, ...]] = {
    custom.DefinitionStatus: ("acceptedNames", "storedVersions"),
}
# Fields without a view that decisions write, or look for.
_WRITTEN = ("spec", "status", "image", "imageID", "ready", "restartCount")
_LABELS = (
    scheduling.GANG,
    queues.QUEUE,
    resource.ADMIN_ACCESS_LABEL,
    "kubernetes.io/metadata.name",
)
_ANNOTATIONS = (resource.POD_CLAIM_NAME, scheduling.GROUP_CLAIM_NAME, EXTENDED_CLAIM)
_AGENTS_REASONS = ("AgentReady", "AgentSilent", "UnusableTopology")  # of a Node's Ready condition
_STATUSES = ("True", "False", "Unknown")


class ObjectRedactor:
    """Redacts the parts of one object."""

    def __init__(self, digests: Digests, kind: str, is_ours: Callable[[Json], bool]) -> None:
        """`is_ours` tells whether the allocator wrote the message of an `EXPLAINING` condition."""
        self._digests, self._hidden = digests, digests.hidden
        self._kind, self._is_ours = kind, is_ours

    def redacted(self, value: Any, view: Any) -> Any:
        """Return a value that has the type `view`. What does not have it is hidden."""
        return self._value(value, _form(view))

    def _value(self, value: Any, form: inspect.Type) -> Any:
        match form:
            case inspect.Metadata(extra={"form": loose}):
                return self._value(value, _form(loose))
            case (
                inspect.Metadata(type=inner) | inspect.UnionType(types=(inner, inspect.NoneType()))
            ):
                return self._value(value, inner)
            case inspect.StructType(cls=view) if isinstance(value, dict):
                return self._struct(value, view)
            case inspect.VarTupleType(item_type=inner) if isinstance(value, list):
                return [self._value(item, inner) for item in value]
            case inspect.DictType(value_type=inner) if isinstance(value, dict):
                if not isinstance(inner, inspect.AnyType):
                    return {name: self._value(item, inner) for name, item in value.items()}
            case inspect.StrType() if isinstance(value, str):
                return value
        return self._hidden(value)

    def _struct(self, given: Json, view: type) -> Json:
        fields, special, made = _fields(view), self._special(given, view), {}
        for name, value in given.items():
            if name in special:
                made[name] = special[name]
            elif name in _READ_WITHOUT_VIEW.get(view, ()):
                made[name] = value
            elif name in fields:
                made[name] = self._value(value, fields[name])
            else:
                made[name if _is_known(view, name) else self._hidden(name)] = self._hidden(value)
        return made

    def _special(self, given: Json, view: type) -> Json:
        """Return the fields whose type does not say what is to become of them."""
        if view is ObjectMeta:
            return {
                "labels": self._labels(given.get("labels")),
                "annotations": self._annotations(given.get("annotations")),
            }
        if selecting := self._selecting(given, view):
            return selecting
        if view is Condition:
            return self._condition(given)
        if view is core.Pod and (ending := _own_ending(given)):
            rest = {name: value for name, value in given["status"].items() if name not in ending}
            return {"status": self.redacted(rest, core.PodStatus) | ending}
        if view is core.ConfigMap:
            return {name: self._entries(given.get(name)) for name in ("data", "binaryData")}
        if view is resource.NetworkData and isinstance(ips := given.get("ips"), list):
            return {"ips": list(map(self._hidden, ips))}
        if view is core.NodeStatus:
            return {"nodeInfo": self._entries(given.get("nodeInfo"), lambda name: name == "bootID")}
        if view is quota.ResourceQuotaSpec and isinstance(
            terms := given.get("scopeSelector"), dict
        ):
            # Only whether it has any expressions is read.
            entries = self._entries(terms, lambda name: name == "matchExpressions").items()
            return {"scopeSelector": {name: self._hidden(value) for name, value in entries}}
        if view is resource.OpaqueConfig and _names_cpus(given):
            return {"parameters": given["parameters"]}
        return {}

    def _condition(self, given: Json) -> Json:
        name, status = given.get("type"), given.get("status")
        is_explaining = name in EXPLAINING and self._kind in ("Pod", "PodGroup")
        is_read = name == core.UNPLUGGED or (
            (self._kind, name) == ("Node", "Ready") and given.get("reason") in _AGENTS_REASONS
        )
        is_read |= self._kind == "Queue" and given == msgspec.to_builtins(queue_status.DETACHED)
        kept = ["reason"] if is_read or is_explaining or name == core.RESIZE_PENDING else []
        if is_read or (is_explaining and self._is_ours(given)):
            kept += ["message", conditions.FIELD]
        if name == waiting.SCHEDULED:
            kept.append("lastProbeTime")
        if status in _STATUSES:
            kept.append("status")
        names = "status", "reason", "message", "lastProbeTime", conditions.FIELD
        return {n: given[n] if n in kept else self._hidden(given[n]) for n in names if n in given}

    def _entries(self, entries: Any, is_read: Callable[[str], bool] = lambda name: False) -> Any:
        """Return a mapping with the entries that are read, and one that stands for the others."""
        if not isinstance(entries, dict):
            return self._hidden(entries)
        read = {name: value for name, value in entries.items() if is_read(name)}
        return read | self._digests.merged({n: v for n, v in entries.items() if n not in read})

    def _annotations(self, given: Any) -> Any:
        kept = self._entries(given, _is_read_annotation)
        text = kept.get(gangs.DECLARATION, "") if isinstance(kept, dict) else ""
        declared = gangs.decoded(text, gangs.Declaration)
        # Only roles and followers name the labels of pods. Those of nodes are not hidden.
        if declared and (declared.terms.roles or declared.followers):
            terms = self._template(declared.terms)
            followers = tuple(map(self._followers, declared.followers))
            declared = replace(declared, terms=terms, followers=followers)
            kept[gangs.DECLARATION] = gangs.encoded(declared)
        return kept

    def _followers(self, followers: gangs.Followers) -> gangs.Followers:
        [leader] = self._each_label(dict([followers.leader])).items()
        return replace(followers, among=self._each_label(followers.among), leader=leader)

    def _template(self, template: gangs.RoleTemplate) -> gangs.RoleTemplate:
        given = msgspec.json.decode(msgspec.json.encode(template.selector))
        selector = msgspec.convert(self.redacted(given, LabelSelector), LabelSelector)
        by, roles = map(self._label_key, template.by), map(self._template, template.roles)
        return replace(template, selector=selector, by=tuple(by), roles=tuple(roles))

    def _labels(self, given: Any) -> Any:
        """A selector may read any label of a pod or a namespace, so each is hidden by itself."""
        if self._kind in ("Pod", "Namespace") and isinstance(given, dict):
            return self._each_label(given)
        return self._entries(given, lambda name: self._kind == "Node" or name in _LABELS)

    def _selecting(self, given: Json, view: type) -> Json:
        """Return the fields that name labels, hidden just as those labels are."""
        if view is LabelSelector and isinstance(labels := given.get("matchLabels"), dict):
            return {"matchLabels": self._each_label(labels)}
        if view is LabelSelectorRequirement and (key := given.get("key")) not in _LABELS:
            return {
                "key": self._hidden(key),
                "values": self._each(given.get("values"), self._hidden),
            }
        if view in (PodAffinityTerm, SpreadConstraint):
            names = "matchLabelKeys", "mismatchLabelKeys"
            return {name: self._each(given.get(name), self._label_key) for name in names}
        if view is DisruptionBudgetSpec:
            return {name: given.get(name) for name in ("minAvailable", "maxUnavailable")}
        return {}

    def _each_label(self, labels: Json) -> Json:
        return {
            self._label_key(k): v if k in _LABELS else self._hidden(v) for k, v in labels.items()
        }

    def _label_key(self, key: Any) -> Any:
        return key if key in _LABELS else self._hidden(key)

    def _each(self, items: Any, hide: Callable[[Any], Any]) -> Any:
        return list(map(hide, items)) if isinstance(items, list) else self._hidden(items)


def _own_ending(pod: Json) -> Json:
    """Return the fields with which the allocator has ended a pod at its deadline, if it has."""
    status, spec = pod.get("status"), pod.get("spec")
    if not (isinstance(status, dict) and isinstance(spec, dict)):
        return {}
    if status.get("reason") != deadlines.DEADLINE_EXCEEDED:
        return {}
    ending = deadlines.ending(read(spec.get("activeDeadlineSeconds"), int, 0))
    return ending if ending.items() <= status.items() else {}


def _is_read_annotation(name: str) -> bool:
    return name in _ANNOTATIONS or own_names.is_annotation(name) or is_qos_annotation(name)


def _is_known(view: type, name: str) -> bool:
    """Tell whether the name of a field that a view lacks is Kubernetes' word, not a user's."""
    if not issubclass(view, Partial):
        return True  # nothing else is let in, but for a field of a later Kubernetes
    return name in _WRITTEN or name in (view.carried or ())


def _names_cpus(opaque: Json) -> bool:
    try:
        config = msgspec.convert(
            {"source": "FromClass", "opaque": opaque}, resource.AllocationConfig
        )
    except msgspec.ValidationError:
        return False
    return compute.assigned_cpus(config) is not None


@cache
def _form(view: Any) -> inspect.Type:
    return inspect.type_info(view)


@cache
def _fields(view: type) -> dict[str, inspect.Type]:
    """Return the type of each field of a view. Free text has none, so that it is hidden."""
    form = _form(view)
    assert isinstance(form, inspect.StructType)
    typed = {field.encode_name: field.type for field in form.fields}
    return typed | dict.fromkeys(_FREE_TEXT.get(view, ()), inspect.AnyType())
