"""Jobs of several roles: JobSet, Kubeflow's jobs and Volcano's Job."""

from collections.abc import Iterator

import msgspec

from moorage_objects.dialects import volcano
from moorage_objects.dialects.jobset import BY_NODE_SELECTOR, EXCLUSIVE, JOBSET, StartupPolicy
from moorage_objects.workloads.built_in import JobTemplate
from moorage_objects.workloads.pod_sets import (
    Exclusive,
    Parts,
    PodSet,
    Status,
    Workload,
    as_gang,
    at_most,
    distinct,
    required,
)
from moorage_schemas.gangs import Role
from moorage_schemas.meta import Json, Partial


class _ReplicatedJob(Partial, frozen=True):
    name: str = ""
    replicas: int = 1
    template: JobTemplate = JobTemplate()
    depends_on: tuple[Partial, ...] = ()


class _JobSetSpec(Partial, frozen=True):
    replicated_jobs: tuple[_ReplicatedJob, ...] = ()
    startup_policy: StartupPolicy = StartupPolicy()


class JobSet(Workload, frozen=True):
    """A JobSet is one gang. A replicated Job that starts later is a gang of its own."""

    spec: _JobSetSpec = _JobSetSpec()
    status: Status = Status()

    def pod_sets(self) -> list[PodSet]:
        """Return the pods of each of its Jobs."""
        required(self.spec.replicated_jobs, "spec.replicatedJobs")
        distinct([job.name for job in self.spec.replicated_jobs], "spec.replicatedJobs")
        at_most(sum(abs(job.replicas) for job in self.spec.replicated_jobs), "spec: its replicas")
        together, apart = list[PodSet](), list[PodSet]()
        is_in_order = self.spec.startup_policy.startup_policy_order == "InOrder"
        for at, job in enumerate(() if self.status.has_ended else self.spec.replicated_jobs):
            own = list(self._of_jobs(job, f"spec.replicatedJobs[{at}]"))
            if job.depends_on or is_in_order:
                apart += as_gang(f"{self.metadata.name}-{job.name}", own)
            else:
                together += own
        return as_gang(self.metadata.name, together) + apart

    def not_honoured(self) -> Iterator[str]:
        """Yield that one Job waits for another's end."""
        if any(job.depends_on for job in self.spec.replicated_jobs):
            yield "waiting for another Job, by dependsOn,"

    def _of_jobs(self, job: _ReplicatedJob, field: str) -> Iterator[PodSet]:
        name, spec = self.metadata.name, job.template.spec
        notes = self.metadata.annotations | job.template.metadata.annotations
        for index in range(at_most(job.replicas, f"{field}.replicas")):
            known = {"jobset-name": name, "replicatedjob-name": job.name, "job-index": str(index)}
            labels = {JOBSET + key: value for key, value in known.items()}
            own, template = f"{name}-{job.name}-{index}", f"{field}.template.spec.template"
            pod_set = PodSet(own, spec.template, template, spec.at_once(), labels)
            if (key := notes.get(EXCLUSIVE)) and BY_NODE_SELECTOR in notes:
                pod_set = _on_own_nodes(pod_set, f"{self.metadata.namespace}_{own}")
            elif key:
                role = Role(job.name, pod_set.pods, require=key, is_optional=True, replica=own)
                alone = Exclusive(f"{JOBSET}job-key", f"{self.metadata.namespace}/{own}", key, True)
                pod_set = pod_set._replace(roles=(role,), exclusive=alone)
            yield pod_set


def _on_own_nodes(pod_set: PodSet, job: str) -> PodSet:
    """With JobSet's other strategy, somebody has labelled and tainted the nodes of each Job."""
    template = pod_set.template or {}
    spec = template.get("spec")
    if not (isinstance(spec, dict) and isinstance(labels := spec.get("nodeSelector") or {}, dict)):
        return pod_set
    own = {"key": f"alpha.{JOBSET}no-schedule", "operator": "Exists", "effect": "NoSchedule"}
    given = spec.get("tolerations") or []
    spec = spec | {
        "nodeSelector": labels | {f"alpha.{JOBSET}namespaced-job": job},
        "tolerations": [*given, own] if isinstance(given, list) else given,
    }
    return pod_set._replace(template=template | {"spec": spec})


