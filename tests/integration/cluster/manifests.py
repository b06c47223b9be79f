"""Applying other people's manifests to a control plane that has no kubelet."""

import copy

import yaml


def read(*paths):
    """Return the objects of these files, without what only their own cluster would take."""
    documents = (each for path in paths for each in yaml.safe_load_all(path.read_text()) if each)
    manifests = [item for document in documents for item in document.get("items", [document])]
    for manifest in manifests:
        for field in ("ownerReferences", "resourceVersion", "uid"):
            manifest["metadata"].pop(field, None)
    return manifests


def create(kube, manifests):
    """Create them with Moorage as the pods' scheduler, and return the pods as (name, namespace)."""
    pods = []
    for manifest in (made for given in manifests for made in _with_replicas_as_pods(given)):
        name = manifest["metadata"]["name"]
        if manifest["kind"] == "Pod":
            manifest["spec"]["schedulerName"] = "moorage"
            pods.append((name, manifest["metadata"].get("namespace", "default")))
        if not (manifest["kind"] == "Namespace" and kube.get("Namespace", name)):
            kube.create(manifest)
    return pods


def apply(kube, *paths):
    return create(kube, read(*paths))


def results(kube, pod):
    """Return the devices that the pod's claims were given."""
    claims = kube.claims_of(*pod)
    return [r for claim in claims for r in claim["status"]["allocation"]["devices"]["results"]]


def _with_replicas_as_pods(manifest):
    if manifest["kind"] != "Deployment":
        return [manifest]
    metadata, spec = manifest["metadata"], manifest["spec"]
    return [
        {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": metadata | {"name": f"{metadata['name']}-{index}"},
            "spec": copy.deepcopy(spec["template"]["spec"]),
        }
        for index in range(spec["replicas"])
    ]
