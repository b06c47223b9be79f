"""Jobs of several roles: JobSet, Kubeflow's jobs and Volcano's Job."""

from collections.abc import Iterator

import msgspec

from moorage_objects.workloads.built_in import JobTemplate
from moorage_objects.workloads.pod_sets import (
    Gang,
    PodSet,
    Status,
    Workload,
    as_gang,
    at_most,
    required,
)
from moorage_schemas.meta import Json, Partial

_EXCLUSIVE = "alpha.jobset.sigs.k8s.io/exclusive-topology"


class _ReplicatedJob(Partial, frozen=True):
    name: str = ""
    replicas: int = 1
    template: JobTemplate = JobTemplate()
    depends_on: tuple[Partial, ...] = ()


class _StartupPolicy(Partial, frozen=True):
    startup_policy_order: str = ""


class _JobSetSpec(Partial, frozen=True):
    replicated_jobs: tuple[_ReplicatedJob, ...] = ()
    startup_policy: _StartupPolicy = _StartupPolicy()


class JobSet(Workload, frozen=True):
    """A JobSet is one gang. A Job that starts later, or needs a domain, is a gang of its own."""

    spec: _JobSetSpec = _JobSetSpec()
    status: Status = Status()

    def pod_sets(self) -> list[PodSet]:
        """Return the pods of each of its Jobs."""
        required(self.spec.replicated_jobs, "spec.replicatedJobs")
        at_most(sum(abs(job.replicas) for job in self.spec.replicated_jobs), "spec: its replicas")
        together, apart = list[PodSet](), list[PodSet]()
        is_in_order = self.spec.startup_policy.startup_policy_order == "InOrder"
        for at, job in enumerate(() if self.status.has_ended else self.spec.replicated_jobs):
            own = list(self._of_jobs(job, f"spec.replicatedJobs[{at}]"))
            if key := self._domain(job):
                apart += (each._replace(gang=Gang(each.name, each.pods, key)) for each in own)
            elif job.depends_on or is_in_order:
                apart += as_gang(f"{self.metadata.name}-{job.name}", own)
            else:
                together += own
        return as_gang(self.metadata.name, together) + apart

    def not_honoured(self) -> Iterator[str]:
        """Yield that a Job has its domain to itself, and that one waits for another's end."""
        if any(map(self._domain, self.spec.replicated_jobs)):
            yield f"keeping other Jobs out of a domain, by {_EXCLUSIVE},"
        if any(job.depends_on for job in self.spec.replicated_jobs):
            yield "waiting for another Job, by dependsOn,"

    def _domain(self, job: _ReplicatedJob) -> str:
        own = job.template.metadata.annotations.get(_EXCLUSIVE)
        return own or self.metadata.annotations.get(_EXCLUSIVE, "")

    def _of_jobs(self, job: _ReplicatedJob, field: str) -> Iterator[PodSet]:
        name, spec = self.metadata.name, job.template.spec
        for index in range(at_most(job.replicas, f"{field}.replicas")):
            known = {"jobset-name": name, "replicatedjob-name": job.name, "job-index": str(index)}
            labels = {f"jobset.sigs.k8s.io/{key}": value for key, value in known.items()}
            template = f"{field}.template.spec.template"
            yield PodSet(
                f"{name}-{job.name}-{index}", spec.template, template, spec.at_once(), labels
            )


class _ReplicaSpec(Partial, frozen=True):
    replicas: int | None = None
    template: Json | None = None


class _SchedulingPolicy(Partial, frozen=True):
    min_available: int | None = None


class _RunPolicy(Partial, frozen=True):
    scheduling_policy: _SchedulingPolicy = _SchedulingPolicy()


class _TrainingSpec(Partial, frozen=True):
    run_policy: _RunPolicy = _RunPolicy()
    jax_replica_specs: dict[str, _ReplicaSpec] = {}
    mpi_replica_specs: dict[str, _ReplicaSpec] = {}
    paddle_replica_specs: dict[str, _ReplicaSpec] = {}
    pytorch_replica_specs: dict[str, _ReplicaSpec] = {}
    tf_replica_specs: dict[str, _ReplicaSpec] = {}
    xgb_replica_specs: dict[str, _ReplicaSpec] = {}


