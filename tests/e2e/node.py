"""containerd and the kubelet, at their usual paths. For use inside the sandbox only."""

import json
import os
import subprocess
from pathlib import Path

from tests.e2e import images, programs, sandbox
from tests.infra.control_plane import Component
from tests.infra.processes import listening

LOGS = Path("/var/log/e2e")
SOCKET = "/run/containerd/containerd.sock"
PAUSE = "moorage.invalid/pause:1"
BUSYBOX = "moorage.invalid/busybox:1"
KUBELET_PORT = 10250

CONTAINERD_CONFIG = """\
version = 3
[plugins."io.containerd.cri.v1.images".pinned_images]
sandbox = "{pause}"
[plugins."io.containerd.cri.v1.runtime"]
restrict_oom_score_adj = true  # a negative score needs CAP_SYS_RESOURCE
disable_apparmor = true
[plugins."io.containerd.cri.v1.runtime".cni]
bin_dirs = ["{cni}"]
conf_dir = "{folder}/cni"
[plugins."io.containerd.service.v1.tasks-service"]
blockio_config_file = "{folder}/blockio.yaml"
[plugins."io.containerd.nri.v1.nri".default_validator]
enable = true
required_plugins = []
tolerate_missing_plugins_annotation = "tolerate-missing-nri-plugins.noderesource.dev"
"""

POD_NETWORK = {
    "cniVersion": "1.0.0",
    "name": "pods",
    "plugins": [
        {
            "type": "bridge",
            "bridge": "pods0",
            "isGateway": True,
            "ipam": {"type": "host-local", "ranges": [[{"subnet": "10.201.0.0/24"}]]},
        }
    ],
}

KUBELET_CONFIG = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "address": "127.0.0.1",
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "cgroupDriver": "cgroupfs",
    "containerRuntimeEndpoint": f"unix://{SOCKET}",
    "evictionHard": {"memory.available": "100Mi"},
    "failCgroupV1": False,
    "failSwapOn": False,
    "imageGCHighThresholdPercent": 100,
    "makeIPTablesUtilChains": False,
    "oomScoreAdj": 0,
    "protectKernelDefaults": True,
    "resolvConf": "",
    # The kubelet may hear of a Binding before kube-apiserver lets it read the pod's claims. It then
    # tries again only at its next sync, which is a minute later by default.
    "syncFrequency": "5s",
    "volumePluginDir": "/var/lib/kubelet/volume-plugins",
}


class Containerd(Component):
    """Containers outlive a restart. Block I/O classes are read from `blockio_file` at start."""

    def __init__(self, folder):
        debian = programs.debian()
        self.config_file = config = folder / "containerd.toml"
        config.write_text(
            CONTAINERD_CONFIG.format(pause=PAUSE, cni=debian / "usr/lib/cni", folder=folder)
        )
        (folder / "cni").mkdir()
        (folder / "cni" / "pods.conflist").write_text(json.dumps(POD_NETWORK))
        self.blockio_file = folder / "blockio.yaml"
        self.blockio_file.write_text("Classes: {}\n")
        path = f"{programs.containerd()}:{debian / 'usr/sbin'}:{os.environ['PATH']}"
        super().__init__(
            [programs.containerd() / "containerd", "--config", config],
            LOGS / "containerd.log",
            self._answers,
            env=os.environ | {"PATH": path},
        )

    def ctr(self, *words, stdin=None):
        command = [programs.containerd() / "ctr", "-a", SOCKET, "-n", "k8s.io", *words]
        done = subprocess.run(command, input=stdin, capture_output=True)
        if done.returncode:
            raise RuntimeError(f"ctr {words} failed:\n{done.stderr.decode()}")
        return done.stdout.decode()

    def build_image(self, name, entrypoint=(), files=None):
        self.ctr("images", "import", "--local", "-", stdin=images.archive(name, entrypoint, files))
        return name

    def _answers(self):
        try:
            return Path(SOCKET).exists() and self.ctr("version")
        except RuntimeError:
            return False


class Kubelet(Component):
    name = sandbox.HOSTNAME

    def __init__(self, folder, cluster, feature_gates):
        self.config_file = folder / "kubelet.json"
        self.config_file.write_text(json.dumps(KUBELET_CONFIG | {"featureGates": feature_gates}))
        self._cluster = cluster
        kubeconfig = cluster.kubeconfig_for(f"system:node:{self.name}", "system:nodes")
        command = [programs.kubelet(), "--config", self.config_file, "--kubeconfig", kubeconfig]
        command += ["--node-ip", sandbox.ADDRESS]
        super().__init__(command, LOGS / "kubelet.log", self._node_is_ready)

    def _node_is_ready(self):
        ready = 'jsonpath={.items[*].status.conditions[?(@.type=="Ready")].status}'
        return (
            listening(KUBELET_PORT) and self._cluster.kubectl("get", "nodes", "-o", ready) == "True"
        )


def pod(name, *, claims=None, env=None, annotations=None, script=None, **spec):
    """A pod that runs a shell `script`, or sleeps. Its one container uses all of its `claims`."""
    container = {
        "name": "main",
        "image": BUSYBOX,
        "imagePullPolicy": "Never",
        "command": ["sh", "-c", script] if script else ["sleep", "2147483647"],
        "env": [{"name": key, "value": value} for key, value in (env or {}).items()],
        "resources": {"claims": [{"name": claim["name"]} for claim in claims or []]},
    }
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": "default", "annotations": annotations or {}},
        "spec": {
            "containers": [container],
            "resourceClaims": claims or [],
            "dnsPolicy": "Default",
            "enableServiceLinks": False,
            "terminationGracePeriodSeconds": 1,
            **spec,
        },
    }
