"""Manifests for driver-managed claims."""

from tests.support import objects

ALPHA = {"apiVersion": "resource.k8s.io/v1alpha1"}
DRIVER = "test-driver.cdi.k8s.io"


def resource_class(name="example", driver=DRIVER, **fields):
    return objects.manifest("ResourceClass", name) | ALPHA | {"driverName": driver, **fields}


def claim(name, class_name="example", **spec):
    return (
        objects.manifest(
            "ResourceClaim", name, "default", {"resourceClassName": class_name, **spec}
        )
        | ALPHA
    )


def template(name="managed", class_name="example"):
    spec = {"spec": {"resourceClassName": class_name}}
    return objects.manifest("ResourceClaimTemplate", name, "default", spec) | ALPHA


def definition(kind="GpuClaimParameters", group="gpu.resource.example.com"):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": group,
        "scope": "Namespaced",
        "names": {"kind": kind, "plural": kind.lower()},
        "versions": [{"name": "v1alpha1", "served": True, "storage": True, "schema": schema}],
    }
    manifest = objects.manifest("CustomResourceDefinition", f"{kind.lower()}.{group}", spec=spec)
    return manifest | {"apiVersion": "apiextensions.k8s.io/v1"}


def allocated(nodes, shareable=False, pod=None):
    """The status that a driver writes."""
    terms = [
        {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [n]}]} for n in nodes
    ]
    status = {
        "driverName": DRIVER,
        "allocation": {"availableOnNodes": {"nodeSelectorTerms": terms}, "shareable": shareable},
    }
    consumers = (
        [{"resource": "pods", "name": pod["metadata"]["name"], "uid": pod["metadata"]["uid"]}]
        if pod
        else []
    )
    return status | {"reservedFor": consumers}
