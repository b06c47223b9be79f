"""JobSet. Its pods say only which one they belong to."""

from collections.abc import Iterator

from moorage_objects.dialects.dialect import (
    Declaring,
    DeclaringKind,
    Dialect,
    Markers,
    kind_of,
    one_of,
)
from moorage_schemas.gangs import Declaration, Followers, Membership, Role, RoleTemplate
from moorage_schemas.meta import ObjectMeta, Partial
from moorage_schemas.neighbours import LabelSelector

JOBSET = "jobset.sigs.k8s.io/"
EXCLUSIVE = f"alpha.{JOBSET}exclusive-topology"
BY_NODE_SELECTOR = f"alpha.{JOBSET}node-selector"
_REPLICATED_JOB = f"{JOBSET}replicatedjob-name"
_INDEX = "batch.kubernetes.io/job-completion-index"
_KIND = kind_of("JobSet", "jobset.x-k8s.io", "v1alpha2")


def _member(markers: Markers) -> Membership | None:
    if not (name := markers.get(f"{JOBSET}jobset-name")):
        return None
    return Membership(f"jobset/{name}", (), (_KIND.name, name), counts_succeeded=True)


class _JobSpec(Partial, frozen=True):
    parallelism: int = 1
    completions: int | None = None


class _JobTemplate(Partial, frozen=True):
    metadata: ObjectMeta = ObjectMeta()
    spec: _JobSpec = _JobSpec()


class _ReplicatedJob(Partial, frozen=True):
    name: str = ""
    replicas: int = 1
    template: _JobTemplate = _JobTemplate()
    depends_on: tuple[Partial, ...] = ()

    @property
    def pods_of_one(self) -> int:
        spec = self.template.spec
        return (
            spec.parallelism
            if spec.completions is None
            else min(spec.parallelism, spec.completions)
        )


class StartupPolicy(Partial, frozen=True):
    """Says whether a JobSet's replicated Jobs start one after another."""

    startup_policy_order: str = ""


class _Spec(Partial, frozen=True):
    replicated_jobs: tuple[_ReplicatedJob, ...] = ()
    startup_policy: StartupPolicy = StartupPolicy()


class _JobsStatus(Partial, frozen=True):
    name: str = ""
    succeeded: int = 0


class _Status(Partial, frozen=True):
    replicated_jobs_status: tuple[_JobsStatus, ...] = ()


class _JobSet(Declaring, frozen=True):
    spec: _Spec = _Spec()
    status: _Status = _Status()

    def declaration(self) -> Declaration:
        """All pods are one gang, but those that the controller makes later are roles apart."""
        gang, jobs = f"jobset/{self.metadata.name}", self.spec.replicated_jobs
        is_in_order = self.spec.startup_policy.startup_policy_order == "InOrder"
        later = [job for job in jobs if is_in_order or job.depends_on or self._has_leaders(job)]
        first = [job for job in jobs if job not in later]
        pods = max(1, sum(self._unfinished(job) * job.pods_of_one for job in first))
        if not later:
            return Declaration(gang, RoleTemplate(Role(pods=pods)))
        together = RoleTemplate(
            Role("first", pods), one_of(_REPLICATED_JOB, [job.name for job in first])
        )
        roles = together, *(role for job in later for role in self._roles(job))
        followers = tuple(self._followers(job) for job in jobs if self._has_leaders(job))
        return Declaration(gang, RoleTemplate(roles=roles), is_staged=True, followers=followers)

    def _followers(self, job: _ReplicatedJob) -> Followers:
        key = (self.metadata.annotations | job.template.metadata.annotations)[EXCLUSIVE]
        return Followers({_REPLICATED_JOB: job.name}, (_INDEX, "0"), job.pods_of_one - 1, key)

    def _has_leaders(self, job: _ReplicatedJob) -> bool:
        """Tell whether a Job's other pods are made only once its first has a node."""
        notes = self.metadata.annotations | job.template.metadata.annotations
        return EXCLUSIVE in notes and BY_NODE_SELECTOR not in notes and job.pods_of_one > 1

    def _unfinished(self, job: _ReplicatedJob) -> int:
        statuses = self.status.replicated_jobs_status
        return max(0, job.replicas - sum(s.succeeded for s in statuses if s.name == job.name))

    def _roles(self, job: _ReplicatedJob) -> Iterator[RoleTemplate]:
        own, jobs = {_REPLICATED_JOB: job.name}, self._unfinished(job)
        if not self._has_leaders(job):
            yield RoleTemplate(Role(job.name, jobs * job.pods_of_one), LabelSelector(own))
            return
        leaders = LabelSelector(own | {_INDEX: "0"})
        yield RoleTemplate(Role(f"{job.name} leaders", jobs), leaders)
        followers = Role(job.name, job.pods_of_one - 1)
        yield RoleTemplate(followers, LabelSelector(own), (f"{JOBSET}job-index",))


JOB_SET = Dialect(_member, (DeclaringKind(_KIND, _JobSet, is_served=False),))
