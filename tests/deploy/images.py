"""Stand-ins for the public images, made from cached programs, and Moorage's own on top."""

import io
import re
import subprocess
import sys
import tarfile
from pathlib import Path

from tests.deploy import programs
from tests.e2e.node import LOGS
from tests.e2e.programs import busybox
from tests.infra import kubernetes, tools
from tests.infra.control_plane import Component
from tests.infra.processes import free_port, listening
from tests.support.data import ROOT

_LIBRARIES = r"ld-linux\S*|lib(?:c|m|dl|pthread|rt|util|resolv|z|gcc_s|stdc\+\+)\.so\.\d"
_UNNEEDED = {"include", "jmods", "man", "doc", "conda-meta", "terminfo"}
_USER = 999

# Each takes the variables that the public image takes.
_KAFKA = """#!/bin/sh -e
env | awk -F= '/^KAFKA_/ { name = tolower(substr($1, 7)); gsub("_", ".", name)
    print name substr($0, length($1) + 1) }' >/tmp/server.properties
set -- /opt/java/bin/java -Xmx768m -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -cp '/opt/kafka/*'
"$@" kafka.tools.StorageTool format --ignore-formatted -t "$CLUSTER_ID" -c /tmp/server.properties
exec "$@" kafka.Kafka /tmp/server.properties
"""
_POSTGRES = """#!/bin/sh -e
export PGDATA=/var/lib/postgresql/data
if [ ! -d $PGDATA ]; then
    echo "$POSTGRES_PASSWORD" >/tmp/password
    initdb -U "$POSTGRES_USER" --pwfile /tmp/password --encoding UTF8 --locale C --no-sync
    echo 'host all all all scram-sha-256' >>$PGDATA/pg_hba.conf
    echo "CREATE DATABASE $POSTGRES_DB" | postgres --single postgres
fi
exec postgres -c 'listen_addresses=*'
"""


def moorage(docker):
    """From deploy/Dockerfile, with the wheels served on loopback."""
    prefix = programs.python()
    base = _make(docker, "python", {prefix: prefix}, f"ENV PATH={prefix}/bin:/bin")
    name, port = "moorage.invalid/moorage:1", free_port()
    server = [sys.executable, "-m", "http.server", "-b", "127.0.0.1", "-d", programs.wheels(), port]
    settings = [f"BASE={base}", "PIP_NO_INDEX=1", f"PIP_FIND_LINKS=http://127.0.0.1:{port}/"]
    with Component(server, LOGS / "wheels.log", lambda: listening(port)):
        flags = [f"--build-arg={each}" for each in settings]
        docker(
            "build", "--network=host", *flags, "-f", ROOT / "deploy/Dockerfile", "-t", name, ROOT
        )
    return name


def kafka(docker):
    files = {"/opt/java": tools.java().parent.parent, "/opt/kafka": tools.kafka_jars()}
    changes = "ENV PATH=/bin", f"USER {_USER}", 'CMD ["/start"]'
    return _make(docker, "kafka", files, *changes, start=_KAFKA, data="/var/lib/kafka/data")


def postgres(docker):
    prefix = tools.postgres_bin().parent
    changes = f"ENV PATH={prefix}/bin:/bin", f"USER {_USER}", 'CMD ["/start"]'
    options = {"start": _POSTGRES, "data": "/var/lib/postgresql"}
    return _make(docker, "postgres", {prefix: prefix}, *changes, **options)


def scheduler(docker):
    files = {"/bin/kube-scheduler": kubernetes.program("kube-scheduler")}
    return _make(docker, "kube-scheduler", files, "ENV PATH=/bin")


def _make(docker, name, files, *changes, start=None, data=None):
    """busybox, this machine's C libraries, and `files`, which maps paths to their sources."""
    name = f"moorage.invalid/{name}:1"
    command = [docker.program, "import", *(f"--change={each}" for each in changes), "-", name]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL}
    with (
        subprocess.Popen(command, env=docker.env, **pipes) as importing,
        tarfile.open(fileobj=importing.stdin, mode="w|", bufsize=2**20) as tar,
    ):
        for path, source in ({"/bin/busybox": busybox()} | _libraries() | files).items():
            _copy(tar, Path(source).resolve(), str(path))
        for applet in set(programs.run(busybox(), "--list").split()) - {"busybox"}:
            _add(tar, f"/bin/{applet}", type=tarfile.SYMTYPE, linkname="busybox")
        _add(tar, "/tmp", type=tarfile.DIRTYPE, mode=0o1777)
        _add(tar, "/etc/passwd", f"root:x:0:0::/:/bin/sh\nserver:x:{_USER}:{_USER}::/:/bin/sh\n")
        if start:
            _add(tar, "/start", start, mode=0o755)
            _add(tar, data, type=tarfile.DIRTYPE, mode=0o755, uid=_USER)
    assert importing.returncode == 0
    return name


def _libraries():
    known = programs.run("/sbin/ldconfig", "-p")
    paths = re.findall(rf"(?m)^\s*(?:{_LIBRARIES}) .* => (\S+)$", known)
    loader = re.findall(r"(?m)^\s*(/\S+) \(", programs.run("ldd", "/bin/sh"))
    return {path: path for path in paths + loader}


def _copy(tar, source, path):
    """A link that leaves `source` gives way to what it points at."""
    tar.add(source, path, recursive=False)
    for each in source.rglob("*") if source.is_dir() else ():
        within = each.relative_to(source)
        if each.exists() and not _UNNEEDED.intersection(within.parts[:2]):
            leaves = not each.resolve().is_relative_to(source)
            tar.add(each.resolve() if leaves else each, f"{path}/{within}", recursive=False)


def _add(tar, path, text="", **fields):
    entry = tarfile.TarInfo(path.lstrip("/"))
    for name, value in (fields | {"size": len(text)}).items():
        setattr(entry, name, value)
    tar.addfile(entry, io.BytesIO(text.encode()))
