"""Notices labels and annotations under `moorage.dev/` that Moorage does not read."""

from collections.abc import Iterator

from moorage_schemas.meta import ObjectMeta
from moorage_solver.spelling import closest

_DOMAIN = "moorage.dev/"
_LABELS = ("gang", "queue")
_ANNOTATIONS = (
    "align",
    "gang-grace-seconds",
    "gang-size",
    "gang-require",
    "gang-prefer",
    "lease-seconds",
    "policy",
)
_SET_BY_MOORAGE = (
    "agent-status",
    "aligned",
    "allocating",
    "declaration",
    "digest",
    "extender",
    "feedback",
    "membership",
    "next-round",
    "not-honoured",
    "offered-through",
    "other-rules",
    "owed-allocation",
    "owed-binding",
    "owed-consumers",
    "owed-creation",
    "owed-deallocation",
    "owed-eviction",
    "owed-undoing",
    "queue-hint",
    "reported-use",
    "retry",
    "unsupported",
)


def is_annotation(name: str) -> bool:
    """Tell whether this is an annotation under `moorage.dev/` that Moorage reads or sets."""
    return name.startswith(_DOMAIN) and name.removeprefix(_DOMAIN) in _ANNOTATIONS + _SET_BY_MOORAGE


def misspelt(metadata: ObjectMeta) -> Iterator[str]:
    """Yield a warning for each unknown name under `moorage.dev/`, with what was probably meant."""
    for what, given, known in (
        ("label", metadata.labels, _LABELS),
        ("annotation", metadata.annotations, _ANNOTATIONS + _SET_BY_MOORAGE),
    ):
        for name in given:
            domain, _, short = name.partition("/")
            if f"{domain}/" == _DOMAIN and short not in known:
                meant = closest(short, _LABELS + _ANNOTATIONS)
                kind = "label" if meant in _LABELS else "annotation"
                yield f"the {what} {name} has no effect; did you mean the {kind} {_DOMAIN}{meant}?"