class _ReplicaSpec(Partial, frozen=True):
    replicas: int | None = None
    template: Json | None = None


class _SchedulingPolicy(Partial, frozen=True):
    queue: str = ""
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

    @property
    def queue(self) -> str:
        """The queue that its markers name, or else that of its PodGroup."""
        return super().queue or self.spec.run_policy.scheduling_policy.queue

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
        minimum = self.spec.run_policy.scheduling_policy.min_available
        return as_gang(name, pod_sets, Role(pods=minimum or 0))

    def _roles(self) -> Iterator[tuple[str, str, _ReplicaSpec]]:
        for field in msgspec.structs.fields(self.spec):
            roles = getattr(self.spec, field.name)
            for role, replicas in roles.items() if isinstance(roles, dict) else ():
                yield f"spec.{field.encode_name}.{role}.template", role.lower(), replicas


class _PartitionPolicy(Partial, frozen=True):
    partition_size: int = 1
    min_partitions: int = 0
    network_topology: volcano.NetworkTopology | None = None


class _Task(Partial, frozen=True):
    name: str = ""
    replicas: int = 0
    min_available: int | None = None
    template: Json | None = None
    depends_on: Partial | None = None
    partition_policy: _PartitionPolicy | None = None

    @property
    def minimum(self) -> int:
        """How many of its pods the job needs."""
        if self.min_available is not None:
            return self.min_available
        policy = self.partition_policy
        return (policy and policy.min_partitions * policy.partition_size) or self.replicas


class _VolcanoSpec(Partial, frozen=True):
    min_available: int = 0
    tasks: tuple[_Task, ...] = ()
    priority_class_name: str = ""
    queue: str = "default"
    network_topology: volcano.NetworkTopology | None = None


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

    @property
    def queue(self) -> str:
        """The queue that its spec names."""
        return self.spec.queue

    def pod_sets(self) -> list[PodSet]:
        """Return the pods of each task."""
        name, spec, pod_sets = self.metadata.name, self.spec, []
        required(spec.tasks, "spec.tasks")
        distinct([task.name for task in spec.tasks if task.name], "spec.tasks")
        has_ended = self.status.state.phase in ("Completed", "Failed", "Terminated", "Aborted")
        in_all = sum(task.minimum for task in spec.tasks)
        # Volcano drops the tasks' minimums where they add up to more than the job's.
        heeds_tasks = (spec.min_available or in_all) >= in_all
        for at, task in enumerate(() if has_ended else spec.tasks):
            own, field = task.name or f"default{at}", f"spec.tasks[{at}].template"
            labels = {"volcano.sh/job-name": name, volcano.TASK: own}
            pods, policy, parts = task.minimum * heeds_tasks, task.partition_policy, None
            if policy:
                size = max(1, policy.partition_size)
                parts = Parts(volcano.within(policy.network_topology, Role(own, size)), size)
            partitions = policy.min_partitions if policy else 0
            role = Role(own, pods, partitions, is_optional=not (pods or partitions))
            template = self._with_priority(task.template)
            pod_set = PodSet(f"{name}-{own}", template, field, task.replicas, labels)
            pod_sets.append(pod_set._replace(roles=(role,), parts=parts))
        needed = sum(not each.roles[0].is_optional for each in pod_sets)
        terms = Role("", spec.min_available or max(1, in_all), needed)
        return as_gang(name, pod_sets, volcano.within(spec.network_topology, terms))

    def _with_priority(self, template: Json | None) -> Json | None:
        name, spec = self.spec.priority_class_name, (template or {}).get("spec")
        if not (template and name and isinstance(spec, dict)):
            return template
        return template | {"spec": {"priorityClassName": name} | spec}
