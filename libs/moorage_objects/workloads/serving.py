"""Groups of a leader and its workers: LeaderWorkerSet, and Ray's kinds."""

from moorage_objects.dialects.lws import EXCLUSIVE, LWS
from moorage_objects.workloads.pod_sets import (
    Exclusive,
    Parts,
    PodSet,
    Workload,
    as_gang,
    at_most,
    distinct,
    required,
)
from moorage_schemas.gangs import Role
from moorage_schemas.meta import Json, Partial

_SUBMITTER = {  # as KubeRay makes it by default
    "spec": {
        "containers": [
            {
                "name": "ray-job-submitter",
                "image": "ray",
                "resources": {"requests": {"cpu": "500m", "memory": "200Mi"}},
            }
        ]
    }
}


class _SubGroupPolicy(Partial, frozen=True):
    sub_group_size: int = 0
    sub_group_policy_type: str = ""


class _GroupTemplate(Partial, frozen=True):
    sub_group_policy: _SubGroupPolicy = _SubGroupPolicy()
    size: int = 1
    leader_template: Json | None = None
    worker_template: Json | None = None


class _LeaderWorkerSpec(Partial, frozen=True):
    replicas: int = 1
    leader_worker_template: _GroupTemplate = _GroupTemplate()


class LeaderWorkerSet(Workload, frozen=True):
    """Each replica is one gang, of a leader and its workers."""

    spec: _LeaderWorkerSpec = _LeaderWorkerSpec()
    status: Partial = Partial()

    def pod_sets(self) -> list[PodSet]:
        """Return the leader and the workers of each group."""
        name, group, pod_sets = self.metadata.name, self.spec.leader_worker_template, []
        key = self.metadata.annotations.get(EXCLUSIVE, "")
        workers = group.worker_template, "spec.leaderWorkerTemplate.workerTemplate"
        leader = group.leader_template, "spec.leaderWorkerTemplate.leaderTemplate"
        for index in range(at_most(self.spec.replicas, "spec.replicas")):
            own, labels = f"{name}-{index}", {f"{LWS}name": name, f"{LWS}group-index": str(index)}
            first = labels | {f"{LWS}worker-index": "0"}
            alone = Exclusive(f"{LWS}group-key", own, key) if key else None
            leaders, others = self._subgroups(own)
            template = leader if group.leader_template else workers
            both = [
                PodSet(own, *template, 1, first, parts=leaders, exclusive=alone),
                PodSet(own, *workers, group.size - 1, labels, 1, parts=others, exclusive=alone),
            ]
            pod_sets += as_gang(own, both, Role(require=key))
        return pod_sets

    def _subgroups(self, group: str) -> tuple[Parts | None, Parts | None]:
        """Return the leader's subgroup and the workers'. The leader may be the first's extra."""
        template = self.spec.leader_worker_template
        policy = template.sub_group_policy
        key = self.metadata.annotations.get(f"{LWS}subgroup-exclusive-topology")
        if not key or (size := policy.sub_group_size) < 1:
            return None, None
        role = Role("subgroup", require=key, is_optional=True)
        parts = Parts(role, size, 0, Exclusive(f"{LWS}subgroup-key", group, key))
        is_extra = (template.size - 1) % size == 0 and template.size % size != 0
        has_leader = policy.sub_group_policy_type != "LeaderExcluded"
        return parts if has_leader else None, parts._replace(offset=int(not is_extra))


class _HeadGroup(Partial, frozen=True):
    template: Json | None = None


class _WorkerGroup(Partial, frozen=True):
    group_name: str = ""
    replicas: int = 0
    min_replicas: int = 0
    max_replicas: int = 2**31 - 1
    num_of_hosts: int = 1
    suspend: bool = False
    template: Json | None = None

    def pods(self, replicas: int) -> int:
        """Return how many pods the group has when so many replicas are asked for."""
        kept = max(self.min_replicas, min(replicas, self.max_replicas))
        return 0 if self.suspend else kept * self.num_of_hosts


