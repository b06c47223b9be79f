"""Manifests for queues, and a cell whose teams are namespaces."""

from collections import Counter

import msgspec

from moorage_schemas.commands import Explain
from tests.support import objects
from tests.support.core import Core

GPUS = "gpu.deviceclass.resource.k8s.io/devices"


def queue(name, guaranteed=None, limit=None, namespaces=None, **spec):
    """A number stands for so many GPUs. The namespace of the same name may use it."""
    for field, given in ("guaranteed", guaranteed), ("limit", limit):
        if given is not None:
            spec[field] = given if isinstance(given, dict) else {GPUS: str(given)}
    spec["namespaces"] = [name] if namespaces is None else namespaces
    return objects.manifest("Queue", name, spec=spec) | {"apiVersion": "moorage.dev/v1alpha1"}


def definition(kind):
    """A CustomResourceDefinition in the group of Queue."""
    plural, version = f"{kind.lower()}s", {"name": "v1alpha1", "served": True, "storage": True}
    names = {"kind": kind, "plural": plural}
    spec = {"group": "moorage.dev", "scope": "Cluster", "names": names, "versions": [version]}
    manifest = objects.manifest("CustomResourceDefinition", f"{plural}.moorage.dev", spec=spec)
    return manifest | {"apiVersion": "apiextensions.k8s.io/v1"}


class Teams(Core):
    """Nodes of GPUs, and a namespace with claim templates for each team that is named."""

    def __init__(self, nodes, *manifests, gpus=8, **settings):
        """`nodes` is their number, or a letter for each that names its rack."""
        super().__init__(objects.device_class(), **settings)
        self._known, self._pods = set(), 0
        for at, rack in enumerate("r" * nodes if isinstance(nodes, int) else nodes):
            self.create(objects.node(f"n{at}", {"rack": rack}, cpu="64"))
            self.create(objects.gpus(f"n{at}", gpus))
        for each in manifests:
            self.create(each)

    def template(self, team, gpus):
        if team not in self._known and team != "default":
            self.create(objects.manifest("Namespace", team))
        if gpus and (team, gpus) not in self._known:
            self.create(objects.template(f"gpus-{gpus}", gpus, team))
        self._known |= {team, (team, gpus)}
        return f"gpus-{gpus}" if gpus else None

    def ask(self, team, pods=1, gpus=1, labels=None, **spec):
        """Submit pods one by one, and return their names."""
        names = []
        for _ in range(pods):
            self._pods += 1
            names.append(f"{team}-{self._pods}")
            pod = objects.pod(names[-1], self.template(team, gpus), namespace=team, **spec)
            pod["metadata"]["labels"] = labels or {}
            self.create(pod)
        return names

    def ask_gang(self, team, name, pods, gpus=8, **more):
        names = [f"{team}-{name}-{at}" for at in range(pods)]
        for each in names:
            template = self.template(team, gpus)
            self.create(objects.member(each, name, pods, template, namespace=team, **more))
        return names

    def key(self, kind, name, namespace="default"):
        """A pod's name begins with its team's."""
        return super().key(kind, name, name.partition("-")[0] if kind == "Pod" else namespace)

    def held(self):
        """Return the GPUs of each team that has any."""
        claims = (each for each in self.all("ResourceClaim") if "allocation" in each["status"])
        found = Counter()
        for claim in claims:
            results = claim["status"]["allocation"]["devices"]["results"]
            found[claim["metadata"]["namespace"]] += len(results)
        return dict(found)

    def evicted(self):
        events = (event for record in self.records for event in record.events)
        return [each.key.name for each in events if getattr(each, "reason", "") == "Preempted"]

    def wait(self, seconds):
        """Let the time pass from timer to timer, as it does for the allocator."""
        end = self.time + seconds * 1000
        super().wait(0)
        while (due := self.cell.agenda.next_timer) is not None and due <= end:
            self.time = max(self.time, due)
            super().wait(0)
        self.time = end

    def explain(self, name):
        answer = self.submit(Explain(self.key("Pod", name)), settle=False).object
        return msgspec.json.decode(answer)["explanation"]
