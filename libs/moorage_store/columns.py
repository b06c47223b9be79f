"""Makes any text fit a column. Postgres takes no NUL, and no index entry over 2,704 bytes."""

from hashlib import blake2b

from moorage_schemas.meta import Key

# A key's three parts must fit one index entry. An Event's name may be 253 characters of any width.
_MAX_NAME_BYTES = 1012
_MAX_IDENTIFIER_BYTES = 512
_KEPT_CHARACTERS = 100


def text(value: str) -> str:
    """Return the text for a column that has no index."""
    return value.replace("\0", "\ufffd")


def name(value: str) -> str:
    """Return a name that one object gives of another, cut to fit. A valid name stays as it is."""
    return value[:253].encode("ascii", "replace").decode().replace("\0", "?")


def identifier(value: str, max_bytes: int = _MAX_IDENTIFIER_BYTES) -> str:
    """Return the value if it fits, and otherwise a stand-in that differs from any other's."""
    encoded = value.encode()
    if len(encoded) <= max_bytes and "\0" not in value:
        return value
    return f"{name(value[:_KEPT_CHARACTERS])}~{blake2b(encoded, digest_size=16).hexdigest()}"


def key(value: Key) -> Key:
    """Return the key under which an object's rows are kept. A valid key stays as it is."""
    return Key(
        identifier(value.kind), identifier(value.namespace), identifier(value.name, _MAX_NAME_BYTES)
    )
