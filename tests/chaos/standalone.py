"""A standalone cell under load: two allocators, and two replicas of claim-api."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

from tests.chaos import checker, hostile
from tests.chaos.clients import BROKEN, CLAIMS, MAPS, NODE, PODS, Clients
from tests.chaos.rig import CELL
from tests.infra.cell import Cell, token_of
from tests.infra.cluster import path_of
from tests.infra.processes import until
from tests.infra.sql import query
from tests.support import objects

KINDS = {PODS: "Pod", MAPS: "ConfigMap", CLAIMS: "ResourceClaim"}
WRITERS = 3


class Standalone:
    """Its work is the clients' acknowledged writes."""

    FAVOURITE_VICTIMS = ("allocator", "claim-api")
    LINKS = (("allocator", "kafka"), ("claim-api", "kafka"), ("claim-api", "postgres"))
    POD_FIELDS = {}

    def __init__(self, rig, seed):
        self.rig = rig
        self._versions = {path: set() for path in KINDS}
        rig.start_allocators("standalone")
        replicas = [rig.start_claim_api(f"claim-api-{n}", [hostile.USER]) for n in (1, 2)]
        self.api = replicas[0]
        until(lambda: self.as_admin("GET", "/api/v1/namespaces/default") == 200, "a leader", 180)
        node = objects.node(NODE, {NODE: ""}, {"taints": [{"key": NODE, "effect": "NoSchedule"}]})
        for manifest in (objects.device_class(), node, objects.gpus(NODE, 16), objects.template()):
            create = partial(self.as_admin, "POST", path_of(manifest["kind"], "default"), manifest)
            until(lambda create=create: create() in (201, 409), "the fleet")

        self.clients = Clients(replicas, seed)
        threads = rig.stack.enter_context(ThreadPoolExecutor(WRITERS + len(KINDS)))
        rig.stack.callback(self.clients.stop_watching.set)
        rig.stack.callback(self.clients.stop_writing.set)
        self._watchers = [threads.submit(self.clients.watch, path) for path in KINDS]
        self._writers = [threads.submit(self.clients.write, number) for number in range(WRITERS)]

    def as_admin(self, *request, **headers):
        try:
            return self.api.http(*request, **headers).status
        except BROKEN:
            return None

    def as_tenant(self, *request):
        return self.as_admin(*request, Authorization=f"Bearer {token_of(hostile.USER['name'])}")

    def new_work(self):
        """Return a function that says whether writes sent after this call have succeeded."""
        enough = self.clients.acknowledged() + WRITERS + 2  # each may have one under way
        return lambda: self.clients.acknowledged() >= enough

    def read_past(self, seq):
        """Take from the cell all that the checker needs of its history up to there."""
        until(lambda: all(self._seen(path) >= seq for path in KINDS), "the watches", 180)
        self._stored_versions()

    def plant(self):
        """Lose an acknowledged write, as would a load balancer that sends it to another cell."""
        (folder := self.rig.folder / "another-cell").mkdir()
        with Cell(folder) as stray:
            stray.up()
            manifest = objects.manifest("ConfigMap", "planted")
            self.clients.send(stray, "POST", MAPS, "planted", manifest)

    def finish(self):
        """End the load, and yield what is wrong."""
        clients = self.clients
        clients.stop_writing.set()
        for writer in self._writers:
            writer.result()
        until(self._is_quiet, "the cell to be quiet", 180)
        versions = self._stored_versions()
        until(lambda: all(self._seen(path) >= versions[path][-1] for path in KINDS), "the watches")
        final = {path: self.api.items(path) for path in KINDS}
        clients.stop_watching.set()
        for watcher in self._watchers:
            watcher.result()
        yield from checker.faults(clients.writes, clients.reads, clients.watched, final, versions)
        yield from checker.untried(clients.reads, clients.watched[CLAIMS])
        yield from self.rig.ledger_faults({kind: final[path] for path, kind in KINDS.items()})

    def summary(self):
        writes, reads = len(self.clients.writes), len(self.clients.reads)
        events = sum(map(len, self.clients.watched.values()))
        return f"{writes:,} writes, {reads:,} reads, {events:,} events watched"

    def _is_quiet(self):
        """Say whether nothing else happens between two writes."""
        probe = objects.manifest("Namespace", "", generateName="probe-")
        try:
            answers = [self.api.http("POST", "/api/v1/namespaces", probe) for _ in range(2)]
        except BROKEN:
            return False
        first, second = (int(each.body["metadata"].get("resourceVersion", 0)) for each in answers)
        return second == first + 1

    def _seen(self, path):
        events = self.clients.watched[path]
        return checker.version(events[-1]["object"]) if events else 0

    def _stored_versions(self):
        """Return each collection's versions in the read models, with those seen there before."""
        sql = """SELECT seq FROM object_versions
            WHERE kind = $1 AND (namespace = 'default' OR kind = 'ResourceClaim')"""
        for path, kind in KINDS.items():
            self._versions[path] |= {
                seq for (seq,) in query(self.rig.postgres, sql, kind, cell=CELL)
            }
        return {path: sorted(versions) for path, versions in self._versions.items()}
