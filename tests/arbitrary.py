"""Seeded JSON that nobody would write, put into manifests wherever their kinds have a place."""

import copy
import json
import random

from msgspec import inspect

from moorage_objects.documents import MAX_DEPTH
from moorage_schemas.meta import Partial

# Readers of untyped JSON look for these.
_FIELDS = """spec status metadata nodeName name uid kind apiVersion allocation reservedFor devices
    results conditions labels annotations data zones taints nodeInfo resourceClassName workload
    $patch""".split()
_ANNOTATIONS = [
    "kubectl.kubernetes.io/last-applied-configuration",
    *(
        f"moorage.dev/{name}"
        for name in """agent-status align aligned gang-prefer gang-require gang-size lease-seconds
            reported-use unsupported""".split()
    ),
]
_TEXTS = (
    *("", "a", "node-1", "True", "PodScheduled", "5", "-1", "²", "9" * 5000, "é\u202e😀", "\0"),
    *("a\0b", "\ud800", "\\u0000", "'\"\\\n%s{}", "pod other/secret", "../..", "😀" * 253),
)
_NUMBERS = (0, 1, 5, -1, 2**31, 2**63 - 1, -(2**63), 2**64, 10**400, 0.5, 1e308, -0.0, 5e-324)
_FORMATS = {
    "quantity": ("0", "1", "-1", "1n", "9" * 40 + "e99", "1e-99", "8Ei"),
    "date-time": ("0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59-23:59", "2026-W01-1T00Z"),
}


class Arbitrary:
    """Makes the same values for the same seed."""

    def __init__(self, seed):
        self.random = random.Random(seed)

    def text(self):
        return self.long_text() if self.random.random() < 0.1 else self.random.choice(_TEXTS)

    def long_text(self):
        """Return text that is too long for an index entry, even when it is compressed."""
        return self.random.randbytes(4000).hex()

    def json(self, depth=3):
        match self.random.randrange(8 if depth else 4):
            case 0:
                return self.random.choice((None, True, False))
            case 1:
                return self.random.choice(_NUMBERS)
            case 2 | 3:
                return self.text()
            case 4:
                return [self.json(depth - 1) for _ in range(self.random.randrange(3))]
            case 5 if self.random.random() < 0.3:
                return self._nested(self.random.choice((MAX_DEPTH - 5, MAX_DEPTH + 5)))
        return {self.field(): self.json(depth - 1) for _ in range(self.random.randrange(4))}

    def field(self):
        return self.random.choice(_FIELDS) if self.random.random() < 0.8 else self.text()

    def changed(self, manifest, view):
        """Return a copy of the manifest with one place changed. `view` is its kind's struct."""
        if self.random.random() < 0.15:
            value = self.random.choice((self.text(), json.dumps(self.json())))
            annotations = {self.random.choice(_ANNOTATIONS): value}
            return manifest | {"metadata": manifest["metadata"] | {"annotations": annotations}}
        return self._changed(copy.deepcopy(manifest), inspect.type_info(view))

    def _changed(self, old, info):
        """Mostly keep to the types, since only what is accepted gets as far as the readers."""
        choice = self.random.choice
        match info:
            case inspect.UnionType():
                return self._changed(old, info.types[0])
            case inspect.StructType():
                old = old or {}
                if issubclass(info.cls, Partial) and (not info.fields or choice((True, False))):
                    return old | {choice(("spec", "status", self.field())): self.json()}
                fields = [f for f in info.fields if f.encode_name not in ("apiVersion", "kind")]
                fields += [field for field in fields if field.encode_name in old]
                name, inner = choice([(field.encode_name, field.type) for field in fields])
                return old | {name: self._changed(old.get(name), inner)}
            case _ if self.random.random() < 0.1:
                return self.json()
            case inspect.VarTupleType():
                first, *rest = old or [None]
                return [self._changed(first, info.item_type), *rest]
            case inspect.DictType():
                name = choice([*(old or ()), self.field()])
                return (old or {}) | {name: self._changed((old or {}).get(name), info.value_type)}
            case inspect.Metadata(extra={"form": form}):
                return self._changed(old, inspect.type_info(form))
            case inspect.Metadata():
                return choice(_FORMATS[info.extra["format"]])
            case inspect.StrType():
                return self.text()
            case inspect.IntType():
                return choice(_NUMBERS)
            case inspect.BoolType():
                return choice((True, False))
        return self.json()

    def _nested(self, depth):
        value = self.text()
        for _ in range(depth):
            value = self.random.choice(([value], {"spec": value}))
        return value