class _ClusterSpec(Partial, frozen=True):
    head_group_spec: _HeadGroup = _HeadGroup()
    worker_group_specs: tuple[_WorkerGroup, ...] = ()
    enable_in_tree_autoscaling: bool = False

    def pod_sets(self, name: str, cluster: str, field: str) -> list[PodSet]:
        """Return the head and the workers as one gang. With autoscaling it needs only the least."""
        labels = {"ray.io/cluster": cluster}
        template = self.head_group_spec.template, f"{field}.headGroupSpec.template"
        pod_sets = [PodSet(f"{name}-head", *template, 1, labels | {"ray.io/node-type": "head"})]
        names = [each.group_name for each in self.worker_group_specs if each.group_name]
        distinct(names, "workerGroupSpecs")
        for at, group in enumerate(self.worker_group_specs):
            template = group.template, f"{field}.workerGroupSpecs[{at}].template"
            own = labels | {"ray.io/node-type": "worker", "ray.io/group": group.group_name}
            role = group.group_name.lower() or "worker"
            pod_sets.append(PodSet(f"{name}-{role}", *template, group.pods(group.replicas), own))
        least = 1 + sum(group.pods(0) for group in self.worker_group_specs)
        return as_gang(name, pod_sets, Role(pods=least * self.enable_in_tree_autoscaling))


class RayCluster(Workload, frozen=True):
    """A head and its groups of workers."""

    spec: _ClusterSpec = _ClusterSpec()
    status: Partial = Partial()

    def pod_sets(self) -> list[PodSet]:
        """Return the head and the workers."""
        return self.spec.pod_sets(self.metadata.name, self.metadata.name, "spec")


class _RayJobSpec(Partial, frozen=True):
    ray_cluster_spec: _ClusterSpec | None = None
    cluster_selector: Json | None = None
    submission_mode: str = "K8sJobMode"
    submitter_pod_template: Json | None = None


class _RayJobStatus(Partial, frozen=True):
    ray_cluster_name: str = ""
    job_deployment_status: str = ""


class RayJob(Workload, frozen=True):
    """A RayCluster, and a pod that submits the job to it."""

    spec: _RayJobSpec = _RayJobSpec()
    status: _RayJobStatus = _RayJobStatus()

    def pod_sets(self) -> list[PodSet]:
        """The submitter is not in the gang, since it is made only once the cluster runs."""
        name, spec, pod_sets = self.metadata.name, self.spec, []
        if self.status.job_deployment_status in ("Complete", "Failed"):
            return []
        required(spec.ray_cluster_spec or spec.cluster_selector, "spec.rayClusterSpec")
        if cluster := spec.ray_cluster_spec:
            made = self.status.ray_cluster_name or name
            pod_sets = cluster.pod_sets(name, made, "spec.rayClusterSpec")
        if spec.submission_mode == "K8sJobMode":
            template = spec.submitter_pod_template or _SUBMITTER, "spec.submitterPodTemplate"
            pod_sets.append(PodSet(name, *template, 1, {"batch.kubernetes.io/job-name": name}))
        return pod_sets


class _RayServiceSpec(Partial, frozen=True):
    ray_cluster_config: _ClusterSpec = _ClusterSpec()


class _ServedCluster(Partial, frozen=True):
    ray_cluster_name: str = ""


class _RayServiceStatus(Partial, frozen=True):
    active_service_status: _ServedCluster = _ServedCluster()


class RayService(Workload, frozen=True):
    """A RayCluster that serves."""

    spec: _RayServiceSpec = _RayServiceSpec()
    status: _RayServiceStatus = _RayServiceStatus()

    def pod_sets(self) -> list[PodSet]:
        """Return the head and the workers of the cluster that is active."""
        name = self.metadata.name
        made = self.status.active_service_status.ray_cluster_name or name
        return self.spec.ray_cluster_config.pod_sets(name, made, "spec.rayClusterConfig")
