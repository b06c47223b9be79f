"""Jobs of several roles: JobSet, Kubeflow's jobs and Volcano's Job."""

from collections.abc import Iterator

import msgspec

from moorage_objects.dialects import volcano
from moorage_objects.dialects.jobset import BY_NODE_SELECTOR, EXCLUSIVE, JOBSET, StartupPolicy
from moorage_objects.workloads import labels
from moorage_objects.workloads.built_in import JobTemplate
from moorage_objects.workloads.labels import KUBEFLOW, VOLCANO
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

_JOB_KEY = f"{JOBSET}job-key"
_MASTERS = {"master", "chief", "launcher"}  # of Kubeflow's replica types
_FIRST_WORKER_LEADS = ("JAXJob", "PyTorchJob", "TFJob")  # if they have none of those


class _ReplicatedJob(Partial, frozen=True):
    name: str = ""
    group_name: str = "default"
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
            own = list(self._of_jobs(at))
            if job.depends_on or is_in_order:
                apart += as_gang(f"{self.metadata.name}-{job.name}", own)
            else:
                together += own
        return as_gang(self.metadata.name, together) + apart

    def not_honoured(self) -> Iterator[str]:
        """Yield that one Job waits for another's end."""
        if any(job.depends_on for job in self.spec.replicated_jobs):
            yield "waiting for another Job, by dependsOn,"

    def _of_jobs(self, at: int) -> Iterator[PodSet]:
        job, field = self.spec.replicated_jobs[at], f"spec.replicatedJobs[{at}]"
        namespace, spec = self.metadata.namespace, job.template.spec
        notes = self.metadata.annotations | job.template.metadata.annotations
        for index in range(at_most(job.replicas, f"{field}.replicas")):
            own = f"{self.metadata.name}-{job.name}-{index}"
            known = {
                f"{JOBSET}jobset-name": self.metadata.name,
                f"{JOBSET}replicatedjob-name": job.name,
                f"{JOBSET}job-index": str(index),
            }
            template = spec.template, f"{field}.template.spec.template"
            more = self._more_labels(at, index) | {_JOB_KEY: labels.key_of(namespace, own)}
            pod_set = PodSet(own, *template, spec.at_once(), known, role=job.name, more_labels=more)
            pod_set = spec.labelled(pod_set, namespace)
            if not spec.completion_mode:  # which JobSet's webhook sets to Indexed
                pod_set = pod_set._replace(index_label=labels.COMPLETION_INDEX)
            if (key := notes.get(EXCLUSIVE)) and BY_NODE_SELECTOR in notes:
                pod_set = _on_own_nodes(pod_set, f"{namespace}_{own}")
            elif key:
                role = Role(job.name, pod_set.pods, require=key, is_optional=True, replica=own)
                alone = Exclusive(_JOB_KEY, key, is_across_namespaces=True)
                pod_set = pod_set._replace(roles=(role,), exclusive=(alone,))
            yield pod_set

    def _more_labels(self, at: int, index: int) -> dict[str, str]:
        """Return the labels that count one Job among all of the set's, and among its group's."""
        jobs = self.spec.replicated_jobs
        everyone = [each.replicas for each in jobs]
        group = [each.replicas if each.group_name == jobs[at].group_name else 0 for each in jobs]
        found = {
            "jobset-uid": labels.uid_of(self.metadata),
            "restart-attempt": 0,
            "replicatedjob-replicas": jobs[at].replicas,
            "global-replicas": sum(everyone),
            "job-global-index": sum(everyone[:at]) + index,
            "group-name": jobs[at].group_name,
            "group-replicas": sum(group),
            "job-group-index": sum(group[:at]) + index,
        }
        return {JOBSET + key: str(value) for key, value in found.items()}


def _on_own_nodes(pod_set: PodSet, job: str) -> PodSet:
    """Return a Job's pods, confined to the nodes that are labelled and tainted for it.

    That is JobSet's other way to give a Job a domain to itself.
    """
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
    priority_class: str = ""


class _ElasticPolicy(Partial, frozen=True):
    min_replicas: int | None = None


class _RunPolicy(Partial, frozen=True):
    scheduling_policy: _SchedulingPolicy = _SchedulingPolicy()


