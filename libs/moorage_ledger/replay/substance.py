"""What a decision did, apart from how it was worded."""

import msgspec

from moorage_ledger.scheduling.pod_turn import CREATION_FAILED
from moorage_ledger.state.state import State
from moorage_schemas.causes import conditions
from moorage_schemas.events import Change, Event, Noticed, PodWaiting, Updated
from moorage_schemas.meta import Json, Key

_OF_EVENT = ("explanation", "cause", "category", "why")
_OF_CONDITION = ("message", conditions.FIELD)
_NUMBERING = ("seq", "previous")


def substance(state: State, events: tuple[Event, ...]) -> list[Json]:
    """Return the events of one decision on this state without their explanations.

    An event that only explains anew is left out, since a release that words its causes otherwise
    tells a pod at other moments. The numbers of the rest depend on that, so they go too.
    """
    kept = []
    latest: dict[Key, Json] = {}
    for event in events:
        plain: Json = msgspec.json.decode(msgspec.json.encode(event))
        if isinstance(event, Change):
            if event.key not in latest and (entry := state.objects.get(event.key)):
                latest[event.key] = _unworded(entry.document())
            before, latest[event.key] = latest.get(event.key), _unworded(plain["object"])
            if _only_explains(event) and before == latest[event.key]:
                continue
        kept.append({name: plain[name] for name in plain.keys() - {*_OF_EVENT, *_NUMBERING}})
    return kept


def _only_explains(event: Change) -> bool:
    if isinstance(event, Noticed):
        return event.reason == CREATION_FAILED
    return isinstance(event, PodWaiting) or (
        type(event) is Updated and event.key.kind == "PodGroup"
    )


def _unworded(document: Json) -> Json:
    document["metadata"].pop("resourceVersion", None)
    for condition in (
        conditions.all_of(document) if document.get("kind") in ("Pod", "PodGroup") else ()
    ):
        for name in _OF_CONDITION:
            condition.pop(name, None)
    return document
