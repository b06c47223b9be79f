"""`make schemas`: writes the JSON Schemas of the stored formats, and of `moorage facts`."""

import msgspec

from moorage_schemas.commands import Command, Reply
from moorage_schemas.events import Record
from moorage_schemas.facts import Line
from tests.support.data import ROOT


def generated():
    """Each file's path, and what it should hold."""
    formats = {"record": Record, "command": Command, "reply": Reply, "fact": Line}
    for name, struct in formats.items():
        schema = {"$schema": "https://json-schema.org/draft/2020-12/schema"} | msgspec.json.schema(
            struct
        )
        yield (
            ROOT / "schemas" / f"{name}.v1.json",
            msgspec.json.format(msgspec.json.encode(schema)) + b"\n",
        )


if __name__ == "__main__":
    for path, content in generated():
        path.write_bytes(content)
