"""Kubernetes' own workloads."""

from collections.abc import Iterator

from msgspec.structs import force_setattr

from moorage_objects.dialects import kueue
from moorage_objects.dialects.dialect import Markers
from moorage_objects.workloads import labels
from moorage_objects.workloads.pod_sets import (
    PodSet,
    Status,
    Workload,
    as_gang,
    at_most,
)
from moorage_schemas.gangs import Role
from moorage_schemas.meta import Json, ObjectMeta, Partial
from moorage_schemas.scheduling import SchedulingConstraints, SchedulingPolicy

_TEMPLATE = "spec.template"
_DEADLINE = "activeDeadlineSeconds"


class _Ordinals(Partial, frozen=True):
    start: int = 0


class _UpdateStrategy(Partial, frozen=True):
    type: str = ""


class _ReplicatedSpec(Partial, frozen=True):
    paused: bool = False
    update_strategy: _UpdateStrategy = _UpdateStrategy()
    replicas: int = 1
    ordinals: _Ordinals = _Ordinals()
    template: Json | None = None
    volume_claim_templates: tuple[Partial, ...] = ()

    @property
    def is_rolled_out(self) -> bool:
        """Whether a new template replaces the pods that run."""
        return not self.paused and self.update_strategy.type != "OnDelete"


class Replicated(Workload, frozen=True):
    """A Deployment, ReplicaSet, ReplicationController or StatefulSet."""

    spec: _ReplicatedSpec = _ReplicatedSpec()
    status: Partial = Partial()

    def pod_sets(self) -> list[PodSet]:
        """Return its replicas."""
        spec, name = self.spec, self.metadata.name
        pods = at_most(spec.replicas, "spec.replicas")
        pod_set = PodSet(name, spec.template, _TEMPLATE, pods, first=spec.ordinals.start)
        revision = labels.revision_of(name, spec.template)
        if self.kind == "Deployment":
            return [pod_set._replace(more_labels={labels.TEMPLATE_HASH: revision})]
        if self.kind == "StatefulSet":
            return [of_stateful_set(pod_set, f"{name}-{revision}")]
        return [pod_set]

    def not_honoured(self) -> Iterator[str]:
        """Yield its volumes, whose zones are not known."""
        if self.spec.volume_claim_templates:
            yield "spec.volumeClaimTemplates"

    def owns(self, kind: str, name: str) -> bool:
        """Tell whether a pod's owner is this workload, or a Deployment's ReplicaSet NAME-HASH."""
        if self.kind == "Deployment" and kind == "ReplicaSet":
            return name.rpartition("-")[0] == self.metadata.name
        return (kind, name) == (self.kind, self.metadata.name)


def of_stateful_set(pod_set: PodSet, revision: str) -> PodSet:
    """Return some pods with the labels that a StatefulSet gives them."""
    return pod_set._replace(
        more_labels={labels.REVISION_HASH: revision},
        index_label=labels.POD_INDEX,
        labels_by_number=lambda number: {labels.POD_NAME: f"{pod_set.name}-{number}"},
    )


class DaemonSet(Workload, frozen=True):
    """A pod for each node that its template allows."""

    spec: _ReplicatedSpec = _ReplicatedSpec()
    status: Partial = Partial()

    def pod_sets(self) -> list[PodSet]:
        """Return the pod of one node."""
        name, template = self.metadata.name, self.spec.template
        more = {labels.REVISION_HASH: labels.revision_of(name, template)}
        return [PodSet(name, template, _TEMPLATE, 1, more_labels=more)]


class _Scheduling(Partial, frozen=True):
    scheduling_policy: SchedulingPolicy = SchedulingPolicy()
    scheduling_constraints: SchedulingConstraints = SchedulingConstraints()
    resource_claims: tuple[Partial, ...] = ()


