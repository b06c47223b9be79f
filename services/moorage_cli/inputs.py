"""What `plan` and `up` both take: files, and the settings that affect decisions."""

from collections.abc import Sequence

from moorage_cli import output
from moorage_cli.exits import BadInput
from moorage_objects.manifests import BadManifests, Manifest, read_manifests


def manifests(paths: Sequence[str], namespace: str) -> list[Manifest]:
    try:
        read = read_manifests(paths, namespace)
    except BadManifests as error:
        raise BadInput(str(error)) from None
    for line in read.notes:
        output.note(f"Note: {line}")
    return read.objects
