"""The Kubernetes programs that the tests run, in the version that the user chose.

`MOORAGE_TEST_KUBERNETES` names a version of `VERSIONS`, or a folder that holds `PROGRAMS`.
`python -m tests.infra.kubernetes` installs them, and prints where kube-apiserver is.
"""

import functools
import os
import re
import shutil
import subprocess
from pathlib import Path

from tests.infra import tools

PACKAGED = "1.34.3"
"""The newest version that conda-forge has. It is the default, as it needs no compiler."""
BUILT = "1.37.2"
VERSIONS = (PACKAGED, BUILT)

PROGRAMS = {
    "kube-apiserver": "kubernetes-server",
    "kube-controller-manager": "kubernetes-server",
    "kube-scheduler": "kubernetes-server",
    "kubectl": "kubernetes-client",
    "kubelet": "kubernetes-node",
}
"""Each program, and the conda-forge package that has it."""

GO = (1, 26)
COMPILER_FLAGS = "-gcflags=all=-dwarf=false"


def chosen():
    return os.environ.get("MOORAGE_TEST_KUBERNETES") or PACKAGED


def program(name, choice=None):
    """The path of one of `PROGRAMS`, which is installed or built if it is not in the cache."""
    choice = choice or chosen()
    if choice == PACKAGED:
        return tools.conda(f"{PROGRAMS[name]}={choice}") / "bin" / name
    if choice == BUILT:
        return tools.cached(f"kubernetes-{choice}", _build) / "bin" / name
    path = Path(choice).absolute() / name
    if not path.is_file():
        raise RuntimeError(
            f"MOORAGE_TEST_KUBERNETES is {choice}, which is not {' or '.join(VERSIONS)}, "
            f"and not a folder that holds {name}"
        )
    return path


@functools.cache
def minor(choice=None):
    """The chosen version's minor number, such as 37."""
    choice = choice or chosen()
    if choice not in VERSIONS:
        choice = _output(program("kube-apiserver", choice), "--version")
    return int(re.search(r"1\.(\d+)\.", choice)[1])


def switching_on(*gates):
    """The `feature_gates` that turn these on, where the chosen version has them and they are off.

    A gate that is on by default is left out, so that such a version runs as its users have it.
    """
    return {gate: True for gate in gates if gate in _gates_off_by_default()}


@functools.cache
def _gates_off_by_default():
    usage = _output(program("kube-apiserver"), "--help")
    return re.findall(r"(\w+)=true\|false \(\w+ - default=false\)", usage)


def _build(folder):
    """Compile the programs from Kubernetes' Go module, which takes about 20 CPU minutes."""
    _, minor_number, patch = BUILT.split(".")
    module = f"k8s.io/kubernetes@v{BUILT}"
    go("mod", "init", "programs", cwd=folder)
    theirs = Path(go("list", "-m", "-f", "{{.GoMod}}", module, cwd=folder)).read_text()
    # Its go.mod points at folders that the module leaves out. Each is a module of its own.
    staged = re.findall(r"(k8s\.io/\S+) => \./staging/", theirs)
    edits = [f"-replace={name}={name}@v0.{minor_number}.{patch}" for name in staged]
    go("mod", "edit", f"-require={module}", *edits, cwd=folder)
    stamps = {"gitVersion": f"v{BUILT}", "gitMajor": "1", "gitMinor": minor_number}
    linker = " ".join(f"-X k8s.io/component-base/version.{k}={v}" for k, v in stamps.items())
    flags = ["-mod=mod", COMPILER_FLAGS, f"-ldflags=-s -w {linker}", "-o", "bin/"]
    packages = [f"k8s.io/kubernetes/cmd/{name}" for name in PROGRAMS]
    go("build", *flags, *packages, cwd=folder)


def go(*words, cwd, **environment):
    """What a Go command prints. All builds share its settings, and so their compiled packages."""
    return _output(_compiler(), *words, cwd=cwd, **environment)


def _compiler():
    """The machine's Go if Kubernetes builds with it, or else one from conda-forge."""
    if found := shutil.which("go"):
        version = re.search(r"go(\d+)\.(\d+)", _output(found, "version"))
        if (int(version[1]), int(version[2])) >= GO:
            return found
    return tools.conda("go-nocgo={}.{}".format(*GO)) / "bin" / "go"


def _output(*command, cwd=None, **environment):
    # The compiler spends a third of its time collecting garbage unless it is told to wait longer.
    environment = os.environ | {"CGO_ENABLED": "0", "GOGC": "400"} | environment
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{command[0]} {command[1]} failed:\n{done.stderr[-4000:]}")
    return done.stdout.strip()


if __name__ == "__main__":
    print(program("kube-apiserver").parent)
