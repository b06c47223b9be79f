"""Kueue's groups of plain pods, its Workloads, and its topology for the pods of any gang."""

from msgspec.structs import replace

from moorage_objects.dialects.dialect import (
    Declaring,
    DeclaringKind,
    Dialect,
    Markers,
    kind_of,
    one_of,
)
from moorage_schemas.gangs import Declaration, Membership, Role, RoleTemplate
from moorage_schemas.meta import Partial

_KUEUE = "kueue.x-k8s.io/"
QUEUE = f"{_KUEUE}queue-name"
MIN_PARALLELISM = f"{_KUEUE}job-min-parallelism"  # with which a Job may be admitted in part
_REQUIRED, _PREFERRED = f"{_KUEUE}podset-required-topology", f"{_KUEUE}podset-preferred-topology"
_SLICE = f"{_KUEUE}podset-slice-required-topology"
_ADMITTED = f"{_KUEUE}workload"  # on a pod whose domains Kueue has chosen already
_INDEXES = (
    f"{_KUEUE}pod-group-pod-index",
    "batch.kubernetes.io/job-completion-index",
    "training.kubeflow.org/replica-index",
)
_WORKLOAD = kind_of("Workload", "kueue.x-k8s.io", "v1beta2", "v1beta1")
# The owners that make all pods at once, but for the pod sets that are named here.
_AT_ONCE = {
    **dict.fromkeys(("Job", "JAXJob", "PaddleJob", "PyTorchJob", "TFJob", "XGBoostJob"), ""),
    "RayCluster": "",
    "RayJob": "submitter",
    "MPIJob": "launcher",
}


def _member(markers: Markers) -> Membership | None:
    name = markers.get(f"{_KUEUE}pod-group-name")
    # With fast admission, as for a StatefulSet, later pods may be made only once the first runs.
    if name and markers.get(f"{_KUEUE}pod-group-fast-admission") != "true":
        if size := markers.number(f"{_KUEUE}pod-group-total-count"):
            return Membership(f"kueue/{name}", (Role(pods=size),), counts_succeeded=True)
        markers.not_honoured.append(f"{_KUEUE}pod-group-name (it has no total count)")
    elif not name and (name := markers.get(_ADMITTED)):
        return Membership(f"kueue/{name}", (), (_WORKLOAD.name, name), counts_succeeded=True)
    return None


def pod_set(markers: Markers, name: str = "") -> Role | None:
    """Return the role of the pods that are to share a domain with this one, if it asks for one."""
    require, prefer = markers.get(_REQUIRED), markers.get(_PREFERRED)
    name = markers.get(f"{_KUEUE}podset-group-name", f"{_KUEUE}podset") or name
    replica = "" if name else markers.get(f"{_KUEUE}role-hash") or f"{require},{prefer}"
    role = Role(name, require=require, prefer=prefer, is_optional=True, replica=replica)
    return role if require or prefer else None


def slices(markers: Markers) -> Role:
    """Return what each slice of a pod set asks for."""
    size = markers.number(f"{_KUEUE}podset-slice-size")
    return Role("slice", size, require=markers.get(_SLICE), is_optional=True)


def with_topology(markers: Markers, membership: Membership | None) -> Membership | None:
    """Return a pod's membership with the roles that Kueue's annotations add to it."""
    is_admitted, own = bool(markers.get(_ADMITTED)), pod_set(markers)
    if membership is None:
        for name in (_REQUIRED, _PREFERRED, _SLICE):
            if markers.get(name) and not is_admitted:
                markers.not_honoured.append(f"{name} (outside a gang that Kueue knows)")
        return None
    outer = [own] if own else []
    innermost = []
    if not is_admitted and (one := slices(markers)).require:
        job = markers.get("jobset.sigs.k8s.io/job-index")
        index = next((markers.number(name) for name in _INDEXES if markers.get(name)), None)
        if job and not one.pods:
            innermost.append(replace(one, replica=job))
        elif one.pods and index is not None:
            innermost.append(replace(one, pods=0, replica=f"{job},{index // one.pods}"))
        else:
            markers.not_honoured.append(f"{_SLICE} (the pod has no index or no slice size)")
    if not (outer or innermost):
        return membership
    # Pods that are one pod set by their group's name stay so, whatever else tells them apart.
    gang, *inner = membership.roles or (Role(),)
    return replace(membership, roles=(gang, *outer, *inner, *innermost))


class _PodSet(Partial, frozen=True):
    name: str = "main"
    count: int | None = None


class _Admission(Partial, frozen=True):
    pod_set_assignments: tuple[_PodSet, ...] = ()


class _WorkloadSpec(Partial, frozen=True):
    pod_sets: tuple[_PodSet, ...] = ()
    queue_name: str = ""


class _WorkloadStatus(Partial, frozen=True):
    admission: _Admission = _Admission()


class _Workload(Declaring, frozen=True):
    spec: _WorkloadSpec = _WorkloadSpec()
    status: _WorkloadStatus = _WorkloadStatus()

    def declaration(self) -> Declaration:
        """Return the gang of the pods that the owner makes at once.

        Of an owner that may make its pods in stages, as Spark does, nothing is known.
        """
        given = *self.spec.pod_sets, *self.status.admission.pod_set_assignments
        counts = {each.name: each.count for each in given if each.count is not None}
        kinds = (each.kind for each in self.metadata.owner_references)
        later = next((_AT_ONCE[kind] for kind in kinds if kind in _AT_ONCE), None)
        pods = 1 if later is None else sum(n for name, n in counts.items() if name != later)
        own = RoleTemplate(
            Role("workers", pods), one_of(f"{_KUEUE}podset", sorted(counts.keys() - {later}))
        )
        terms = (
            RoleTemplate(Role("", pods, 1), roles=(own,))
            if later in counts
            else RoleTemplate(Role(pods=max(1, pods)))
        )
        return Declaration(f"kueue/{self.metadata.name}", terms, queue=self.spec.queue_name)


KUEUE = Dialect(
    _member,
    (DeclaringKind(_WORKLOAD, _Workload, is_served=False),),
    {f"{_SLICE}-constraints": ()},
    queue=(QUEUE, f"{_KUEUE}local-queue-name"),
)
