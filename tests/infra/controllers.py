"""Other projects' real controllers, built from their Go modules and run beside a control plane."""

import base64
import http.client
import json
import shutil
from contextlib import contextmanager
from pathlib import Path

import yaml

from tests.infra import kubernetes, tools
from tests.infra.cluster import Kube, path_of
from tests.infra.control_plane import Component, answers
from tests.infra.processes import free_port, until
from tests.support import objects

JOBSET_VERSION = "0.12.0"
"""The newest that builds with the Go that Kubernetes is built with."""
JOBSET_API = "jobset.x-k8s.io/v1alpha2"
JOBSET_NAME = "jobset.sigs.k8s.io/jobset-name"
EXCLUSIVE = "alpha.jobset.sigs.k8s.io/exclusive-topology"


def jobsets_path(namespace):
    return f"/apis/{JOBSET_API}/namespaces/{namespace}/jobsets"


@contextmanager
def jobset_controller(plane):
    """Run JobSet's controller with its CRD, and enter once kube-apiserver calls its webhooks."""
    built, kube = tools.cached(f"jobset-{JOBSET_VERSION}", _build_jobset), Kube(plane)
    crd = yaml.load((built / "crd.yaml").read_text(), yaml.CSafeLoader)
    kube.call("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", crd)
    until(lambda: _is_served(plane), "JobSets to be served")
    webhook_port = free_port()
    with _controller(plane, built / "jobset", webhook_port) as controller:
        for configuration in yaml.safe_load_all((built / "webhooks.yaml").read_text()):
            _register(plane, configuration, webhook_port)
        controller.wait_for(lambda: _calls_webhooks(kube), "its webhooks to be called")
        yield controller


def _build_jobset(folder):
    """Compile the controller, and keep its manifests beside it, as Go's cache may be emptied."""
    module = f"sigs.k8s.io/jobset@v{JOBSET_VERSION}"
    flags = kubernetes.COMPILER_FLAGS, "-ldflags=-s -w"
    kubernetes.go("install", *flags, module, cwd=folder, GOBIN=str(folder))
    source = json.loads(kubernetes.go("mod", "download", "-json", module, cwd=folder))["Dir"]
    components = Path(source) / "config/components"
    shutil.copyfile(components / "crd/bases/jobset.x-k8s.io_jobsets.yaml", folder / "crd.yaml")
    shutil.copyfile(components / "webhook/manifests.yaml", folder / "webhooks.yaml")


def _is_served(plane):
    """The controller ends if discovery lacks its kind. kubectl discovers kinds in the same way."""
    is_established = Kube(plane).request("GET", jobsets_path("default"))[0] == 200
    return is_established and "jobsets." in plane.kubectl("api-resources", "--output=name")


def _controller(plane, program, webhook_port):
    folder, health_port = plane.folder / "jobset", free_port()
    folder.mkdir()
    certificate, key = plane.authority.issue("jobset")
    (folder / "tls.crt").write_bytes(certificate)
    (folder / "tls.key").write_bytes(key)
    config = {
        "apiVersion": "config.jobset.x-k8s.io/v1alpha1",
        "kind": "Configuration",
        "leaderElection": {"leaderElect": False},
        "internalCertManagement": {"enable": False},
        "metrics": {"bindAddress": "0"},  # which turns them off
        "health": {"healthProbeBindAddress": f"127.0.0.1:{health_port}"},
        "webhook": {"host": "127.0.0.1", "port": webhook_port, "certDir": str(folder)},
    }
    (folder / "config.json").write_text(json.dumps(config))

    def ready():
        return answers(http.client.HTTPConnection("127.0.0.1", health_port, timeout=5), "/readyz")

    command = [program, f"--kubeconfig={plane.kubeconfig}", f"--config={folder / 'config.json'}"]
    return Component(command, folder / "jobset.log", ready)


def _register(plane, configuration, port):
    """Point a configuration's webhooks at loopback, in place of the Service that they name."""
    for webhook in configuration["webhooks"]:
        webhook["clientConfig"] = {
            "url": f"https://127.0.0.1:{port}{webhook['clientConfig']['service']['path']}",
            "caBundle": base64.b64encode(plane.authority.pem).decode(),
        }
        if webhook["rules"][0]["resources"] == ["pods"]:  # as JobSet's kustomization has it
            has_name = {"key": JOBSET_NAME, "operator": "Exists"}
            webhook["objectSelector"] = {"matchExpressions": [has_name]}
    path = f"/apis/{configuration['apiVersion']}/{configuration['kind'].lower()}s"
    Kube(plane).call("POST", path, configuration)


def _calls_webhooks(kube):
    """Try a pod that the mutating configuration labels, and one that the validating one refuses."""

    def dry_run(annotations):
        named = {JOBSET_NAME: "probe"}
        pod = objects.pod("probe")
        pod["metadata"] |= {"labels": named, "annotations": named | annotations}
        return kube.request("POST", path_of("Pod", "default") + "?dryRun=All", pod)[1]

    is_mutated = b"jobset.sigs.k8s.io/priority" in dry_run({})
    return is_mutated and b"follower pod node selector not set" in dry_run({EXCLUSIVE: "rack"})
