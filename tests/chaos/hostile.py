"""A tenant that sends the inputs of tests/bench/heavy.py, at a size that takes a few seconds."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

from tests.bench import heavy
from tests.infra.cluster import path_of
from tests.infra.processes import until
from tests.support import objects

NAMESPACE = "hostile"
USER = {"name": "hostile", "role": "tenant", "namespaces": [NAMESPACE]}
NODES, GPUS = 40, 4
MAX_SECONDS = 20  # of sending; what is left by then is not sent
INPUTS = {
    "a gang that names its hosts": partial(heavy.members_that_name_hosts, NODES),
    "pods that name their hosts": partial(heavy.pods_that_name_hosts, NODES),
    "claims that name UUIDs": partial(heavy.claims_and_pods_that_name_uuids, NODES),
    "an elastic gang": partial(heavy.members_of_an_elastic_gang, 2 * NODES),
    "unlike pods": partial(heavy.unlike_pods, 2 * NODES, "whole-node", priorityClassName="ten"),
    "long lists": heavy.pods_with_long_lists,
}


class Tenant:
    """`cell.as_admin` and `cell.as_tenant` make its calls, and return a status or None."""

    def __init__(self, cell, random):
        self._cell, self._random = cell, random
        self._inputs = []
        self._has_fleet = False

    @contextmanager
    def heavy_input(self):
        """Send an input and yield its name, and then take it away. The cell may refuse it."""
        if not self._has_fleet:
            self._add_fleet()
        self._inputs = self._inputs or self._random.sample(list(INPUTS), len(INPUTS))
        name = self._inputs.pop()
        deadline = time.monotonic() + MAX_SECONDS

        def send(manifest):
            if time.monotonic() > deadline:
                return None
            manifest["metadata"]["namespace"] = NAMESPACE
            manifest["spec"] |= self._cell.POD_FIELDS if manifest["kind"] == "Pod" else {}
            return self._cell.as_tenant("POST", path_of(manifest["kind"], NAMESPACE), manifest)

        with ThreadPoolExecutor(8) as threads:
            statuses = set(threads.map(send, INPUTS[name]()))
        assert not statuses & {401, 403, 404}, f"the tenant is not let in: {statuses}"
        yield name
        for kind in ("Pod", "ResourceClaim"):
            delete = partial(
                self._cell.as_admin, "DELETE", path_of(kind, NAMESPACE), {"gracePeriodSeconds": 0}
            )
            until(lambda delete=delete: delete() == 200, f"the tenant's {kind}s to go", 180)

    def _add_fleet(self):
        priority = objects.manifest("PriorityClass", "ten") | {"value": 10}
        for manifest in (
            priority | {"apiVersion": "scheduling.k8s.io/v1"},
            objects.manifest("Namespace", NAMESPACE),
            objects.device_class(),
            objects.template(namespace=NAMESPACE),
            objects.template("whole-node", GPUS, NAMESPACE),
        ):
            self._create(manifest)
        with ThreadPoolExecutor(8) as threads:
            list(threads.map(self._create, heavy.machines(NODES, GPUS)))
        self._has_fleet = True

    def _create(self, manifest):
        if manifest["kind"] == "Node":
            manifest["status"]["capacity"]["pods"] = "110"  # or kube-scheduler finds no room
        create = partial(
            self._cell.as_admin, "POST", path_of(manifest["kind"], NAMESPACE), manifest
        )
        until(lambda: create() in (201, 409), f"{manifest['metadata']['name']} to be created")
