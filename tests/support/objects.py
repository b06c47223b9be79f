"""Small manifests for tests."""

DRIVER = "gpu.example.com"


def manifest(kind, name, namespace=None, spec=None, **metadata):
    group = "resource.k8s.io/" if kind.startswith(("Resource", "Device")) else ""
    metadata = {"name": name, **({"namespace": namespace} if namespace else {}), **metadata}
    return {"apiVersion": f"{group}v1", "kind": kind, "metadata": metadata} | (
        {} if spec is None else {"spec": spec}
    )


def node(name, labels=None, spec=None, **capacity):
    return manifest("Node", name, spec=spec or {}, labels=labels or {}) | {
        "status": {"capacity": capacity}
    }


def device_class(name="gpu", **spec):
    selector = {"cel": {"expression": f'device.driver == "{DRIVER}"'}}
    return manifest("DeviceClass", name, spec={"selectors": [selector], **spec})


def gpus(node_name, count):
    spec = {
        "driver": DRIVER,
        "nodeName": node_name,
        "pool": {"name": node_name, "generation": 1, "resourceSliceCount": 1},
        "devices": [
            {"name": f"gpu-{i}", "attributes": {"index": {"int": i}}} for i in range(count)
        ],
    }
    return manifest("ResourceSlice", f"{node_name}-gpus", spec=spec)


def claim_spec(count=1, **devices):
    request = {"name": "gpu", "exactly": {"deviceClassName": "gpu", "count": count}}
    return {"devices": {"requests": [request], **devices}}


def claim(name, count=1, namespace="default", **devices):
    return manifest("ResourceClaim", name, namespace, claim_spec(count, **devices))


def template(name="one-gpu", count=1, namespace="default"):
    return manifest("ResourceClaimTemplate", name, namespace, {"spec": claim_spec(count)})


def pod(name, template=None, claims=(), namespace="default", requests=None, **spec):
    entries = [{"name": each, "resourceClaimName": each} for each in claims]
    entries += [{"name": "own", "resourceClaimTemplateName": template}] if template else []
    container = {"name": "main", "image": "example", "resources": {"requests": requests or {}}}
    spec = {"containers": [container], "resourceClaims": entries, **spec}
    return manifest("Pod", name, namespace, spec)


def member(name, gang, size, template=None, *, require=None, prefer=None, **more):
    """A pod of a gang that a label defines."""
    notes = {"size": str(size), "require": require, "prefer": prefer}
    manifest = pod(name, template, **more)
    manifest["metadata"] |= {
        "labels": {"moorage.dev/gang": gang},
        "annotations": {f"moorage.dev/gang-{key}": value for key, value in notes.items() if value},
    }
    return manifest


def pod_group(name, min_count=None, namespace="default", **spec):
    policy = {"gang": {"minCount": min_count}} if min_count else {"basic": {}}
    group = manifest("PodGroup", name, namespace, {"schedulingPolicy": policy, **spec})
    return group | {"apiVersion": "scheduling.k8s.io/v1alpha2"}


def as_list(*items):
    return {"apiVersion": "v1", "kind": "List", "items": list(items)}


def held(claims):
    """Each device of each allocation, as (pool, device)."""
    allocations = (each["status"].get("allocation") for each in claims)
    results = (
        result for each in allocations if each for result in each["devices"].get("results", ())
    )
    return sorted((result["pool"], result["device"]) for result in results)
