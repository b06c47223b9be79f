"""A cell beside a real control plane, under load: allocators, extender, an agent and claim-api."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from tests.chaos import cluster_checker, etcd_watch
from tests.chaos.clients import BROKEN
from tests.chaos.cluster_checker import node_of
from tests.chaos.jobs import Jobs
from tests.chaos.rig import CELL
from tests.infra import kubernetes
from tests.infra.cluster import Kube, Site, extender_kubeconfig, path_of
from tests.infra.control_plane import ControlPlane
from tests.infra.processes import free_port, until
from tests.support.data import ROOT
from tests.support.sysfs import Sysfs

NODES, GPUS = 3, 4
CORES = 4  # of the agent's node, with two CPUs each
SPARE_CPU = 2 * CORES - 1
SETTLE_SECONDS = 120


class InCluster:
    """Its work is the pods that get bound."""

    FAVOURITE_VICTIMS = ("allocator", "extender", "extender")
    LINKS = (
        ("allocator", "kafka"),
        ("extender", "kafka"),
        ("extender", "kube-apiserver"),
        ("agent", "kafka"),
        ("claim-api", "postgres"),
    )
    POD_FIELDS = {"schedulerName": "moorage"}

    def __init__(self, rig, seed):
        self.rig = rig
        rig.start_allocators("in-cluster")
        self._start_control_plane()
        self.site = Site(self.kube)
        self.site.template("cpus", _cpus(2))
        nodes = self.site.nodes(NODES, GPUS)
        self._start_agent(nodes[0])
        self._start_extender_and_scheduler()
        self.api = rig.start_claim_api("claim-api")

        self.jobs = Jobs(self.site, self.as_admin, self.watch, seed)
        threads = rig.stack.enter_context(ThreadPoolExecutor(2))
        rig.stack.callback(self.jobs.stopped.set)
        self._users = [threads.submit(self.jobs.submit, user) for user in range(2)]

    def _start_control_plane(self):
        rig = self.rig
        flags = [etcd_watch.APISERVER_FLAG, "--shutdown-watch-termination-grace-period=1s"]
        plane = ControlPlane(kubernetes.switching_on("DRAConsumableCapacity"), flags)
        self.plane = rig.stack.enter_context(plane)
        self.kube = Kube(plane)
        self.watch = rig.stack.enter_context(etcd_watch.EtcdWatch(plane.etcd_url))
        rig.stack.callback(self._keep_evidence)
        plane.kubectl("apply", "-f", ROOT / "deploy/crds")
        plane.start_controller_manager()
        rig.victims["kube-apiserver"] = [plane.apiserver]
        rig.ports["kube-apiserver"] = [plane.port]

    def _start_agent(self, node):
        machine = self.rig.machine("agent")
        self.sysfs = Sysfs(machine.folder / "root", cores=CORES)
        self.sysfs.set_online(SPARE_CPU, False)
        agent = machine.start(
            *("node-agent", "--cell", CELL, "--kafka", self.rig.kafka),
            *("--root", self.sysfs, "--node-name", node, "--heartbeat", 1),
        )
        self.rig.add_victim("agent", machine, agent)

    def _start_extender_and_scheduler(self):
        machine = self.rig.machine("extender")
        config = machine.folder / "scheduler.yaml"
        extender = machine.start(
            *("scheduler-extender", "--cell", CELL, "--kafka", self.rig.kafka),
            *("--cluster", extender_kubeconfig(self.plane), "--write-scheduler-config", config),
            *("--host", machine.host.address, "--port", free_port()),
        )
        self.rig.add_victim("extender", machine, extender)
        extender.wait_for(config.exists, "the scheduler's configuration")
        self.rig.victims["kube-scheduler"] = [self.plane.start_scheduler(config)]

    def _keep_evidence(self):
        for log in self.plane.folder.glob("*.log"):
            shutil.copy(log, self.rig.folder)
        lines = (f"{json.dumps(change)}\n" for change in self.watch.changes.copy())
        (self.rig.folder / "changes.jsonl").write_text("".join(lines))

    def as_admin(self, *request):
        try:
            return self.kube.request(*request)[0]
        except BROKEN:
            return None

    as_tenant = as_admin  # kube-apiserver throttles no admin, so all of the input arrives

    def new_work(self):
        """Return a function that says whether a user's pod, made after this call, is bound."""
        start, earlier = len(self.watch.changes), self.watch.current("Pod")

        def has_worked():
            for user in self._users:
                assert not user.done(), user.result()
            changes = self.watch.changes[start:]
            bound = {name for _, kind, name, pod in changes if kind == "Pod" and node_of(pod)}
            return any(name.startswith(self.site.name) for name in bound - earlier.keys())

        return has_worked

    def read_past(self, seq):
        """Do nothing, since the checker reads etcd, from which no archive takes anything."""

    def plant(self):
        """Give a device that a pod holds to a second claim, as another scheduler could."""
        site = Site(self.kube)
        site.node("spare", 1)
        site.pod("holder")
        site.bound("holder")
        [held] = self.kube.claims_of("holder", site.name)
        site.claim("planted")
        status = {"status": {"allocation": held["status"]["allocation"]}}
        self.kube.patch("ResourceClaim", "planted", status, site.name, "status")
        self.kube.delete("ResourceClaim", "planted", site.name)
        site.delete()

    def finish(self):
        """End the load, and yield what is wrong. A cell that does not settle is asked no more."""
        self.jobs.draining.set()
        unsettled = (
            _lasting(self._unsettled_jobs) or self._fill_the_fleet() or _lasting(self._differences)
        )
        yield from cluster_checker.faults(self.watch.changes.copy())
        yield from unsettled
        if not unsettled:
            yield from self._ledger_faults()

    def summary(self):
        return f"{self.jobs.count:,} jobs, {len(self.watch.changes):,} changes watched"

    def _unsettled(self):
        pods, claims = self.watch.current("Pod"), self.watch.current("ResourceClaim")
        return list(cluster_checker.unsettled(pods, claims))

    def _unsettled_jobs(self):
        if not all(user.done() and user.result() is None for user in self._users):
            return self._unsettled() or ["the users have jobs left"]
        left = [*self.watch.current("Pod"), *self.watch.current("ResourceClaim")]
        return self._unsettled() or [f"{name} is left over" for name in left]

    def _fill_the_fleet(self):
        """Ask for every device, since one that leaked in the ledger shows in no claim.

        The agent must work too: one of the CPUs is plugged in only now.
        """
        self.sysfs.set_online(SPARE_CPU, True)
        site, size = self.site, NODES * GPUS
        site.template("all-cpus", _cpus(2 * CORES))
        last = [site.member("all-gpus", index, size) for index in range(size)]
        self.jobs.create([*last, site.manifest("all-cpus", "all-cpus")])
        until(lambda: len(self.watch.current("Pod")) == size + 1, "the last pods to be watched")
        return _lasting(self._unsettled)

    def _differences(self):
        served = self._served("ResourceClaim")
        if served is None:
            return ["claim-api does not answer"]
        names = ("{namespace}/{name}".format_map(claim["metadata"]) for claim in served)
        claims = dict(zip(names, served, strict=True))
        return list(cluster_checker.differences(self.watch.current("ResourceClaim"), claims))

    def _served(self, kind):
        with suppress(*BROKEN):
            return self.api.http("GET", path_of(kind, None)).body.get("items")
        return None

    def _ledger_faults(self):
        """The extender may still be reporting its last writes, so compare only a still picture."""
        kinds = ("Pod", "ResourceClaim", "ResourceSlice")

        def compare():
            served = {kind: self._served(kind) for kind in kinds}
            if None in served.values():
                return None
            found = list(self.rig.ledger_faults(served))
            return served == {kind: self._served(kind) for kind in kinds} and (found,)

        return until(compare, "the cell to be quiet", SETTLE_SECONDS)[0]


def _cpus(count):
    ask = {"deviceClassName": "cpu.moorage.dev", "capacity": {"requests": {"cpu": str(count)}}}
    return {"devices": {"requests": [{"name": "cpus", "exactly": ask}]}}


def _lasting(findings):
    """Wait for `findings()` to be empty. Return those that time does not heal."""
    try:
        until(lambda: not findings(), "the cluster to settle", SETTLE_SECONDS)
    except TimeoutError:
        return findings()
    return []
