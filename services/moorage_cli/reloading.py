"""What `up -f` loaded last time, so that a restart takes in only what was edited since.

A cell's users cordon nodes and delete pods, and the same files must not undo that.
"""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import msgspec
import xxhash
from msgspec import Struct

from moorage_claim_api.credentials import write_private
from moorage_cli.exits import BadInput
from moorage_objects.manifests import Manifest
from moorage_schemas.meta import Json, Key
from moorage_store.read_models import ReadModels

FILE = "loaded.json"


class _Memory(Struct):
    cell: str = ""  # tells this ledger from one that has taken its place
    seq: int = 0
    digests: dict[str, str] = {}  # of the objects as the files had them, by their keys
    nodes: dict[str, Json] = {}


class Reload:
    """Compares some files with those of the last start. Call `changes`, load them, then `save`."""

    def __init__(self, folder: Path, models: ReadModels, manifests: Sequence[Manifest]) -> None:
        self._file = folder / FILE
        self._models = models
        self._manifests = manifests
        self._last = _Memory()
        self._digests = {str(each.key): _digest(each.document) for each in manifests}

    async def changes(self) -> list[Manifest]:
        """Return the objects that are new or edited. A Node keeps what was changed in the cell."""
        seq, cell = await self._identity()
        if (last := self._read()).cell == cell and last.seq <= seq:
            self._last = last
        changed = []
        for key, document, place in self._manifests:
            if self._last.digests.get(str(key)) == self._digests[str(key)]:
                continue
            if key.kind == "Node" and (body := (await self._models.get(key))[1]):
                before = self._last.nodes.get(key.name, {})
                document = _edited(msgspec.json.decode(body), before, document)
            changed.append(Manifest(key, document, place))
        return changed

    async def save(self, kept: Collection[Key]) -> None:
        """Remember the files. The edit of an object that was `kept` is tried again next time."""
        seq, cell = await self._identity()
        pending = {
            name: self._last.digests[name] for name in self._last.digests.keys() & map(str, kept)
        }
        nodes = {key.name: document for key, document, _ in self._manifests if key.kind == "Node"}
        memory = _Memory(cell, seq, self._digests | pending, nodes)
        try:
            write_private(self._file, msgspec.json.encode(memory))
        except OSError as error:
            raise BadInput(f"{self._file}: {error.strerror}") from None

    async def _identity(self) -> tuple[int, str]:
        seq, body = await self._models.get(Key("Namespace", "", "default"))
        metadata = msgspec.json.decode(body)["metadata"] if body else {}
        return seq, f"{metadata.get('uid')} {metadata.get('creationTimestamp')}"

    def _read(self) -> _Memory:
        try:
            return msgspec.json.decode(self._file.read_bytes(), type=_Memory)
        except FileNotFoundError:
            return _Memory()
        except (OSError, msgspec.DecodeError) as error:
            raise BadInput(f"{self._file}: {error}; delete it to load all files anew") from None


def _digest(document: Json) -> str:
    return xxhash.xxh3_128_hexdigest(msgspec.json.encode(document, order="sorted"))


def _edited(live: Json, before: Json, after: Json) -> Json:
    """Return part of a Node in the cell, with the edit that turned `before` into `after`."""
    result = dict(live)
    for name in dict.fromkeys([*after, *before]):
        own, old, new = live.get(name), before.get(name), after.get(name)
        if old == new:
            continue
        if name == "taints" and all(map(_is_taints, (own, old, new))):
            merged = _edited(*map(_by_identity, (own, old, new)))
            result[name] = [taint for [taint] in merged.values()]
        elif isinstance(own, dict) and isinstance(old or {}, dict) and isinstance(new or {}, dict):
            result[name] = _edited(own, old or {}, new or {})
        elif new is None:
            result.pop(name, None)
        else:
            result[name] = new
    return result


def _is_taints(value: Any) -> bool:
    return value is None or (isinstance(value, list) and all(isinstance(t, dict) for t in value))


def _by_identity(taints: Any) -> Json:
    """Return taints by key and effect. Each is in a list, so that it is replaced whole."""
    return {f"{taint.get('key')}:{taint.get('effect')}": [taint] for taint in taints or ()}
