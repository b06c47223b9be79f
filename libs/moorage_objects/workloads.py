"""The pods that a Deployment, StatefulSet or Job in a file stands for."""

from collections.abc import Iterator, Sequence
from itertools import count, islice

import msgspec

from moorage_objects import refusals
from moorage_objects.conform import conform
from moorage_schemas.core import Pod
from moorage_schemas.meta import Condition, Json, Object, Partial, condition

WORKLOADS = {("apps", "Deployment"), ("apps", "StatefulSet"), ("batch", "Job")}
MAX_REPLICAS = 100_000


class _Ordinals(Partial, frozen=True):
    start: int = 0


class _Spec(Partial, frozen=True):
    replicas: int = 1
    parallelism: int = 1
    completions: int | None = None
    suspend: bool = False
    ordinals: _Ordinals = _Ordinals()
    template: Json | None = None
    volume_claim_templates: tuple[Partial, ...] = ()


class _Status(Partial, frozen=True):
    succeeded: int = 0
    conditions: tuple[Condition, ...] = ()


class Workload(Object, frozen=True):
    """A Deployment, StatefulSet or Job, as far as it says which pods there will be."""

    spec: _Spec = _Spec()
    status: _Status = _Status()

    @classmethod
    def read(cls, document: Json, namespace: str) -> "Workload":
        """Return the workload in a document. Raises `Refused`."""
        clean, found = conform(document, cls)
        is_from_server = bool((clean.get("metadata") or {}).get("uid"))
        if faults := found.wrong + ([] if is_from_server else found.unknown):
            raise refusals.refused(400, "BadRequest", ", ".join(map(str, faults)), faults)
        metadata = clean.setdefault("metadata", {})
        metadata["namespace"] = metadata.get("namespace") or namespace
        metadata["name"] = metadata.get("name") or metadata.get("generateName", "").rstrip("-")
        workload = msgspec.convert(clean, cls)
        field = "spec.parallelism" if workload.kind == "Job" else "spec.replicas"
        if not workload.metadata.name:
            raise refusals.bad_request("metadata.name: Required value")
        if workload.spec.template is None:
            raise refusals.bad_request("spec.template: Required value")
        if not 0 <= workload.spec.replicas <= MAX_REPLICAS >= workload.spec.parallelism >= 0:
            raise refusals.bad_request(f"{field}: must be between 0 and {MAX_REPLICAS:,}")
        return workload

    def pod(self) -> Json:
        """Return one of the workload's pods, named like the workload itself."""
        template, meta = self.spec.template or {}, self.metadata
        given = template.get("metadata")
        given = given if isinstance(given, dict) else {}
        metadata = {field: given.get(field) for field in ("labels", "annotations")}
        metadata |= {"name": meta.name, "namespace": meta.namespace}
        return template | {"apiVersion": "v1", "kind": "Pod", "metadata": metadata}

    def missing_pods(self, present: Sequence[Pod], taken: set[str]) -> Iterator[str]:
        """Return names for the pods that the workload would start, given those that exist."""
        running = sum(self._owns(pod) and not pod.finished for pod in present)
        names = (f"{self.metadata.name}-{index}" for index in count(self.spec.ordinals.start))
        return islice(
            (name for name in names if name not in taken), max(0, self._wanted() - running)
        )

    def _wanted(self) -> int:
        if self.kind != "Job":
            return self.spec.replicas
        ended = (condition(self.status.conditions, name) for name in ("Complete", "Failed"))
        if self.spec.suspend or any(each and each.status == "True" for each in ended):
            return 0
        if self.spec.completions is None:
            return 0 if self.status.succeeded else self.spec.parallelism
        return min(self.spec.parallelism, self.spec.completions - self.status.succeeded)

    def _owns(self, pod: Pod) -> bool:
        # A Deployment owns its pods through a ReplicaSet, named NAME-HASH.
        return any(
            ("Deployment", owner.name.rpartition("-")[0]) == (self.kind, self.metadata.name)
            if owner.kind == "ReplicaSet"
            else (owner.kind, owner.name) == (self.kind, self.metadata.name)
            for owner in pod.metadata.owner_references
        )
