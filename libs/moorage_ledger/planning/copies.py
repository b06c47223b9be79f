"""More nodes like one of the fleet's, and more copies of a question."""

import copy
from collections.abc import Container, Iterator, Sequence

import msgspec
from msgspec.structs import replace

from moorage_ledger.planning import jobs
from moorage_ledger.planning.standing import Manifest
from moorage_ledger.state.state import State
from moorage_objects.workloads.labels import OF_ONE_WORKLOAD
from moorage_objects.workloads.rollouts import node_affinity
from moorage_schemas.core import Pod
from moorage_schemas.gangs import DECLARATION, MEMBERSHIP, Declaration, Membership, decoded, encoded
from moorage_schemas.meta import Json, Key
from moorage_schemas.resource import ResourceSlice
from moorage_schemas.scheduling import GANG
from moorage_solver.pods.node_rules import HOSTNAME, named_node
from moorage_solver.pods.standing import claim_keys

NAMED_LIKE_NODE = ("Node", "NodeResourceTopology")
_OF_ONE_COPY = ("Pod", "PodGroup", "CompositePodGroup", "ResourceClaim")
# Taints that a new node lacks.
_TRANSIENT = (
    *("node.kubernetes.io/", "node.cloudprovider.kubernetes.io/", "node.cilium.io/agent-not-ready"),
    *("ToBeDeletedByClusterAutoscaler", "DeletionCandidateOfClusterAutoscaler"),
    *("karpenter.sh/disrupt", "karpenter.sh/unregistered"),
)
_LONGEST_LABEL = 63
_NAMING = OF_ONE_WORKLOAD | {GANG}


class NodeTemplate:
    """A node with its own devices and its DaemonSets' pods, as it would be if it were new."""

    def __init__(self, state: State, name: str) -> None:
        self._name, objects = name, state.objects
        keys = [Key(kind, "", name) for kind in NAMED_LIKE_NODE] + slices_of(state, {name})
        pods = state.fleet.placed_pods.on.get(name, {})
        daemons = {key: pod for key, pod in pods.items() if jobs.is_tied_to_node(pod)}
        self._documents = {key: objects[key].document() for key in keys if key in objects}
        pools = {
            (each["spec"]["driver"], each["spec"]["pool"]["name"])
            for key, each in self._documents.items()
            if key.kind == "ResourceSlice"
        }
        for key, pod in daemons.items():
            claims = [each for each in claim_keys(pod) if _is_within(state, each, pools)]
            self._documents |= {each: objects[each].document() for each in (*claims, key)}

    def copy(self, number: int) -> Iterator[Manifest]:
        """Yield the objects of one more such node."""
        suffix = f"-new-{number}"
        node = name_of_copy(self._name, number)
        for key, given in self._documents.items():
            is_named = key.kind in NAMED_LIKE_NODE
            document = _renamed(given, node if is_named else key.name + suffix)
            metadata, spec = document["metadata"], document.setdefault("spec", {})
            if key.kind == "Node":
                metadata["labels"] = metadata.get("labels", {}) | {HOSTNAME: node}
                taints = [t for t in spec.get("taints", ()) if not t["key"].startswith(_TRANSIENT)]
                document["spec"] = {"taints": taints}
                document.get("status", {}).pop("conditions", None)
            elif key.kind == "NodeResourceTopology":
                del document["spec"]
                metadata.pop("annotations", None)
                for zone in document.get("zones", ()):
                    for resource in zone.get("resources", ()):
                        resource["available"] = resource.get("allocatable", "0")
            elif key.kind == "ResourceSlice":
                spec["nodeName"] = node
                spec["pool"]["name"] = self._pool(spec["pool"]["name"], node, suffix)
            elif key.kind == "ResourceClaim":
                self._reallocate(document, node, suffix)
            else:
                spec["nodeName"] = node
                self._follow_claims(document, suffix)
            yield key._replace(name=metadata["name"]), document, f"a copy of {key}"

    def _pool(self, own: str, node: str, suffix: str) -> str:
        return node if own == self._name else own + suffix

    def _reallocate(self, claim: Json, node: str, suffix: str) -> None:
        """Make a claim hold the same devices of the new node, whoever uses it."""
        devices = claim["status"]["allocation"]["devices"]
        for result in devices["results"]:
            result["pool"] = self._pool(result["pool"], node, suffix)
        # A user of a kind that Moorage does not follow keeps it allocated.
        user = {"resource": "nodes", "name": node, "uid": node}
        claim["status"] = {
            "allocation": {"devices": devices, "nodeSelector": _only(node)},
            "reservedFor": [user],
        }
        claim["metadata"].pop("ownerReferences", None)

    def _follow_claims(self, pod: Json, suffix: str) -> None:
        """Make a pod name the copies of its claims."""
        status = pod.get("status", {})
        entries = [*pod["spec"].get("resourceClaims", ()), *status.get("resourceClaimStatuses", ())]
        for entry in (*entries, status.get("extendedResourceClaimStatus", {})):
            name = entry.get("resourceClaimName") or ""
            if Key("ResourceClaim", pod["metadata"]["namespace"], name) in self._documents:
                entry["resourceClaimName"] += suffix


def name_of_copy(node: str, number: int) -> str:
    """Return the name of a new node, which is short enough for a label."""
    suffix = f"-new-{number}"
    return node[-(_LONGEST_LABEL - len(suffix)) :].lstrip("-.") + suffix


