"""Manifests for gangs with roles, and for rules about other pods."""

from tests.support import objects

GPU = "example.com/gpu"
HOST = "kubernetes.io/hostname"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def node(name, gpus=1, **labels):
    return objects.node(name, {HOST: name} | labels, **{GPU: str(gpus)})


def racks(layout, gpus=1):
    """A node for each letter, which names its rack."""
    return [node(f"{rack}{at}", gpus, rack=rack) for at, rack in enumerate(layout)]


def pod(name, gpus=1, labels=None, annotations=None, **spec):
    manifest = objects.pod(name, requests={GPU: str(gpus)} if gpus else None, **spec)
    manifest["metadata"] |= {"labels": labels or {}, "annotations": annotations or {}}
    return manifest


def member(name, size, gpus=1, labels=None, annotations=None, **spec):
    """A pod of the gang `g`."""
    labels, annotations = labels or {}, annotations or {}
    sized = annotations | {"moorage.dev/gang-size": str(size)}
    return pod(name, gpus, labels | {"moorage.dev/gang": "g"}, sized, **spec)


def foreign(api_version, kind, spec, name="g", **metadata):
    return objects.manifest(kind, name, spec=spec, **metadata) | {"apiVersion": api_version}


def _constrained(key):
    return {"schedulingConstraints": {"topology": [{"key": key}]}} if key else {}


def composite(name, groups, key=None, parent=None, **spec):
    policy = {"gang": {"minGroupCount": groups}} if groups else {"basic": {}}
    spec |= {"schedulingPolicy": policy, "parentCompositePodGroupName": parent}
    return foreign(
        "scheduling.k8s.io/v1alpha3", "CompositePodGroup", spec | _constrained(key), name
    )


def child(name, parent, pods, key=None, **spec):
    return objects.pod_group(
        name, pods, parentCompositePodGroupName=parent, **_constrained(key), **spec
    )


def of_group(group, index, gpus=1, **spec):
    return pod(f"{group}-{index}", gpus, schedulingGroup={"podGroupName": group}, **spec)


def term(key, **labels):
    return {"topologyKey": key, "labelSelector": {"matchLabels": labels}}


def near(key, **labels):
    return {"affinity": {"podAffinity": {REQUIRED: [term(key, **labels)]}}}


def apart(key, **labels):
    return {"affinity": {"podAntiAffinity": {REQUIRED: [term(key, **labels)]}}}


def spread(key, **labels):
    hard = {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    return {"topologySpreadConstraints": [term(key, **labels) | hard]}


def together(core, *manifests):
    """Create them all before any has its turn."""
    for each in manifests:
        core.create(each, settle=False)
    core.wait(0)


def placed(core):
    """Return the node of each pod that has one."""
    names = (each["metadata"]["name"] for each in core.all("Pod"))
    return {name: node for name in names if (node := core.node_of(name))}
