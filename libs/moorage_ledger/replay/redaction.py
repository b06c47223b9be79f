"""Takes out of a ledger what users may not want to share: environment values, commands, data.

Each such text becomes a keyed hash of itself. Equal texts stay equal and different ones stay
different, which is all that a decision can see of them, so the result still verifies.
"""

import base64
import hmac
from typing import Any

import msgspec

_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_COMMANDS = ("command", "args")
_NAMED_VALUES = ("env", "httpHeaders")


def _mapping(fields: dict[str, Any], name: str) -> dict[str, Any]:
    """Return a field if it is a mapping. A custom kind may have anything under such a name."""
    value = fields.get(name)
    return value if isinstance(value, dict) else {}


class Redactor:
    """Replaces the private texts in objects with keyed hashes."""

    def __init__(self, key: bytes) -> None:
        """Take the key of the hashes. Throw it away afterwards, or short texts could be guessed."""
        self._key = key

    def redacted(self, encoded: bytes) -> bytes:
        """Return any JSON that has objects in it, such as a record, with those redacted."""
        return msgspec.json.encode(self._walk(msgspec.json.decode(encoded)))

    def _walk(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._walk(item) for item in value]
        if not isinstance(value, dict):
            return value
        if "apiVersion" not in value or "metadata" not in value:
            return {name: self._walk(item) for name, item in value.items()}
        self._hide(value["metadata"].get("annotations", {}), _LAST_APPLIED)
        match value.get("kind"):
            case "ConfigMap":
                for name in (data := _mapping(value, "data")):
                    self._hide(data, name)
                for name in (data := _mapping(value, "binaryData")):
                    self._hide(data, name)
                    data[name] = base64.b64encode((data[name] or "").encode()).decode()
            case "Pod":
                self._hide_in_pod(value.get("spec"))
            case "ResourceClaim":  # a driver may have put its ConfigMap's data there
                self._hide(_mapping(value, "status").get("allocation"), "resourceHandle")
        return value

    def _hide_in_pod(self, value: Any) -> None:
        if isinstance(value, list):
            for item in value:
                self._hide_in_pod(item)
        elif isinstance(value, dict):
            for name, item in value.items():
                if name in _COMMANDS and isinstance(item, list):
                    value[name] = [self._hashed(word) for word in item]
                elif name in _NAMED_VALUES and isinstance(item, list):
                    for entry in item:
                        self._hide(entry, "value")
                else:
                    self._hide_in_pod(item)

    def _hide(self, fields: Any, name: str) -> None:
        if isinstance(fields, dict) and name in fields:
            fields[name] = self._hashed(fields[name])

    def _hashed(self, value: Any) -> Any:
        if value in ("", None):
            return value
        return "redacted-" + hmac.digest(self._key, msgspec.json.encode(value), "sha256").hex()[:16]
