"""Clients that write, read back through another replica, and watch. They only take notes."""

import http.client
import json
import random
import threading
from contextlib import suppress

from tests.support import objects

PODS = "/api/v1/namespaces/default/pods"
MAPS = "/api/v1/namespaces/default/configmaps"
CLAIMS = "/apis/resource.k8s.io/v1/resourceclaims"  # of all tenants, since they share the devices
BROKEN = (OSError, http.client.HTTPException, ValueError)
MAX_REQUESTS = 200_000  # for each client
NODE = "scarce"  # tainted, so that no other tenant's pod evicts the clients' pods
ON_NODE = {"nodeSelector": {NODE: ""}, "tolerations": [{"key": NODE, "operator": "Exists"}]}


class Clients:
    def __init__(self, replicas, seed):
        self.replicas, self.seed = replicas, seed
        self.stop_writing, self.stop_watching = threading.Event(), threading.Event()
        self.writes = []  # method, collection, name, status or None, version
        self.reads = []  # name, the version last acknowledged, the status and version read
        self.watched = {PODS: [], MAPS: [], CLAIMS: []}

    def write(self, number):
        choose, counter, pods, known = (
            random.Random(f"{self.seed}-{number}"),
            f"counter-{number}",
            [],
            0,
        )
        for step in range(MAX_REQUESTS):
            if self.stop_writing.wait(0.05):
                return
            replica, other = choose.sample(self.replicas, 2)
            if not known or choose.random() < 0.4:
                body = objects.manifest("ConfigMap", counter) | {"data": {"step": str(step)}}
                status, version = self.send(replica, "PUT", MAPS, counter, body)
                if status == 404:
                    status, version = self.send(replica, "POST", MAPS, counter, body)
                if known := version or known:
                    self.reads.append(
                        (counter, known, *self._call(other, "GET", f"{MAPS}/{counter}"))
                    )
            elif len(pods) > choose.randrange(4, 12):
                self.send(replica, "DELETE", PODS, pods.pop(choose.randrange(len(pods))))
            else:
                pods.append(f"pod-{number}-{step}")
                pod = objects.pod(pods[-1], "one-gpu", **ON_NODE)
                self.send(replica, "POST", PODS, pods[-1], pod)

    def acknowledged(self):
        return sum(bool(status) and status < 300 for *_, status, _ in self.writes)

    def watch(self, path):
        events, turn = self.watched[path], 0
        while not self.stop_watching.wait(0.1):
            version = events[-1]["object"]["metadata"]["resourceVersion"] if events else 1
            replica = self.replicas[(turn := turn + 1) % len(self.replicas)]
            url = f"{path}?watch=1&timeoutSeconds=2&resourceVersion={version}"
            with suppress(*BROKEN), replica.open("GET", url) as stream:
                for line in stream if stream.status == 200 else ():
                    if (event := json.loads(line))["type"] != "ERROR":
                        events.append(event)

    def send(self, replica, method, collection, name, body=None):
        status, version = self._call(
            replica, method, collection if method == "POST" else f"{collection}/{name}", body
        )
        self.writes.append((method, collection, name, status, version))
        return status, version

    def _call(self, replica, *request):
        try:
            answer = replica.http(*request)
        except BROKEN:
            return None, 0
        return answer.status, int(answer.body["metadata"].get("resourceVersion", 0))
