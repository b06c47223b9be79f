"""Pods in files whose gang or whose domains are declared by objects that the files lack."""

from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from moorage_schemas.gangs import DECLARATION, MEMBERSHIP, TIER, Membership, Role, decoded, encoded
from moorage_schemas.meta import Json, Key
from moorage_schemas.scheduling import MAX_GANG


def lacking_switches(objects: Sequence[tuple[Key, Json]]) -> Iterator[str]:
    """Yield a note if a gang requires a tier of the network, and no object describes any."""
    if any(key.kind.startswith("HyperNode.") for key, _ in objects):
        return
    for key, document in objects:
        notes = document["metadata"].get("annotations", {})
        if any(f'"require":"{TIER}' in notes.get(name, "") for name in (MEMBERSHIP, DECLARATION)):
            yield (
                f"no file has a HyperNode, so the networkTopology of {key} is not kept: "
                "all nodes count as one domain"
            )
            return


def size_by_count(objects: Sequence[tuple[Key, Json]], waiting: set[Key]) -> Iterator[str]:
    """Give such a gang the size of all its pods in the files. Yield a note for each that waits."""
    present, found = {key for key, _ in objects}, list[tuple[Key, Key, Json, Membership]]()
    for key, document in objects:
        text = document["metadata"].get("annotations", {}).get(MEMBERSHIP)
        membership = decoded(text, Membership) if text and key.kind == "Pod" else None
        if membership and (named := membership.declared_by):
            source = Key(named[0], key.namespace, named[1])
            has_size = membership.roles and (membership.roles[0].pods or membership.roles[0].roles)
            has_ended = document.get("status", {}).get("phase") == "Failed"
            is_gone = has_ended or "deletionTimestamp" in document["metadata"]
            if not (source in present or has_size or is_gone):
                found.append((source, key, document, membership))
    sizes = Counter(source for source, *_ in found)
    for source, _, document, membership in found:
        gang, *inner = membership.roles or (Role(),)
        roles = replace(gang, pods=min(sizes[source], MAX_GANG)), *inner
        notes = {MEMBERSHIP: encoded(replace(membership, roles=roles))}
        metadata = document["metadata"]
        document["metadata"] = metadata | {"annotations": metadata["annotations"] | notes}
    for source in dict.fromkeys(source for source, key, *_ in found if key in waiting):
        kind, _, group = source.kind.partition(".")
        what = f"{kind} {source.path} of {group}"
        yield f"no file has {what}; without it, its {sizes[source]} pods here are placed together"