class _TrainingSpec(Partial, frozen=True):
    run_policy: _RunPolicy = _RunPolicy()
    elastic_policy: _ElasticPolicy = _ElasticPolicy()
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
        name, policy, pod_sets = self.metadata.name, self.spec.run_policy.scheduling_policy, []
        required(roles := list(self._roles()), "spec: its replica specs")
        has_master = any(role in _MASTERS for _, role, _ in roles)
        for field, role, replicas in () if self.status.has_ended else roles:
            is_optional = (self.kind, role) == ("MPIJob", "worker")
            pods = int(not is_optional) if replicas.replicas is None else replicas.replicas
            pod_set = PodSet(f"{name}-{role}", replicas.template, field, pods, role=role)
            pod_set = self._labelled(pod_set, has_master=has_master)
            pod_sets.append(pod_set.with_priority(policy.priority_class))
        return as_gang(name, pod_sets, Role(pods=policy.min_available or 0))

    def not_honoured(self) -> Iterator[str]:
        """Yield an elastic job's minimum, which Kubeflow leaves out of its PodGroup too."""
        has_minimum = self.spec.run_policy.scheduling_policy.min_available
        if self.spec.elastic_policy.min_replicas and not has_minimum:
            yield "spec.elasticPolicy.minReplicas, in place of minAvailable,"

    def _labelled(self, pod_set: PodSet, *, has_master: bool) -> PodSet:
        role, known = pod_set.role, {f"{KUBEFLOW}job-name": self.metadata.name}
        pod_set = pod_set._replace(index_label=f"{KUBEFLOW}replica-index")
        if self.api_version.endswith("v2beta1"):  # the MPI operator gives no replica type
            more = {f"{KUBEFLOW}operator-name": "mpi-operator"}
            if role == "launcher":  # which runs as a Job
                more |= labels.of_job(self.metadata.namespace, pod_set.name)
                pod_set = pod_set._replace(index_label="")
            return pod_set._replace(labels=known | {f"{KUBEFLOW}job-role": role}, more_labels=more)
        more = {f"{KUBEFLOW}operator-name": f"{self.kind.lower()}-controller"}
        master = {f"{KUBEFLOW}job-role": "master"}
        if role in _MASTERS:
            more |= master
        elif role == "worker" and self.kind in _FIRST_WORKER_LEADS and not has_master:
            pod_set = pod_set._replace(labels_by_number=lambda number: {} if number else master)
        return pod_set._replace(labels=known | {f"{KUBEFLOW}replica-type": role}, more_labels=more)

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
            pod_set = self._of_task(task, at, task.minimum if heeds_tasks else 0)
            pod_sets.append(pod_set.with_priority(spec.priority_class_name))
        needed = sum(not each.roles[0].is_optional for each in pod_sets)
        terms = Role("", spec.min_available or max(1, in_all), needed)
        return as_gang(name, pod_sets, volcano.within(spec.network_topology, terms))

    def not_honoured(self) -> Iterator[str]:
        """Yield that one task waits for another's start."""
        if any(task.depends_on is not None for task in self.spec.tasks):
            yield "waiting for another task, by dependsOn,"

    def _of_task(self, task: _Task, at: int, least: int) -> PodSet:
        meta, own, policy = self.metadata, task.name or f"default{at}", task.partition_policy
        partitions = policy.min_partitions if policy else 0
        pod_set = PodSet(
            f"{meta.name}-{own}",
            task.template,
            f"spec.tasks[{at}].template",
            task.replicas,
            {f"{VOLCANO}job-name": meta.name, volcano.TASK: own},
            role=own,
            more_labels={
                f"{VOLCANO}job-namespace": meta.namespace,
                f"{VOLCANO}queue-name": self.spec.queue,
            },
            index_label=f"{VOLCANO}task-index",
            roles=(Role(own, least, partitions, is_optional=not (least or partitions)),),
        )
        if policy is None:
            return pod_set
        size = max(1, policy.partition_size)
        return pod_set._replace(
            parts=Parts(volcano.within(policy.network_topology, Role(own, size)), size),
            labels_by_number=lambda number: {f"{VOLCANO}partition-id": str(number // size)},
        )
