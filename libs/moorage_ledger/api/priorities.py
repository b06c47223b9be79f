"""Gives a new pod or PodGroup its priority, once: later changes to a class do not reach it."""

from typing import NamedTuple

from moorage_ledger.state.draft import Draft
from moorage_objects import refusals
from moorage_schemas.commands import Load
from moorage_schemas.meta import Json, Key
from moorage_schemas.scheduling import PREEMPT_LOWER, SYSTEM_PRIORITIES, PodGroup, PriorityClass

_FIELDS = ("priority", "preemptionPolicy")


class _Priority(NamedTuple):
    """A priority and a preemption policy, in the order of `_FIELDS`."""

    priority: int | None = None
    policy: str = ""


def complete(draft: Draft, key: Key, spec: Json, stored: Json | None) -> None:
    """Fill in the priority and preemption policy of a spec. Raises `Refused`.

    `stored` is the object as it was, if this is an update.
    """
    if stored:  # the manifest that it was made from lacks what was filled in
        old = stored["spec"]
        _fill(spec, _Priority(old.get("priority"), old.get("preemptionPolicy", "")))
    elif name := spec.get("priorityClassName"):
        given = _of_class(draft, name)
        if not isinstance(draft.command.action, Load):  # a dump has priorities, and no classes
            _check(key, spec, name, given)
        _fill(spec, given)
    elif key.kind == "Pod" and "priority" not in spec:
        _fill(spec, _inherited(draft, key, spec))


def check_default(draft: Draft, key: Key, document: Json) -> None:
    """Raise `Refused` if this PriorityClass would be a second global default."""
    default = draft.state.default_priority
    if document.get("globalDefault") and default and default.metadata.name != key.name:
        why = f"PriorityClass {default.metadata.name} is already marked as default"
        raise refusals.forbidden(key, f"{why}. Only one default can exist")


def _fill(spec: Json, given: _Priority) -> None:
    for field, value in zip(_FIELDS, given, strict=True):
        if spec.get(field, "") == "" and value not in (None, ""):
            spec[field] = value


def _check(key: Key, spec: Json, name: str, given: _Priority) -> None:
    if given.priority is None:
        raise refusals.forbidden(key, f"no PriorityClass with name {name} was found")
    for field, value in zip(_FIELDS, given, strict=True):
        if spec.get(field, "") not in ("", value):
            why = f"spec.{field} is {spec[field]}, but PriorityClass {name} gives {value}"
            raise refusals.forbidden(key, f"{why}; leave it out")


def _of_class(draft: Draft, name: str) -> _Priority:
    if known := draft.view(Key("PriorityClass", "", name), PriorityClass):
        return _Priority(known.value, known.preemption_policy)
    is_built_in = name in SYSTEM_PRIORITIES
    return _Priority(SYSTEM_PRIORITIES[name], PREEMPT_LOWER) if is_built_in else _Priority()


def _inherited(draft: Draft, key: Key, spec: Json) -> _Priority:
    policy = ""
    name = spec.get("schedulingGroup", {}).get("podGroupName")
    if name and (group := draft.view(Key("PodGroup", key.namespace, name), PodGroup)):
        own, policy = group.spec, group.spec.preemption_policy
        if own.priority is not None:
            return _Priority(own.priority, policy)
        if own.priority_class_name:  # which came after the group, or never
            found = _of_class(draft, own.priority_class_name)
            return _Priority(found.priority, policy or found.policy)
    if default := draft.state.default_priority:
        return _Priority(default.value, policy or default.preemption_policy)
    return _Priority(None, policy)
