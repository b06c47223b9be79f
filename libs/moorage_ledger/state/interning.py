"""Halves the memory of the objects that a state keeps, by what they have in common.

Views share their equal parts: they are frozen, so which of two equal parts one holds cannot be
told. A body is compressed against the first of its kind that this process has seen.
"""

import threading
from collections.abc import Callable, Iterable
from typing import TypeVar

import zstandard
from msgspec import Struct
from msgspec.json import encode
from msgspec.structs import force_setattr

from moorage_schemas.core import Pod
from moorage_schemas.interning import Interner
from moorage_schemas.meta import Object
from moorage_schemas.resource import ResourceClaim, ResourceSlice

T = TypeVar("T")

_LARGEST_PART = 4_096  # bytes
_LEVEL = -1  # twice as quick as 1, for some 30 bytes more an object
_parts = Interner(16_384)
_words = Interner(4_096)  # apart, since names and uids come and go faster than parts
_samples: dict[str, zstandard.ZstdCompressionDict] = {}  # by kind


class _Codecs(threading.local):
    def __init__(self) -> None:
        self.of: dict[str, tuple[Callable[[bytes], bytes], Callable[[bytes], bytes]]] = {}

    def made(self, kind: str) -> tuple[Callable[[bytes], bytes], Callable[[bytes], bytes]]:
        sample = _samples[kind]
        compressor = zstandard.ZstdCompressor(_LEVEL, sample, write_dict_id=False)
        self.of[kind] = compressor.compress, zstandard.ZstdDecompressor(sample).decompress
        return self.of[kind]


_codecs = _Codecs()


def squeeze(kind: str, body: bytes) -> bytes:
    """Return an object's JSON compressed, in a form that only this process can `restore`."""
    if kind not in _samples:
        sample = zstandard.ZstdCompressionDict(body[:_LARGEST_PART], zstandard.DICT_TYPE_RAWCONTENT)
        sample.precompute_compress(level=_LEVEL)
        _samples.setdefault(kind, sample)
    # A copy, since the compressor leaves its result in a buffer of the body's size.
    return bytes(memoryview((_codecs.of.get(kind) or _codecs.made(kind))[0](body)))


def restore(kind: str, stored: bytes) -> bytes:
    """Return the JSON of a stored object, whether it was compressed or not."""
    if not stored.startswith(zstandard.FRAME_HEADER):
        return stored
    return (_codecs.of.get(kind) or _codecs.made(kind))[1](stored)


def share(view: Object) -> bool:
    """Make a view share its parts with earlier ones, and return whether it did.

    That is worth the time only for what is numerous and likely to last: slices, allocated claims,
    and pods that have been looked at.
    """
    meta = view.metadata
    if isinstance(view, ResourceSlice):
        for device in view.spec.devices:
            _share_words([device], "name")
            _share_parts(device, "capacity")
            device.attributes.update({n: _shared(value) for n, value in device.attributes.items()})
        return True
    if isinstance(view, Pod) and view.status.conditions:
        _share_words(view.status.conditions, "type", "status", "last_transition_time", "message")
        _share_words([view.status], "phase")
        _share_parts(view.spec, "containers", "resource_claims", "node_selector", "overhead")
    elif isinstance(view, ResourceClaim) and (allocation := view.status.allocation):
        _share_parts(view, "spec")
        _share_parts(allocation, "node_selector")
        _share_words([allocation], "allocation_timestamp")
        _share_words(allocation.devices.results, "request", "driver", "pool", "device")
        _share_words(view.status.reserved_for, "resource", "name", "uid")
        _share_words(meta.owner_references, "api_version", "kind", "name", "uid")
    else:
        return False
    _share_parts(meta, "labels", "annotations", "finalizers")
    _share_words([view], "api_version", "kind")
    _share_words([meta], "namespace", "name", "uid", "creation_timestamp")
    return True


def _share_words(structs: Iterable[Struct], *fields: str) -> None:
    for struct in structs:
        for field in fields:
            force_setattr(struct, field, _words.intern(getattr(struct, field)))


def _share_parts(struct: Struct, *fields: str) -> None:
    for field in fields:
        force_setattr(struct, field, _shared(getattr(struct, field)))


def _shared(part: T) -> T:
    encoded = encode(part)
    if len(encoded) > _LARGEST_PART:
        return part
    return _parts.intern_by((type(part), encoded), part)
