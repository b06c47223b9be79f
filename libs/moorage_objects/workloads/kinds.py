"""The kinds whose pods Moorage can tell, and what gives away a workload of any other."""

from typing import Any

import msgspec

from moorage_objects import refusals
from moorage_objects.conform import conform
from moorage_objects.workloads import batch, built_in, serving
from moorage_objects.workloads.pod_sets import MAX_PODS, Workload
from moorage_schemas.meta import Json

_KUBEFLOW = ("JAXJob", "MPIJob", "PaddleJob", "PyTorchJob", "TFJob", "XGBoostJob")
WORKLOADS: dict[tuple[str, str], type[Workload]] = {
    ("", "ReplicationController"): built_in.Replicated,
    ("apps", "DaemonSet"): built_in.DaemonSet,
    ("apps", "Deployment"): built_in.Replicated,
    ("apps", "ReplicaSet"): built_in.Replicated,
    ("apps", "StatefulSet"): built_in.Replicated,
    ("batch", "CronJob"): built_in.CronJob,
    ("batch", "Job"): built_in.Job,
    ("batch.volcano.sh", "Job"): batch.VolcanoJob,
    ("jobset.x-k8s.io", "JobSet"): batch.JobSet,
    ("leaderworkerset.x-k8s.io", "LeaderWorkerSet"): serving.LeaderWorkerSet,
    ("ray.io", "RayCluster"): serving.RayCluster,
    ("ray.io", "RayJob"): serving.RayJob,
    ("ray.io", "RayService"): serving.RayService,
    **{("kubeflow.org", kind): batch.TrainingJob for kind in _KUBEFLOW},
}
_WITHOUT_PODS = (  # though they hold a template, or resources
    *("ClusterServingRuntime", "ClusterStorageContainer", "ClusterTrainingRuntime"),
    *("ControllerRevision", "LLMInferenceServiceConfig", "NodeClaim", "PodTemplate"),
    *("ServingRuntime", "TrainingRuntime"),
)
_TEMPLATE_ELSEWHERE = (
    *("CronWorkflow", "InferenceService", "JobFlow", "LLMInferenceService"),
    *("SparkApplication", "TrainJob", "Workflow"),
)


def read(document: Json, kind: type[Workload], namespace: str) -> Workload:
    """Return the workload in a document. Raises `Refused`."""
    clean, found = conform(document, kind)
    is_from_server = bool((clean.get("metadata") or {}).get("uid"))
    if faults := found.wrong + ([] if is_from_server else found.unknown):
        raise refusals.refused(400, "BadRequest", ", ".join(map(str, faults)), faults)
    metadata = clean.setdefault("metadata", {})
    metadata["namespace"] = metadata.get("namespace") or namespace
    metadata["name"] = metadata.get("name") or metadata.get("generateName", "").rstrip("-")
    workload = msgspec.convert(clean, kind)
    if not workload.metadata.name:
        raise refusals.bad_request("metadata.name: Required value")
    pod_sets = workload.pod_sets()
    for pod_set in pod_sets:
        if pod_set.template is None:
            raise refusals.bad_request(f"{pod_set.field}: Required value")
        if pod_set.pods < 0:
            raise refusals.bad_request(f"{pod_set.field}: its number of pods is negative")
    if sum(each.pods for each in pod_sets) > MAX_PODS:
        raise refusals.bad_request(f"spec: a workload may have at most {MAX_PODS:,} pods")
    return workload


def runs_pods(document: Json) -> bool:
    """Tell whether an object of a kind that Moorage does not know stands for pods."""
    kind, status = document["kind"], document.get("status")
    if isinstance(status, dict) and status.get("phase") in ("Succeeded", "Failed"):
        return False
    return kind in _TEMPLATE_ELSEWHERE or (kind not in _WITHOUT_PODS and _has_pod_spec(document))


def _has_pod_spec(value: Any) -> bool:
    if isinstance(value, list):
        return any(map(_has_pod_spec, value))
    if not isinstance(value, dict):
        return False
    containers = value.get("containers")
    if isinstance(containers, list) and any(map(_is_container, containers)):
        return True
    return _asks_of_a_node(value.get("resources")) or any(map(_has_pod_spec, value.values()))


def _asks_of_a_node(resources: Any) -> bool:
    """Many operators take just a container's resources. A volume has them too, but for storage."""
    if not isinstance(resources, dict):
        return False
    amounts = (resources.get(part) for part in ("limits", "requests"))
    names = (name for each in amounts if isinstance(each, dict) for name in each)
    return any(name in ("cpu", "memory") or "/" in name for name in names)


def _is_container(value: Any) -> bool:
    return isinstance(value, dict) and ("image" in value or "resources" in value)
