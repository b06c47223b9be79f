"""What is prepared on this node: one JSON file a claim. The format outlives releases."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import anyio.to_thread
import msgspec
from msgspec import Struct

from moorage_driver import _files
from moorage_driver._claim import Claim, Prepared
from moorage_driver._errors import CheckpointError

VERSION = 1


class _Header(Struct):
    version: int


class Record(Struct, frozen=True, kw_only=True):
    version: int = VERSION
    boot_id: str
    claim: Claim
    prepared: Prepared | None  # None: `prepare` was called, and may have done anything
    undoing: bool = False  # `unprepare` was called, and has not succeeded


def boot_id() -> str:
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return ""


class Checkpoint:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.records = self._read_all()

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        self._folder.mkdir(parents=True, exist_ok=True)
        with (self._folder / "lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise CheckpointError(f"another process is using {self._folder}") from None
            self.records = self._read_all()  # whoever had the lock may have written since
            yield

    def _read_all(self) -> dict[str, Record]:
        found = map(_read, sorted(self._folder.glob("*.json")))
        return {record.claim.uid: record for record in found}

    async def save(self, record: Record) -> None:
        uid = record.claim.uid
        content = msgspec.json.encode(record, order="deterministic")
        path = _files.json_file(self._folder, uid)
        await anyio.to_thread.run_sync(_files.replace, path, content, 0o600)
        self.records[uid] = record

    async def forget(self, uid: str) -> None:
        await anyio.to_thread.run_sync(_files.remove, _files.json_file(self._folder, uid))
        del self.records[uid]


def _read(path: Path) -> Record:
    try:
        content = path.read_bytes()
        if (version := msgspec.json.decode(content, type=_Header).version) != VERSION:
            raise CheckpointError(f"{path} has version {version}; this release reads {VERSION}")
        return msgspec.json.decode(content, type=Record)
    except (OSError, msgspec.DecodeError, UnicodeError) as error:
        raise CheckpointError(f"cannot read the checkpoint {path}: {error}") from None
