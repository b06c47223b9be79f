"""Manifests of quotas, priority classes and pod groups."""

from tests.support import objects

GPUS = "gpu.deviceclass.resource.k8s.io/devices"


def quota(name="team", namespace="default", gpus=None, **spec):
    hard = {} if gpus is None else {"hard": {GPUS: gpus}}
    return objects.manifest("ResourceQuota", name, namespace, hard | spec) | {"apiVersion": "v1"}


def allowed(resource, **classes):
    return {"name": resource, "classes": [{"name": n, "capacity": c} for n, c in classes.items()]}


def priority_class(name, value, **fields):
    version = {"apiVersion": "scheduling.k8s.io/v1"}
    return objects.manifest("PriorityClass", name) | version | {"value": value, **fields}


def pod_group(name="group", namespace="default", size=1, version="v1alpha2", **spec):
    spec = {"schedulingPolicy": {"gang": {"minCount": size}}, **spec}
    version = {"apiVersion": f"scheduling.k8s.io/{version}"}
    return objects.manifest("PodGroup", name, namespace, spec) | version