class JobSpec(Partial, frozen=True):
    """A Job's spec, which other kinds hold too."""

    active_deadline_seconds: int = 0
    parallelism: int = 1
    completions: int | None = None
    completion_mode: str = ""
    scheduling: _Scheduling = _Scheduling()
    template: Json | None = None

    def __post_init__(self) -> None:
        """No pod outlasts its Job, so the template gets the earlier of their two deadlines."""
        spec, most = (self.template or {}).get("spec"), self.active_deadline_seconds
        if self.template and most and isinstance(spec, dict):
            own = spec.get(_DEADLINE)
            if own is None or (isinstance(own, int) and own > most):
                force_setattr(self, "template", self.template | {"spec": spec | {_DEADLINE: most}})

    def at_once(self, succeeded: int = 0) -> int:
        """Return how many pods run at once, after so many have succeeded."""
        if self.completions is None:
            return 0 if succeeded else self.parallelism
        return min(self.parallelism, max(0, self.completions - succeeded))

    def labelled(self, pod_set: PodSet, namespace: str, uid: str = "") -> PodSet:
        """Return the pods of such a Job, which is named like the set, with the Job's labels."""
        return pod_set._replace(
            more_labels={**pod_set.more_labels, **labels.of_job(namespace, pod_set.name, uid)},
            index_label=labels.COMPLETION_INDEX if self.completion_mode == "Indexed" else "",
        )


class JobTemplate(Partial, frozen=True):
    """A Job that another kind makes."""

    metadata: ObjectMeta = ObjectMeta()
    spec: JobSpec = JobSpec()


class Job(Workload, frozen=True):
    """A Job, which is a gang if its `scheduling` says so or Kueue admits it."""

    spec: JobSpec = JobSpec()
    status: Status = Status()

    def pod_sets(self) -> list[PodSet]:
        """Return the pods that would run at once."""
        at_most(self.spec.parallelism, "spec.parallelism")
        pods = 0 if self.status.has_ended else self.spec.at_once(self.status.succeeded)
        pod_set = PodSet(self.metadata.name, self.spec.template, _TEMPLATE, pods)
        pod_set = self.spec.labelled(pod_set, self.metadata.namespace, self.metadata.uid)
        return _of_job(pod_set, self.spec, self.metadata)

    def not_honoured(self) -> Iterator[str]:
        """Yield the claims of its PodGroup."""
        if self.spec.scheduling.resource_claims:
            yield "spec.scheduling.resourceClaims"


class _CronSpec(Partial, frozen=True):
    job_template: JobTemplate = JobTemplate()


class CronJob(Workload, frozen=True):
    """A CronJob, of which one run is asked about."""

    spec: _CronSpec = _CronSpec()
    status: Partial = Partial()

    @property
    def queue(self) -> str:
        """The queue that its Jobs name, or else its own."""
        return Job(metadata=self.spec.job_template.metadata).queue or super().queue

    def pod_sets(self) -> list[PodSet]:
        """Return the pods of one run."""
        job, field = self.spec.job_template, "spec.jobTemplate.spec.template"
        pod_set = PodSet(self.metadata.name, job.spec.template, field, job.spec.at_once())
        return _of_job(job.spec.labelled(pod_set, self.metadata.namespace), job.spec, job.metadata)

    def owns(self, kind: str, name: str) -> bool:
        """Tell whether a pod's owner is one of its Jobs, which are named NAME-MINUTE."""
        own, _, minute = name.rpartition("-")
        return (kind, own) == ("Job", self.metadata.name) and minute.isdecimal()


def _of_job(pod_set: PodSet, spec: JobSpec, metadata: ObjectMeta) -> list[PodSet]:
    policy = spec.scheduling.scheduling_policy.gang
    key = next((each.key for each in spec.scheduling.scheduling_constraints.topology), "")
    if policy or key:
        given = at_most(policy.min_count, "spec.scheduling: minCount") if policy else 1
        return as_gang(pod_set.name, [pod_set], Role(pods=given, require=key))
    if kueue.QUEUE in metadata.labels or kueue.pod_set(pod_set.markers):
        least = Markers(metadata).number(kueue.MIN_PARALLELISM)
        return as_gang(pod_set.name, [pod_set], Role(pods=least))
    return [pod_set]
