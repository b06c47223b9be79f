"""Reading sysfs and procfs, where any file may be missing or hold something unexpected."""

import os
import re
from collections.abc import Callable
from typing import TypeVar

from moorage_topology.cpuset import parse_cpuset, parse_mask

T = TypeVar("T")

_LARGEST_FILE = 1 << 16


class Files:
    """Reads the files under one root. Paths are strings, as pathlib would double the time."""

    def __init__(self, root: str | os.PathLike[str]) -> None:
        self._root = os.fspath(root).rstrip("/")
        self._warnings: dict[str, list[str]] = {}

    def warn(self, problem: str, where: str = "") -> None:
        """Note a problem, and the file that has it."""
        self._warnings.setdefault(problem, []).append(where)

    def warnings(self) -> tuple[str, ...]:
        """Return one line for each kind of problem, however many files have it."""
        lines = []
        for problem, places in self._warnings.items():
            first, *others = dict.fromkeys(places)
            more = f" and {len(others)} more" if others else ""
            lines.append(f"{first}{more}: {problem}" if first else problem)
        return tuple(lines)

    def text(self, path: str) -> str | None:
        """Return a file's stripped text, or None if it cannot be read."""
        try:
            descriptor = os.open(f"{self._root}/{path}", os.O_RDONLY | os.O_NONBLOCK)
            try:
                data = os.read(descriptor, _LARGEST_FILE)
            finally:
                os.close(descriptor)
        except OSError:
            return None
        # Some kernels end a file with NUL.
        return data.decode(errors="replace").strip("\0 \t\r\n")

    def parsed(self, path: str, parse: Callable[[str], T]) -> T | None:
        """Return a file's parsed text, or None. Text that does not parse adds a warning."""
        text = self.text(path)
        if text is None:
            return None
        try:
            return parse(text)
        except ValueError:
            self.warn("unexpected content, ignored", path)
            return None

    def integer(self, path: str) -> int | None:
        """Return the number in a file, or None."""
        return self.parsed(path, int)

    def cpus(self, list_path: str, mask_path: str) -> frozenset[int] | None:
        """Return a set that the kernel prints as a list, as a mask, or both."""
        listed = self.parsed(list_path, parse_cpuset)
        if listed:
            return listed
        masked = self.parsed(mask_path, parse_mask)
        return listed if masked is None else masked

    def names(self, path: str) -> list[str]:
        """Return the sorted entries of a folder, or none if it cannot be read."""
        try:
            return sorted(os.listdir(f"{self._root}/{path}"))  # noqa: PTH208
        except OSError:
            return []

    def numbered(self, path: str, prefix: str) -> list[int]:
        """Return the N of each entry that is called `prefix`N, in order."""
        pattern = re.compile(prefix + "([0-9]{1,4})")
        return sorted(int(match[1]) for match in map(pattern.fullmatch, self.names(path)) if match)

    def link(self, path: str) -> str | None:
        """Return the target of a symbolic link, or None."""
        try:
            return os.fsencode(os.readlink(f"{self._root}/{path}")).decode(errors="replace")  # noqa: PTH115
        except OSError:
            return None