class TrainingJob(Workload, frozen=True):
    """A PyTorchJob, an MPIJob or one of their siblings, which is one gang."""

    spec: _TrainingSpec = _TrainingSpec()
    status: Status = Status()

    def pod_sets(self) -> list[PodSet]:
        """Return the pods of each replica type."""
        name, pod_sets = self.metadata.name, []
        required(roles := list(self._roles()), "spec: its replica specs")
        for field, role, replicas in () if self.status.has_ended else roles:
            is_optional = (self.kind, role) == ("MPIJob", "worker")
            pods = int(not is_optional) if replicas.replicas is None else replicas.replicas
            # The MPI operator gives no replica type.
            key = "job-role" if self.api_version.endswith("v2beta1") else "replica-type"
            labels = {"training.kubeflow.org/job-name": name, f"training.kubeflow.org/{key}": role}
            pod_sets.append(PodSet(f"{name}-{role}", replicas.template, field, pods, labels))
        return as_gang(name, pod_sets, self.spec.run_policy.scheduling_policy.min_available)

    def _roles(self) -> Iterator[tuple[str, str, _ReplicaSpec]]:
        for field in msgspec.structs.fields(self.spec):
            roles = getattr(self.spec, field.name)
            for role, replicas in roles.items() if isinstance(roles, dict) else ():
                yield f"spec.{field.encode_name}.{role}.template", role.lower(), replicas


class _Task(Partial, frozen=True):
    name: str = ""
    replicas: int = 0
    min_available: int | None = None
    template: Json | None = None
    depends_on: Partial | None = None
    partition_policy: Partial | None = None


class _VolcanoSpec(Partial, frozen=True):
    min_available: int = 0
    tasks: tuple[_Task, ...] = ()
    priority_class_name: str = ""
    network_topology: Partial | None = None


class _VolcanoState(Partial, frozen=True):
    phase: str = ""


class _VolcanoStatus(Partial, frozen=True):
    state: _VolcanoState = _VolcanoState()


class VolcanoJob(Workload, frozen=True):
    """Volcano's Job, which is one gang of its `minAvailable`."""

    spec: _VolcanoSpec = _VolcanoSpec()
    status: _VolcanoStatus = _VolcanoStatus()

    @property
    def short_kind(self) -> str:
        """Its short name, since Kubernetes has a Job too."""
        return "vcjob"

    def pod_sets(self) -> list[PodSet]:
        """Return the pods of each task."""
        name, spec, pod_sets = self.metadata.name, self.spec, []
        required(spec.tasks, "spec.tasks")
        has_ended = self.status.state.phase in ("Completed", "Failed", "Terminated", "Aborted")
        for at, task in enumerate(() if has_ended else spec.tasks):
            role, field = task.name or f"default{at}", f"spec.tasks[{at}].template"
            labels = {"volcano.sh/job-name": name, "volcano.sh/task-spec": role}
            template = self._with_priority(task.template)
            pod_sets.append(PodSet(f"{name}-{role}", template, field, task.replicas, labels))
        minimums = (t.replicas if t.min_available is None else t.min_available for t in spec.tasks)
        return as_gang(name, pod_sets, spec.min_available or sum(minimums))

    def not_honoured(self) -> Iterator[str]:
        """Yield its topology, which names Volcano's own objects, and its tasks' minimums."""
        if self.spec.network_topology is not None:
            yield "spec.networkTopology"
        for at, task in enumerate(self.spec.tasks):
            if task.partition_policy is not None:
                yield f"spec.tasks[{at}].partitionPolicy"
            if task.min_available not in (None, task.replicas):
                yield f"a minimum for one task, in spec.tasks[{at}].minAvailable,"

    def _with_priority(self, template: Json | None) -> Json | None:
        name, spec = self.spec.priority_class_name, (template or {}).get("spec")
        if not (template and name and isinstance(spec, dict)):
            return template
        return template | {"spec": {"priorityClassName": name} | spec}
