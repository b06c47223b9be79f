"""Semantic versions, as semver.org 2.0.0 defines them."""

import re

_NUMBER = r"0|[1-9][0-9]{0,18}"
_PART = rf"(?:{_NUMBER}|[0-9]*[A-Za-z-][0-9A-Za-z-]*)"
_VERSION = re.compile(
    rf"({_NUMBER})\.({_NUMBER})\.({_NUMBER})"
    rf"(?:-({_PART}(?:\.{_PART})*))?(?:\+[0-9A-Za-z-]+(?:\.[0-9A-Za-z-]+)*)?"
)
_WIDTH = 19


def is_semver(text: str) -> bool:
    """Tell whether the text is a semantic version."""
    return _VERSION.fullmatch(text) is not None


def sort_key(text: str) -> bytes:
    """Return printable bytes that sort as the versions do, apart from build metadata."""
    match = _VERSION.fullmatch(text)
    if not match:
        raise ValueError(f"{text!r} is not a semantic version such as 1.2.3")
    *numbers, prerelease = match.groups()
    key = "".join(number.zfill(_WIDTH) for number in numbers)
    if prerelease is None:
        return f"{key}~".encode()
    parts = ("0" + p.zfill(_WIDTH) if p.isdigit() else "1" + p for p in prerelease.split("."))
    return (key + " ".join(parts)).encode()


def spelled(key: bytes) -> str:
    """Return the version that has this sort key and no build metadata."""
    text = ".".join(str(component(key, index)) for index in range(3))
    prerelease = key[3 * _WIDTH :].decode()
    if prerelease == "~":
        return text
    parts = (str(int(p)) if p[0] == "0" else p[1:] for p in prerelease.split(" "))
    return f"{text}-{'.'.join(parts)}"


def component(key: bytes, index: int) -> int:
    """Return the major (0), minor (1) or patch (2) number of a sort key."""
    return int(key[index * _WIDTH : (index + 1) * _WIDTH])


def normalized(text: str) -> str:
    """Return a version with no leading `v` or zeros, and with a minor and a patch number."""
    parts = text.removeprefix("v").split(".", 2)
    parts = [re.sub(r"^0+(?=[0-9])", "", part) for part in parts]
    return ".".join(parts + ["0"] * (3 - len(parts)))
