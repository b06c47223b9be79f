"""Runs a command where a kubelet can do no harm.

The command gets its own network, mounts, processes, host name and cgroups. What it writes under
/etc, /opt, /run, /var and $TMPDIR stays in memory, and it cannot change the kernel's settings.
When it ends, all that it started ends too.
"""

import errno
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

from tests.e2e import programs
from tests.infra.processes import until

HOSTNAME = "node-1"
ADDRESS = "10.200.0.1"
CGROUPS = Path("/sys/fs/cgroup")
SCRATCH = Path("/run/moorage-sandbox")
# The kubelet refuses to start unless it reads these.
KERNEL_SETTINGS = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1_000_000,
    "kernel/keys/root_maxbytes": 25_000_000,
}
# Process 1 joins the new cgroups, which then look like the roots.
_JOIN = 'until [ "$1" = -- ]; do echo 0 >"$1"; shift; done; exec unshare --cgroup "$@"'


def inside():
    return SCRATCH.exists()


def run(command):
    """The command's exit status."""
    namespaces = ["--net", "--mount", "--uts", "--ipc", "--pid", "--mount-proc"]
    launch = ["setpriv", "--pdeathsig=KILL", "unshare", *namespaces, "--fork", "--kill-child"]
    init = [programs.debian() / "usr/bin/tini-static", "--", sys.executable, "-m", __name__]
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    cgroups = []
    try:
        for parent in _parent_cgroups():
            cgroup = parent / f"moorage-e2e-{os.getpid()}"
            cgroup.mkdir()
            cgroups.append(cgroup)
            for name in ("cpuset.cpus", "cpuset.mems"):
                if (parent / name).exists():
                    (cgroup / name).write_text((parent / name).read_text())
        launch += ["sh", "-ec", _JOIN, "sh", *(cgroup / "cgroup.procs" for cgroup in cgroups), "--"]
        return subprocess.run([*launch, *init, *command]).returncode
    except KeyboardInterrupt:
        return 130
    finally:
        for cgroup in cgroups:
            until(lambda cgroup=cgroup: _remove(cgroup), f"{cgroup} to empty")


def _hierarchies():
    """Each mounted cgroup v1 hierarchy, as (controllers, mount point, our cgroup in it)."""
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        mount = CGROUPS / controllers.removeprefix("name=")
        if controllers and mount.is_dir():
            yield controllers, mount, path.lstrip("/")


def _parent_cgroups():
    # In v2 a cgroup with processes cannot pass controllers on, so only the root will do.
    return [mount / path for _, mount, path in _hierarchies()] or [CGROUPS]


def _remove(cgroup):
    try:
        for folder, _, _ in os.walk(cgroup, topdown=False):
            Path(folder).rmdir()
    except OSError as error:
        if error.errno != errno.EBUSY:
            raise
        return False
    return True


def _mount(*words):
    subprocess.run(["mount", "--no-mtab", *map(str, words)], check=True)


def _private_files():
    for folder in ("/run", "/dev/shm"):
        _mount("-t", "tmpfs", "tmpfs", folder)
    for name in ("etc", "opt", "var"):
        upper, work = SCRATCH / name / "upper", SCRATCH / name / "work"
        upper.mkdir(parents=True)
        work.mkdir()
        layers = f"lowerdir=/{name},upperdir={upper},workdir={work}"
        _mount("-t", "overlay", "-o", layers, "overlay", f"/{name}")
    # Empty whatever the machine has there, and not an overlay, which cannot carry another.
    for name in ("lib/containerd", "lib/kubelet", "lib/cni", "lib/moorage", "log"):
        Path("/var", name).mkdir(exist_ok=True)
        _mount("-t", "tmpfs", "tmpfs", f"/var/{name}")
    temporary = Path("/run/tmp")
    temporary.mkdir()
    temporary.chmod(0o1777)
    os.environ["TMPDIR"] = str(temporary)


def _private_cgroups():
    hierarchies = list(_hierarchies())
    _mount("-t", "sysfs", "sysfs", "/sys")
    if not hierarchies:
        _mount("-t", "cgroup2", "cgroup2", CGROUPS)
        (CGROUPS / "init").mkdir()
        for pid in ("1", "0"):
            (CGROUPS / "init" / "cgroup.procs").write_text(pid)
        offered = (CGROUPS / "cgroup.controllers").read_text().split()
        (CGROUPS / "cgroup.subtree_control").write_text(" ".join(f"+{name}" for name in offered))
        return
    _mount("-t", "tmpfs", "tmpfs", CGROUPS)
    for controllers, mount, _ in hierarchies:
        mount.mkdir()
        options = f"none,{controllers}" if controllers.startswith("name=") else controllers
        _mount("-t", "cgroup", "-o", options, "cgroup", mount)


def _fixed_kernel_settings():
    for name in ("kernel", "vm", "fs"):
        _mount("--bind", "-o", "ro", f"/proc/sys/{name}", f"/proc/sys/{name}")
    for name, value in KERNEL_SETTINGS.items():
        file = SCRATCH / name.replace("/", ".")
        file.write_text(f"{value}\n")
        _mount("--bind", file, f"/proc/sys/{name}")


def _private_network():
    socket.sethostname(HOSTNAME)
    hosts = Path("/etc/hosts")
    hosts.unlink(missing_ok=True)
    hosts.write_text(f"127.0.0.1 localhost {HOSTNAME}\n")
    for words in (
        "link set lo up",
        "link add node0 type bridge",
        f"addr add {ADDRESS}/24 dev node0",
        "link set node0 up",
    ):
        subprocess.run([programs.busybox(), "ip", *words.split()], check=True)


if __name__ == "__main__":
    if os.getppid() != 1 or Path("/proc/1/comm").read_text().strip() != "tini-static":
        sys.exit("This is the sandbox's second half. Run `python -m tests.e2e`.")
    _mount("--make-rshared", "/")
    _private_files()
    _private_cgroups()
    _fixed_kernel_settings()
    _private_network()
    os.environ.pop("DOCKER_HOST", None)
    os.execv(sys.argv[1], sys.argv[1:])
