"""Drives the pure core as the services would, and keeps its records."""

import msgspec

from moorage_ledger.cell import Cell
from moorage_ledger.state.state import State
from moorage_objects.admission import admit
from moorage_objects.dialects.table import DECLARING_KINDS
from moorage_objects.refusals import Refused
from moorage_schemas.commands import Command, Configure, Create, Delete, Load, Settings, Update
from moorage_schemas.events import Record
from moorage_schemas.kinds import KINDS
from moorage_schemas.meta import Key

START = 1_800_000_000_000


class Core:
    def __init__(self, *manifests, **settings):
        self.cell = Cell(State())
        self.state = self.cell.state
        self.time = START
        self.records = []
        self._commands = 0
        self.submit(Configure(Settings(**settings)))
        for each in manifests:
            self.create(each)

    def submit(self, action, *, settle=True, **fields):
        """Gives the record or the reply, and raises a refusal."""
        self._commands += 1
        command = Command(f"command-{self._commands}", "admin", self.time, action, **fields)
        command = msgspec.json.decode(msgspec.json.encode(command), type=Command)  # as it travels
        outcome = self.cell.submit(command, self.time)
        if isinstance(outcome, Record):
            self.records.append(outcome)
        elif outcome and outcome.refusal:
            raise Refused(outcome.refusal)
        if settle:
            self.wait(0)
        return outcome

    def wait(self, seconds):
        self.time += seconds * 1000
        self.records += self.cell.settle(self.time)

    def create(self, manifest, **options):
        return self.submit(Create(*self._admitted(manifest)), **options)

    def load(self, manifest):
        return self.submit(Load(*self._admitted(manifest, from_file=True)))

    def update(self, manifest, status=False):
        return self.submit(Update(*self._admitted(manifest, from_file=True), status))

    def delete(self, kind, name, namespace="default", **options):
        return self.submit(Delete(self.key(kind, name, namespace), **options))

    def finish(self, name, phase="Succeeded"):
        self.update(self.get("Pod", name) | {"status": {"phase": phase}}, status=True)

    def key(self, kind, name, namespace="default"):
        return Key(kind, namespace if KINDS[kind].namespaced else "", name)

    def get(self, kind, name, namespace="default"):
        entry = self.state.objects.get(self.key(kind, name, namespace))
        return entry and entry.document()

    def all(self, kind):
        return [entry.document() for key, entry in self.state.objects.items() if key.kind == kind]

    def node_of(self, name):
        pod = self.state.objects[self.key("Pod", name)].view
        return pod.spec.node_name if pod.placed else None

    def why(self, name):
        conditions = self.get("Pod", name)["status"]["conditions"]
        return next(each["message"] for each in conditions if each["type"] == "PodScheduled")

    def _admitted(self, manifest, from_file=False):
        group, _, version = manifest["apiVersion"].rpartition("/")
        others = DECLARING_KINDS.get(f"{manifest['kind']}.{group}")
        kind = others.kind if others else KINDS[manifest["kind"]]
        admitted = admit(manifest, kind, version, "default", from_file=from_file)
        return admitted.key, msgspec.Raw(msgspec.json.encode(admitted.document))
