"""One CDI spec for each prepared claim."""

from pathlib import Path

import msgspec

from moorage_client import Object
from moorage_driver import _files
from moorage_driver._claim import Claim, Edits, Prepared
from moorage_driver._errors import DriverError

VERSION = "0.5.0"  # the newest that Podman 4.3 reads

# A runtime drops the whole spec for one unknown or missing key, and does not say which.
_KEYS = {
    "deviceNodes": (
        {"path"},
        {"hostPath", "type", "major", "minor", "fileMode", "permissions", "uid", "gid"},
    ),
    "mounts": ({"hostPath", "containerPath"}, {"options", "type"}),
    "hooks": ({"hookName", "path"}, {"args", "env", "timeout"}),
}


class Specs:
    def __init__(self, driver: str, folder: Path) -> None:
        self._kind = f"k8s.{driver}/claim"  # a vendor must start with a letter; a driver need not
        self._prefix = f"k8s.{driver}-claim_"
        self._folder = folder

    def device_ids(self, claim: Claim, prepared: Prepared, request: str) -> list[str]:
        """Return the CDI devices of a container that uses this request."""
        names = _edits_by_name(claim, prepared)
        wanted = (claim.uid, f"{claim.uid}_{request}")
        return [f"{self._kind}={name}" for name in wanted if name in names]

    def write(self, claim: Claim, prepared: Prepared) -> None:
        if unknown := set(prepared.requests) - {device.request for device in claim.devices}:
            raise DriverError(f"edits for {min(unknown)!r}, which is no request of this driver's")
        devices = [
            {"name": name, "containerEdits": _container_edits(edits)}
            for name, edits in _edits_by_name(claim, prepared).items()
        ]
        if devices:
            spec = {"cdiVersion": VERSION, "kind": self._kind, "devices": devices}
            _files.replace(self._path(claim.uid), msgspec.json.encode(spec), 0o644)

    def remove(self, uid: str) -> None:
        _files.remove(self._path(uid))

    def _path(self, uid: str) -> Path:
        return _files.json_file(self._folder, self._prefix + uid)


def _edits_by_name(claim: Claim, prepared: Prepared) -> dict[str, Edits]:
    named = {claim.uid: prepared.edits}
    named |= {f"{claim.uid}_{request}": edits for request, edits in prepared.requests.items()}
    # CDI has no device without edits.
    return {name: edits for name, edits in named.items() if any(msgspec.structs.astuple(edits))}


def _container_edits(edits: Edits) -> Object:
    for name, value in edits.env.items():
        if not name or "=" in name or "\0" in name + value:
            raise DriverError(f"{name!r} cannot be set as an environment variable")
    lists = {"deviceNodes": edits.device_nodes, "mounts": edits.mounts, "hooks": edits.hooks}
    for section, entries in lists.items():
        required, optional = _KEYS[section]
        for entry in entries:
            if missing := required - entry.keys():
                raise DriverError(f"an entry of CDI {section} lacks {min(missing)!r}")
            if unknown := entry.keys() - required - optional:
                raise DriverError(f"CDI {section} have no key {min(unknown)!r}")
    found = {"env": [f"{name}={value}" for name, value in edits.env.items()], **lists}
    return {section: entries for section, entries in found.items() if entries}
