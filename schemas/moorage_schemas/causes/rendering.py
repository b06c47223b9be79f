"""Turns a cause into English, without the objects that its reader may not see.

A sentence names its terms in braces, and what follows a colon says how to write one:

    {held}            an object as "pod team/name", and several as "a, b and c"
    {count:node}      a number with its noun: "3 nodes"
    {names:claim}     names after their noun: "claims a and b"
    {free:quantity}   nano-units as Kubernetes writes them: "16Gi"
    {parts:commas}    several, joined as `_JOINTS` says

A term that is absent is written as nothing. Details that the sentence does not mention follow it,
each on a line of its own.
"""

from functools import cache
from string import Formatter

from moorage_schemas.causes import released
from moorage_schemas.causes.sentences import DISCREET, SENTENCES, SUMMARIES
from moorage_schemas.causes.value import ANOTHER_TEAM, DETAILS, Cause, Readers, Term
from moorage_schemas.meta import Key
from moorage_schemas.quantity import quantity
from moorage_schemas.text import listed, plural

_JOINTS = {"commas": ", ", "semicolons": "; ", "ands": " and ", "spaces": " ", "lines": "\n"}


def render(cause: Cause, readers: Readers = None) -> str:
    """Write a cause out in full. Raises `KeyError` for a code of a later release."""
    if cause.code in DISCREET and readers is not None:
        named = (term for _, term in cause.terms if isinstance(term, Key))
        if any(key.namespace not in readers for key in named):
            return DISCREET[cause.code]
    text = _filled(SENTENCES[cause.code], cause, readers)
    return released.masked(text, readers) if cause.code in released.QUOTING else text


def summary(cause: Cause) -> str:
    """Write a cause in short, with nothing that moves while the cause stays the same."""
    return _filled(SUMMARIES.get(cause.code) or SENTENCES[cause.code], cause.gist, None).strip()


def display_name(key: Key) -> str:
    """Name a pod, a gang or a claim as explanations do."""
    kind = key.kind.removeprefix("Resource").lower()
    return f"{kind} {key.namespace}/{key.name.rpartition('/')[2]}"


def _filled(sentence: str, cause: Cause, readers: Readers) -> str:
    terms, text = dict(cause.terms), ""
    for literal, name, form in _parts(sentence):
        text += literal + _written(terms.get(name), form, readers)
    return text


@cache
def _parts(sentence: str) -> list[tuple[str, str, str]]:
    parsed = Formatter().parse(sentence)
    parts = [(literal, name or "", form or "") for literal, name, form, _ in parsed]
    is_mentioned = any(name == DETAILS for _, name, _ in parts)
    return parts if is_mentioned else [*parts, ("", DETAILS, "below")]


def _written(term: Term, form: str, readers: Readers) -> str:
    match term:
        case None:
            return ""
        case int() if form == "quantity":
            return quantity(term)
        case int():
            return plural(term, form) if form else str(term)
        case str():
            return term
        case Cause():
            return render(term, readers)
        case Key():
            is_seen = readers is None or term.namespace in readers
            return display_name(term) if is_seen else ANOTHER_TEAM
        case _:
            return _joined([_written(item, "", readers) for item in term], form)


def _joined(texts: list[str], form: str) -> str:
    if form in _JOINTS or form == "run":
        return _JOINTS.get(form, "").join(texts)
    if form in ("below", "indented"):
        start = "\n  " if form == "indented" else "\n"
        return "".join(start + text.replace("\n", start) for text in texts)
    if form in ("", "few"):
        return listed(texts, 2) if form else listed(texts)
    return f"{form}{'s' if len(texts) > 1 else ''} {listed(texts)}"
