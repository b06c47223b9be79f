"""Headless Chromium, driven by Playwright."""

import os
import shutil
import subprocess
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

_NAMES = ("chromium", "chromium-browser", "google-chrome")
_FLAGS = """--disable-gpu --disable-quic --disable-background-networking
    --disable-component-update --disable-sync""".split()


def chromium():
    """The one on PATH. Root on Debian gets it installed."""
    if not _on_path() and os.geteuid() == 0 and shutil.which("apt-get"):
        install = "install --yes --no-install-recommends chromium fonts-dejavu-core"
        for words in ("update", install):
            command = ["apt-get", "-qq", "-o", "DPkg::Lock::Timeout=300", *words.split()]
            subprocess.run(command, env=os.environ | {"DEBIAN_FRONTEND": "noninteractive"})
    if not _on_path():
        raise RuntimeError(
            f"the console's tests need one of {', '.join(_NAMES)} on PATH, and could not "
            "install it: on Debian, run `sudo apt-get install chromium`"
        )
    return _on_path()


def _on_path():
    return next(filter(None, map(shutil.which, _NAMES)), None)


@contextmanager
def browser():
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(
            executable_path=chromium(), args=_FLAGS, chromium_sandbox=os.geteuid() != 0
        ) as launched,
    ):
        yield launched
