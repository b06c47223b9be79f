"""LeaderWorkerSet. Each group is a gang, and only the object says when its workers are made."""

from moorage_objects.dialects.dialect import Declaring, DeclaringKind, Dialect, Markers, kind_of
from moorage_schemas.gangs import Declaration, Followers, Membership, Role
from moorage_schemas.meta import Json, Partial

LWS = "leaderworkerset.sigs.k8s.io/"
EXCLUSIVE = f"{LWS}exclusive-topology"
_KIND = kind_of("LeaderWorkerSet", "leaderworkerset.x-k8s.io", "v1")


def _member(markers: Markers) -> Membership | None:
    name, index = markers.get(f"{LWS}name"), markers.get(f"{LWS}group-index")
    if not (group := f"{name}-{index}" if name and index else markers.get(f"{LWS}group-key")):
        return None
    if not (size := markers.number(f"{LWS}size")):
        markers.not_honoured.append(f"{LWS}group-key (the pod has no size)")
        return None
    roles = [Role(pods=size, require=markers.get(EXCLUSIVE))]
    if worker := markers.get(f"{LWS}worker-index"):
        roles.append(Role("leader", 1) if worker == "0" else Role("workers", size - 1))
    return Membership(f"lws/{group}", tuple(roles), (_KIND.name, name) if name else None)


class _Container(Partial, frozen=True):
    resources: Json = {}


class _PodSpec(Partial, frozen=True):
    containers: tuple[_Container, ...] = ()
    resource_claims: tuple[Json, ...] = ()
    node_selector: Json = {}


class _PodTemplate(Partial, frozen=True):
    spec: _PodSpec = _PodSpec()


class _Group(Partial, frozen=True):
    size: int = 1
    leader_template: _PodTemplate | None = None
    worker_template: _PodTemplate = _PodTemplate()


class _Spec(Partial, frozen=True):
    startup_policy: str = ""
    leader_worker_template: _Group = _Group()


class _LeaderWorkerSet(Declaring, frozen=True):
    spec: _Spec = _Spec()

    def declaration(self) -> Declaration:
        """Return whether its workers are made only once the leader is ready, or has a node."""
        key, group = self.metadata.annotations.get(EXCLUSIVE, ""), self.spec.leader_worker_template
        if not (key or self.spec.startup_policy == "LeaderReady"):
            return Declaration()
        if group.leader_template in (None, group.worker_template):
            workers = Followers({}, (f"{LWS}worker-index", "0"), group.size - 1, key)
            return Declaration(is_staged=True, followers=(workers,) if workers.pods > 0 else ())
        apart = f"a whole group at once under {EXCLUSIVE} (its leader is unlike its workers)"
        return Declaration(is_staged=True, not_honoured=(apart,) if key else ())


LEADER_WORKER_SET = Dialect(_member, (DeclaringKind(_KIND, _LeaderWorkerSet, is_served=False),))