def _only(node: str) -> Json:
    """Return a node selector for one node."""
    field = {"key": "metadata.name", "operator": "In", "values": [node]}
    return {"nodeSelectorTerms": [{"matchFields": [field]}]}


def _is_within(state: State, key: Key, pools: set[tuple[str, str]]) -> bool:
    """Tell whether a claim is allocated, and all of its devices are in some pools."""
    allocation = claim.status.allocation if (claim := state.fleet.claims.get(key)) else None
    results = allocation.devices.results if allocation else ()
    return bool(results) and all((each.driver, each.pool) in pools for each in results)


def with_daemons(
    question: Sequence[Manifest], lost: Container[str], like: str, added: int
) -> list[Manifest]:
    """Return a question whose DaemonSets have no pods on lost nodes, and have some on new ones."""
    found = []
    for key, document, place in question:
        owners = (each["kind"] for each in document["metadata"].get("ownerReferences", ()))
        is_daemon = key.kind == "Pod" and "DaemonSet" in owners
        node = named_node(node_affinity(msgspec.convert(document, Pod))) if is_daemon else None
        if node not in lost:
            found.append((key, document, place))
        if node != like:
            continue
        for number in range(1, added + 1):
            more = _renamed(document, f"{key.name}-new-{number}")
            affinity = more["spec"]["affinity"]["nodeAffinity"]
            affinity["requiredDuringSchedulingIgnoredDuringExecution"] = _only(
                name_of_copy(like, number)
            )
            found.append((key._replace(name=more["metadata"]["name"]), more, place))
    return found


def slices_of(state: State, nodes: set[str]) -> list[Key]:
    """Return the ResourceSlices that name one of some nodes."""
    views = ((key, state.objects[key].view) for key in state.contents.get("", ()))
    return sorted(k for k, v in views if isinstance(v, ResourceSlice) and v.spec.node_name in nodes)


def of_question(question: Sequence[Manifest], number: int) -> list[Manifest]:
    """Return a question's pods, groups and claims under other names, which refer to each other."""
    suffix, copies = f"-copy-{number}", []
    own = {key for key, *_ in question}
    names = {(key.kind, key.name) for key in own}
    labels = (each["metadata"].get("labels", {}).items() for _, each, _ in question)
    naming = {pair for pairs in labels for pair in pairs if pair[0] in _NAMING}

    def follow(holder: Json, field: str, kind: str, namespace: str) -> None:
        if Key(kind, namespace, holder.get(field) or "") in own:
            holder[field] += suffix

    for key, given, place in question:
        document = _renamed(given, key.name + suffix)
        spec = document.get("spec", {})
        if key.kind in _OF_ONE_COPY:
            document.pop("status", None)
            follow(spec.get("schedulingGroup", {}), "podGroupName", "PodGroup", key.namespace)
            follow(spec, "parentCompositePodGroupName", "CompositePodGroup", key.namespace)
            for entry in spec.get("resourceClaims", ()):
                follow(entry, "resourceClaimName", "ResourceClaim", key.namespace)
        _relabel(document, suffix, naming)
        _regroup(document, suffix, names)
        copies.append((key._replace(name=key.name + suffix), document, place))
    return copies


def is_of_one_copy(manifest: Manifest) -> bool:
    """Tell whether each copy of a question needs its own of an object that is no pod."""
    key, document, _ = manifest
    if key.kind == "ResourceClaim":
        return not document.get("status", {}).get("allocation")
    declares = key.namespace and DECLARATION in document["metadata"].get("annotations", ())
    return key.kind in ("PodGroup", "CompositePodGroup") or bool(declares)


def _relabel(document: Json, suffix: str, naming: set[tuple[str, str]]) -> None:
    """Give a copy its own value of each label that names the question, in its rules too."""

    def follow(label: str, value: str) -> str:
        return value + suffix if (label, value) in naming else value

    selectors = list(_selectors(document.get("spec", {})))
    label_maps = (each.get("matchLabels") or {} for each in selectors)
    for labels in document["metadata"].get("labels", {}), *label_maps:
        labels.update({label: follow(label, value) for label, value in labels.items()})
    for selector in selectors:
        for expression in selector.get("matchExpressions") or ():
            if values := expression.get("values"):
                expression["values"] = [follow(expression["key"], each) for each in values]


def _selectors(spec: Json) -> Iterator[Json]:
    """Yield the label selectors of a pod's hard rules about other pods."""
    rules = list(spec.get("topologySpreadConstraints", ()))
    for name in "podAffinity", "podAntiAffinity":
        terms = spec.get("affinity", {}).get(name, {})
        rules += terms.get("requiredDuringSchedulingIgnoredDuringExecution", ())
    return (rule["labelSelector"] for rule in rules if rule.get("labelSelector"))


def _regroup(document: Json, suffix: str, copied: set[tuple[str, str]]) -> None:
    """Put an object into a gang of its own copy."""
    notes = document["metadata"].get("annotations", {})
    if membership := decoded(notes.get(MEMBERSHIP, ""), Membership):
        if (named := membership.declared_by) and named in copied:
            membership = replace(membership, declared_by=(named[0], named[1] + suffix))
        notes[MEMBERSHIP] = encoded(replace(membership, gang=membership.gang + suffix))
    if declaration := decoded(notes.get(DECLARATION, ""), Declaration):
        notes[DECLARATION] = encoded(replace(declaration, gang=declaration.gang + suffix))


def _renamed(given: Json, name: str) -> Json:
    document = copy.deepcopy(given)
    document["metadata"]["name"] = name
    document["metadata"].pop("uid", None)
    return document
