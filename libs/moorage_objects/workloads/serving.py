"""Groups of a leader and its workers: LeaderWorkerSet, and Ray's kinds."""

from moorage_objects.dialects.lws import EXCLUSIVE, LWS
from moorage_objects.workloads import labels
from moorage_objects.workloads.labels import RAY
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

_WORKER_INDEX = f"{LWS}worker-index"
_EXCLUSIVE_BY = {  # each label, with the annotation that gives its pods a domain to themselves
    f"{LWS}group-key": EXCLUSIVE,
    f"{LWS}subgroup-key": f"{LWS}subgroup-exclusive-topology",
}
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

    @property
    def leader_is_extra(self) -> bool:
        """Whether the workers alone fill the subgroups, so that the first has one pod more."""
        subgroup = self.sub_group_policy.sub_group_size
        return (self.size - 1) % subgroup == 0 and self.size % subgroup != 0

    def subgroup_of(self, number: int) -> int | None:
        """Return the subgroup of one of a group's pods, if it has one. The leader is number 0."""
        policy = self.sub_group_policy
        if policy.sub_group_size < 1:
            return None
        if number == 0:
            return None if policy.sub_group_policy_type == "LeaderExcluded" else 0
        return (number - 1 if self.leader_is_extra else number) // policy.sub_group_size


class _LeaderWorkerSpec(Partial, frozen=True):
    replicas: int = 1
    leader_worker_template: _GroupTemplate = _GroupTemplate()


class LeaderWorkerSet(Workload, frozen=True):
    """Each replica is one gang, of a leader and its workers."""

    spec: _LeaderWorkerSpec = _LeaderWorkerSpec()
    status: Partial = Partial()

    def pod_sets(self) -> list[PodSet]:
        """Return the leader and the workers of each group."""
        pod_sets, key = [], self.metadata.annotations.get(EXCLUSIVE, "")
        for index in range(at_most(self.spec.replicas, "spec.replicas")):
            both = self._of_group(index)
            pod_sets += as_gang(both[0].name, both, Role(require=key))
        return pod_sets

    def _of_group(self, index: int) -> list[PodSet]:
        meta, group = self.metadata, self.spec.leader_worker_template
        own = f"{meta.name}-{index}"
        known = {f"{LWS}name": meta.name, f"{LWS}group-index": str(index)}
        keys = {label: meta.annotations.get(name) for label, name in _EXCLUSIVE_BY.items()}
        workers = PodSet(
            own,
            group.worker_template,
            "spec.leaderWorkerTemplate.workerTemplate",
            group.size - 1,
            known,
            first=1,
            role="worker",
            more_labels={
                f"{LWS}group-key": labels.key_of(meta.namespace, own),
                f"{LWS}template-revision-hash": labels.revision_of(meta.name, None),
            },
            index_label=_WORKER_INDEX,
            labels_by_number=lambda number: self._labels_of(index, number),
            exclusive=tuple(Exclusive(label, key) for label, key in keys.items() if key),
        )
        leader = workers._replace(pods=1, labels=known | {_WORKER_INDEX: "0"}, first=0)
        if group.leader_template:
            field = "spec.leaderWorkerTemplate.leaderTemplate"
            leader = leader._replace(template=group.leader_template, field=field, role="leader")
        if (key := keys[f"{LWS}subgroup-key"]) and group.subgroup_of(1) is not None:
            role = Role("subgroup", require=key, is_optional=True)
            parts = Parts(role, group.sub_group_policy.sub_group_size)
            workers = workers._replace(parts=parts._replace(offset=int(not group.leader_is_extra)))
            if group.subgroup_of(0) is not None:
                leader = leader._replace(parts=parts)
        return [leader, workers]

    def _labels_of(self, index: int, number: int) -> dict[str, str]:
        """Return the labels of one pod of a group.

        The leaders are one StatefulSet, and each group's workers another.
        """
        leader = f"{self.metadata.name}-{index}"
        found = {
            labels.POD_NAME: f"{leader}-{number}" if number else leader,
            labels.POD_INDEX: str(number or index),
        }
        if (subgroup := self.spec.leader_worker_template.subgroup_of(number)) is not None:
            found[f"{LWS}subgroup-index"] = str(subgroup)
            found[f"{LWS}subgroup-key"] = labels.key_of(leader, str(subgroup))
        return found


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

    def labels_of(self, number: int) -> dict[str, str]:
        """Return the labels that say which replica a pod is of, and which of its hosts."""
        replica, host = divmod(number, max(1, self.num_of_hosts))
        found = {f"{RAY}worker-group-replica-index": str(replica)}
        if self.num_of_hosts > 1:
            found[f"{RAY}worker-group-replica-name"] = f"{self.group_name}-{replica}"
            found[f"{RAY}replica-host-index"] = str(host)
        return found


