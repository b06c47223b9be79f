"""Container images, built here from a static busybox. Nothing is pulled."""

import hashlib
import io
import json
import platform
import subprocess
import tarfile

from tests.e2e import programs

ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


def archive(name, entrypoint=(), files=None):
    """The image as `docker save` would write it. `files` maps paths to executable contents."""
    busybox = programs.busybox()
    applets = subprocess.check_output([busybox, "--list"], text=True).split()
    layer = _tar(
        {"bin/busybox": busybox.read_bytes(), **(files or {})},
        links={f"bin/{applet}": "busybox" for applet in applets if applet != "busybox"},
    )
    config = {
        "architecture": ARCHITECTURES[platform.machine()],
        "os": "linux",
        "config": {"Env": ["PATH=/bin"], "Entrypoint": list(entrypoint)},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": [name], "Layers": ["layer.tar"]}]
    return _tar(
        {
            "layer.tar": layer,
            "config.json": json.dumps(config).encode(),
            "manifest.json": json.dumps(manifest).encode(),
        }
    )


def _tar(files, links=None):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for path, content in files.items():
            entry = tarfile.TarInfo(path.lstrip("/"))
            entry.size, entry.mode = len(content), 0o755
            tar.addfile(entry, io.BytesIO(content))
        for path, target in (links or {}).items():
            entry = tarfile.TarInfo(path)
            entry.type, entry.linkname = tarfile.SYMTYPE, target
            tar.addfile(entry)
    return buffer.getvalue()
