"""Changes to files that a crash cannot leave half done."""

import os
from pathlib import Path
from urllib.parse import quote


def json_file(folder: Path, name: str) -> Path:
    return folder / f"{quote(name, safe='')}.json"


def replace(path: Path, content: bytes, mode: int) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    # Runtimes read every *.json in the CDI folder as soon as it appears.
    draft = path.with_suffix(".draft")
    with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode), "wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
    _sync(path.parent)


def remove(path: Path) -> None:
    path.with_suffix(".draft").unlink(missing_ok=True)
    if path.exists():
        path.unlink()
        _sync(path.parent)


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