class _ClusterSpec(Partial, frozen=True):
    head_group_spec: _HeadGroup = _HeadGroup()
    worker_group_specs: tuple[_WorkerGroup, ...] = ()
    enable_in_tree_autoscaling: bool = False

    def pod_sets(self, name: str, cluster: str, field: str) -> list[PodSet]:
        """Return the head and the workers as one gang. With autoscaling it needs only the least."""
        names = [each.group_name for each in self.worker_group_specs if each.group_name]
        distinct(names, "workerGroupSpecs")
        template = self.head_group_spec.template, f"{field}.headGroupSpec.template"
        head = _in_cluster(PodSet(f"{name}-head", *template, 1, role="headgroup"), cluster, "head")
        least = [(head, 1)]
        for at, group in enumerate(self.worker_group_specs):
            template = group.template, f"{field}.workerGroupSpecs[{at}].template"
            own, pods = f"{name}-{group.group_name.lower() or 'worker'}", group.pods(group.replicas)
            workers = PodSet(own, *template, pods, role=group.group_name or f"worker-{at}")
            workers = _in_cluster(workers, cluster, "worker")
            known = {**workers.labels, f"{RAY}group": group.group_name}
            workers = workers._replace(labels=known, labels_by_number=group.labels_of)
            least.append((workers, group.pods(0)))
        if not self.enable_in_tree_autoscaling:
            return as_gang(name, [pod_set for pod_set, _ in least])
        pod_sets = [
            pod_set._replace(roles=(Role(pod_set.role, pods, is_optional=not pods),))
            for pod_set, pods in least
        ]
        needed = [pods for _, pods in least if pods]
        return as_gang(name, pod_sets, Role(pods=sum(needed), roles=len(needed)))


def _in_cluster(pod_set: PodSet, cluster: str, node_type: str) -> PodSet:
    """Return some pods with the labels that KubeRay gives them."""
    return pod_set._replace(
        labels={f"{RAY}cluster": cluster, f"{RAY}node-type": node_type},
        more_labels={
            f"{RAY}group": pod_set.role,
            f"{RAY}is-ray-node": "yes",
            f"{RAY}identifier": f"{cluster}-{node_type}",
            "app.kubernetes.io/name": "kuberay",
            "app.kubernetes.io/created-by": "kuberay-operator",
        },
    )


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
        """Return the cluster's pods and the submitter, which comes later and so is in no gang."""
        name, spec, pod_sets = self.metadata.name, self.spec, []
        if self.status.job_deployment_status in ("Complete", "Failed"):
            return []
        required(spec.ray_cluster_spec or spec.cluster_selector, "spec.rayClusterSpec")
        if cluster := spec.ray_cluster_spec:
            made = self.status.ray_cluster_name or name
            pod_sets = cluster.pod_sets(name, made, "spec.rayClusterSpec")
        if spec.submission_mode == "K8sJobMode":
            template = spec.submitter_pod_template or _SUBMITTER, "spec.submitterPodTemplate"
            known = {f"{labels.BATCH}job-name": name}
            more = labels.of_job(self.metadata.namespace, name)
            pod_sets.append(PodSet(name, *template, 1, known, more_labels=more))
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
