"""Records to and from exported files, without a server."""

import msgspec
from click.testing import CliRunner

from moorage_cli.main import main
from moorage_store import archive


def write(path, records):
    with path.open("wb") as file, archive.writing(file, archive.Header(archive.FORMAT)) as writer:
        for record in records:
            writer.add(
                "record", record if isinstance(record, bytes) else msgspec.json.encode(record)
            )
    return path


def moorage(*words, stdin=None, status=0):
    """Runs a command that ends by itself, in this process. Gives its stdout, or else its stderr."""
    done = CliRunner().invoke(main, list(map(str, words)), stdin, catch_exceptions=False)
    assert done.exit_code == status, done.output
    return done.stdout or done.stderr
