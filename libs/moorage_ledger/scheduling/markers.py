"""Names on a pod the markers of other projects that Moorage recognises and does not honour."""

from moorage_ledger.state.draft import Draft
from moorage_schemas.causes import Cause, cause, render
from moorage_schemas.core import Pod
from moorage_schemas.events import Noticed
from moorage_schemas.gangs import NOT_HONOURED, declaration_of, membership_of
from moorage_schemas.meta import Json, Key

REASON = "MarkerNotHonoured"


def notice(draft: Draft, key: Key, pod: Pod, document: Json) -> Cause | None:
    """Give the pod an Event if it or its gang's object has such markers, and return its cause."""
    names = list(filter(None, pod.metadata.annotations.get(NOT_HONOURED, "").split(",")))
    if (membership := membership_of(pod)) and (named := membership.declared_by):
        entry = draft.state.objects.get(Key(named[0], key.namespace, named[1]))
        declaration = declaration_of(entry.view if entry else None)
        names += declaration.not_honoured if declaration else ()
    if not names:
        return None
    why = cause("not-honoured", markers=tuple(names))
    draft.put(Noticed, key, document, reason=REASON, explanation=render(why))
    return why
