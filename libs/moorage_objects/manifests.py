"""Files of manifests to checked objects, in the order in which to load them."""

import shlex
import sys
import uuid
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from moorage_objects import validation
from moorage_objects.admission import Admitted, admit
from moorage_objects.conform import did_you_mean
from moorage_objects.dialects import partial_dumps
from moorage_objects.dialects.table import DECLARING_KINDS
from moorage_objects.documents import MAX_FILE_BYTES, Unreadable, documents
from moorage_objects.refusals import BadManifests, Refused
from moorage_objects.workloads import kinds as workloads
from moorage_objects.workloads.pod_sets import Workload, completed, within_limit
from moorage_objects.workloads.together import Templates, Workloads, key_of
from moorage_schemas.core import Node, Pod
from moorage_schemas.custom import CustomResourceDefinition
from moorage_schemas.kinds import KINDS, Kind, defined_by
from moorage_schemas.meta import Json, Key, Object
from moorage_schemas.queues import Queue
from moorage_schemas.quota import DEVICES, ResourceQuota
from moorage_schemas.resource import ResourceSlice
from moorage_schemas.scheduling import GANG, MAX_GANG, SYSTEM_PRIORITIES, PodGroup
from moorage_schemas.text import listed

_SUFFIXES = (".yaml", ".yml", ".json")
_KUSTOMIZATIONS = ("kustomization.yaml", "kustomization.yml")
_BUILT_IN = {(k.name_in(version), version): k for k in KINDS.values() for version in k.versions}
_LISTS = {"list", *(f"{name.lower()}list" for name in KINDS)}  # in whatever case
_DECLARING = {name: each.kind for name, each in DECLARING_KINDS.items() if each.is_served}
_CONSUMERS = {"pods": "Pod", "podgroups": "PodGroup"}
_MAX_ERRORS = 20
_MAX_LIST_NESTING = 8


class Manifest(NamedTuple):
    """One checked object from a file. `place` says where it stood, for messages."""

    key: Key
    document: Json
    place: str


class Manifests(NamedTuple):
    """All objects from some files, with notes for the user."""

    objects: list[Manifest]  # the pods that are yet to be placed come last, in file order
    notes: list[str]
    unread: list[str]  # where there are workloads of a kind whose pods Moorage cannot tell
    asked: frozenset[Key]  # the objects that are not merely the fleet's
    waiting: int  # how many of the last objects are pods that are yet to be placed
    running: list[Manifest]  # the placed pods of workloads that are asked about, as if made anew


class Fleet(NamedTuple):
    """A fleet as it stands, whose workloads have the pods that they have."""

    paths: Sequence[str] = ()
    listed: Iterable[tuple[Json, str]] = ()  # objects from an API server, each with its name


def read_manifests(
    paths: Sequence[str], namespace: str = "default", fleet: Fleet | None = None
) -> Manifests:
    """Read files, folders or `-` for standard input, on top of a fleet. Raises `BadManifests`."""
    reader = _Reader(namespace)
    if fleet:
        reader.read_fleet(fleet)
    reader.read_paths(paths)
    return reader.finish()


class _Reader:
    def __init__(self, namespace: str) -> None:
        self._namespace = namespace
        self._has_documents = False
        self._errors: list[str] = []
        self._notes: list[str] = []
        self._skipped: list[str] = []  # said with errors too, which a patch beside one may cause
        self._unknown: list[tuple[Json, str]] = []
        self._custom: dict[str, Kind] = {}
        self._read: dict[Key, tuple[Admitted, str]] = {}
        self._workloads: dict[Key, tuple[Workload, Templates]] = {}
        self._foreign: list[tuple[Json, str]] = []  # workloads, which a CRD may make objects too
        self._unread: list[tuple[Json, str]] = []
        self._standing: dict[Key, Admitted] = {}  # the fleet's objects, as it had them
        self._asked: set[Key] = set()

    def read_fleet(self, fleet: Fleet) -> None:
        self.read_paths(fleet.paths)
        for document, place in fleet.listed:
            self._read_object(document, place)
        self._standing = {key: admitted for key, (admitted, _) in self._read.items()}
        # What a fleet's own pods ask for in vain is not the asker's concern.
        self._notes = [each for each in self._notes if "is not supported" not in each]
        self._unread = []

    def read_paths(self, paths: Sequence[str]) -> None:
        """Read the fleet's files or the question's. Either must have a document of its own."""
        self._has_documents, notes, skipped = False, len(self._notes), len(self._skipped)
        for path in paths:
            self._read_path(path)
        if not self._has_documents:  # as a failed export leaves it
            self._errors += self._notes[notes:] + self._skipped[skipped:]
            del self._skipped[skipped:]

    def _read_path(self, path: str) -> None:
        try:
            if path == "-":
                self._read_file("standard input", sys.stdin.buffer.read(MAX_FILE_BYTES + 1))
                return
            files = list(_files_under(Path(path))) if Path(path).is_dir() else [Path(path)]
            if not files:
                self._errors.append(f"{path}: the folder has no {', '.join(_SUFFIXES)} files")
            for file in files:
                if file.name.lower() in _KUSTOMIZATIONS:
                    piped = f"kubectl kustomize {shlex.quote(str(file.parent))} | moorage plan -f -"
                    self._skipped.append(f"{file} is skipped; to apply it, use `{piped}`")
                    continue
                with file.open("rb") as stream:
                    self._read_file(str(file), stream.read(MAX_FILE_BYTES + 1))
        except OSError as error:
            self._errors.append(f"{error.filename or path}: {error.strerror}")

    def finish(self) -> Manifests:
        views = (admitted.view for admitted, _ in self._read.values())
        self._custom = {
            v.defines: defined_by(v) for v in views if isinstance(v, CustomResourceDefinition)
        }
        if self._custom:  # which may have come after their objects
            unknown, self._unknown = self._unknown, []
            for document, place in unknown + self._foreign:
                self._read_object(document, place, is_again=True)
        skipped = Counter(f"{each['kind']} ({each['apiVersion']})" for each, _ in self._unknown)
        for admitted, place in self._read.values():
            if namespace := self._read.get(Key("Namespace", "", admitted.key.namespace)):
                for problem in validation.admin_access_problems(admitted.view, namespace[0].view):
                    self._errors.append(f"{place}: {problem}")
        if self._errors:
            lines = self._errors[:_MAX_ERRORS]
            if more := len(self._errors) - len(lines):
                lines.append(f"and {more} more")
            raise BadManifests("\n".join(map(_as_one_entry, lines + self._skipped)))
        self._notes += self._skipped
        self._notes += (
            f"skipped {count} {kind}: Moorage does not use this kind"
            for kind, count in skipped.items()
        )
        self._notes += self._absent_classes()
        ranks = {
            kind: rank for rank, kind in enumerate([*KINDS, *_DECLARING, *self._custom, "Pod"])
        }
        settled: list[Manifest] = []
        submitted: list[Manifest] = []
        self._notes += _implied_nodes(each.view for each, _ in self._read.values())
        standing = set(filter(self._is_standing, self._workloads))
        together = Workloads(self._workloads, [v.view for v, _ in self._read.values()], standing)
        self._notes += (f"{self._read[key][1]}: {note}" for key, note in together.notes())
        for manifest, waiting in self._expanded(together):
            (submitted if waiting else settled).append(manifest)
        settled.sort(key=lambda manifest: ranks[manifest.key.kind])
        _link(settled + submitted)
        everything = [(key, document) for key, document, _ in settled + submitted]
        self._notes += partial_dumps.size_by_count(everything, {each.key for each in submitted})
        self._notes += partial_dumps.lacking_switches(everything)
        unread = [
            _as_one_entry(place)
            for document, place in self._unread
            if not together.speak_for(document, self._namespace)
        ]
        return Manifests(
            settled + submitted,
            list(map(_as_one_entry, dict.fromkeys(self._notes))),
            unread,
            frozenset(self._asked),
            len(submitted),
            [
                Manifest(
                    Key("Pod", key.namespace, pod["metadata"]["name"]), pod, self._read[key][1]
                )
                for key in self._workloads
                for pod in together.running_of(key)
            ],
        )

    def _is_standing(self, key: Key) -> bool:
        return self._standing.get(key) is self._read[key][0]

    def _absent_classes(self) -> Iterator[str]:
        """Yield a note for each class that is named and not defined. The cell may have it."""
        noted = set(SYSTEM_PRIORITIES)
        templates = ((pod, self._read[k][1]) for k, w in self._workloads.items() for _, pod in w[1])
        asked = (each for key, each in self._read.items() if not self._is_standing(key))
        for admitted, place in chain(asked, templates):
            view = admitted.view
            if isinstance(view, Pod | PodGroup) and view.spec.priority is None:
                name = view.spec.priority_class_name
                if name and name not in noted and Key("PriorityClass", "", name) not in self._read:
                    noted.add(name)
                    yield f"{place}: no file has PriorityClass {name}; an unknown class counts as 0"
            elif isinstance(view, ResourceQuota):
                yield from self._absent_device_classes(view.spec.hard, place, "limits")
            elif isinstance(view, Queue):
                keys = view.spec.guaranteed | view.spec.limit
                yield from self._absent_device_classes(keys, place, "names")

    def _absent_device_classes(self, keys: Iterable[str], place: str, verb: str) -> Iterator[str]:
        for name in (key.removesuffix(DEVICES) for key in keys if DEVICES in key):
            if Key("DeviceClass", "", name) not in self._read:
                advice = "check its spelling, unless the class exists already"
                yield f"{place}: no file has DeviceClass {name}, which it {verb}: {advice}"

    def _read_file(self, name: str, data: bytes) -> None:
        try:
            number = 0
            for number, (line, value) in enumerate(documents(data), 1):
                self._read_value(value, f"{name}, document {number} (line {line})", {}, 0)
            if number:
                self._has_documents = True
            else:
                self._notes.append(f"{name} is empty")
        except Unreadable as error:
            self._errors.append(f"{name}: {error}")

    def _read_value(self, value: Any, place: str, implied: Json, depth: int) -> None:
        if isinstance(value, dict):
            value = implied | value
            kind = value.get("kind")
            is_list = isinstance(kind, str) and (kind.endswith("List") or kind.lower() in _LISTS)
            if is_list and "items" not in value and (hint := _meant("items", value)):
                self._errors.append(f"{place}: items: Required value{hint}")
                return
            if not (is_list and "items" in value):
                self._read_object(value, place)
                return
            # The API server's own lists do not repeat the kind on each item.
            implied = {"apiVersion": value.get("apiVersion"), "kind": kind[: -len("List")]}
            implied = implied if implied["kind"] else {}
            value = value["items"] or []
        if not isinstance(value, list) or depth > _MAX_LIST_NESTING:
            self._errors.append(f"{place}: expected a Kubernetes object, with apiVersion and kind")
            return
        for index, item in enumerate(value):
            self._read_value(item, f"{place}, items[{index}]", implied, depth + 1)

    def _read_object(self, document: Json, place: str, *, is_again: bool = False) -> None:
        for field in ("apiVersion", "kind"):
            if not (document.get(field) and isinstance(document[field], str)):
                self._errors.append(f"{place}: {field}: Required value{_meant(field, document)}")
                return
        group, _, version = document["apiVersion"].rpartition("/")
        name, metadata = document["kind"], document.get("metadata")
        given_place, label = place, metadata.get("name") if isinstance(metadata, dict) else None
        place = f"{place}, {name} {label}" if isinstance(label, str) else f"{place}, {name}"
        custom = self._custom.get(f"{name}.{group}")
        if custom and name in KINDS and document["apiVersion"] == KINDS[name].api_version():
            custom = None  # a cluster's dump has the definition of Queue
        kind = (
            custom
            or _DECLARING.get(f"{name}.{group}")
            or _BUILT_IN.get((name, version))
            or KINDS.get(name)
        )
        workload = workloads.WORKLOADS.get((group, name))
        is_other = not (workload or is_again or (kind and kind.group == group))
        if is_other and workloads.runs_pods(document):
            self._unread.append((document, place))
        try:
            if workload and not is_again:
                self._read_workload(workloads.read(document, workload, self._namespace), place)
                self._foreign.append((document, given_place))
            elif workload and not (kind and kind.group == group):
                return
            elif kind and kind.group == group and version in kind.versions:
                has_uid = isinstance(metadata, dict) and bool(metadata.get("uid"))
                self._keep(self._admit(document, kind, version, place, has_uid), place)
            elif kind and (kind.group == group or not group):
                served = ", ".join(map(kind.api_version, kind.versions))
                self._errors.append(f"{place}: apiVersion: must be one of {served}")
            elif not kind and _is_misspelt(group, name):
                self._errors.append(f"{place}: kind: unknown{did_you_mean(name, KINDS)}")
            else:
                self._unknown.append((document, given_place))
        except Refused as error:
            self._refuse(error, place)

    def _read_workload(self, workload: Workload, place: str) -> None:
        meta, templates = workload.metadata, []
        for setting in workload.not_honoured():
            self._notes.append(f"{place}: {setting} is not supported: nodes are chosen without it")
        asked = completed(workload)
        if any(each.gang and each.terms.pods > MAX_GANG for each in asked):
            self._notes.append(f"{place}: only {MAX_GANG:,} of a gang's pods are placed at once")
        for pod_set in within_limit(asked):
            at = f"{place}, {pod_set.field}"
            try:
                pod = self._admit(
                    pod_set.pod(meta.namespace),
                    KINDS["Pod"],
                    "v1",
                    at,
                    bool(meta.uid),
                )
            except Refused as error:
                self._refuse(error, at)
                return
            if GANG in meta.labels and GANG not in pod.view.metadata.labels:
                self._notes.append(f"{at}: its pods are no gang: the label {GANG} belongs here")
            templates.append((pod_set, pod))
        key = key_of(workload.api_version, workload.kind, meta.namespace, meta.name)
        self._workloads[key] = workload, templates
        self._keep(Admitted(key, msgspec.to_builtins(workload), workload, []), place)

    def _refuse(self, error: Refused, place: str) -> None:
        causes = error.refusal.causes or (error.refusal.message,)
        self._errors += (f"{place}: {cause}" for cause in causes)

    def _admit(
        self, document: Json, kind: Kind, version: str, place: str, has_uid: bool
    ) -> Admitted:
        admitted = admit(
            document, kind, version, self._namespace, from_file=True, from_server=has_uid
        )
        self._notes += (f"{place}: {warning}" for warning in admitted.warnings)
        return admitted

    def _keep(self, admitted: Admitted, place: str) -> None:
        key = admitted.key
        if not key.name:
            key = key._replace(
                name=f"{admitted.view.metadata.generate_name[:58]}{len(self._read):05x}"
            )
            admitted.document["metadata"]["name"] = key.name
        if key.kind == "Node" and key in self._read and not admitted.view.metadata.uid:
            admitted = _laid_over(self._read[key][0], admitted)
        elif key in self._read and self._read[key][0].document != admitted.document:
            self._notes.append(f"{place}: replaces the one in {self._read[key][1]}")
        self._read[key] = admitted, place

    def _expanded(self, together: Workloads) -> Iterator[tuple[Manifest, bool]]:
        """Yield each object, with whether it is a pod that is yet to be placed."""
        for key, ((_, document, view, _), place) in self._read.items():
            if key in self._workloads:
                for pod, field in together.pods_of(key):
                    own = Key("Pod", key.namespace, pod["metadata"]["name"])
                    self._asked.add(own)
                    yield Manifest(own, pod, f"{place}, {field}"), True
                self._asked.update(together.waiting_of(key))
            elif together.stays(key, document):
                if not self._is_standing(key):
                    self._asked.add(key)
                yield (
                    Manifest(key, together.as_member(key, document), place),
                    isinstance(view, Pod) and view.waiting,
                )


def _laid_over(earlier: Admitted, later: Admitted) -> Admitted:
    """Return a hand-written Node with what it leaves out taken from an earlier one of its name."""

    def merged(old: Any, new: Any) -> Any:
        if not (isinstance(old, dict) and isinstance(new, dict)):
            return new
        return old | {name: merged(old.get(name), value) for name, value in new.items()}

    has_resources = later.document.get("status", {}).keys() & {"capacity", "allocatable"}
    document = later.document if has_resources else merged(earlier.document, later.document)
    return later._replace(document=document, view=msgspec.convert(document, Node))


def _implied_nodes(views: Iterable[Object]) -> Iterator[str]:
    """Yield a note if some nodes have a Node object, and others only a ResourceSlice."""
    described, named = set[str](), set[str]()
    for view in views:
        if isinstance(view, Node):
            described.add(view.metadata.name)
        elif isinstance(view, ResourceSlice) and view.spec.node_name:
            named.add(view.spec.node_name)
    if described and (others := sorted(named - described)):
        yield f"ResourceSlices name nodes for which there is no Node: {listed(others, 3)}"


def _as_one_entry(text: str) -> str:
    """Indent a message's later lines, so that what it quotes cannot pass for another message."""
    return text.replace("\n", "\n  ")


def _meant(field: str, document: Json) -> str:
    """Return a clause that names the key which was probably meant to be this field, if any."""
    slips = (key for key in document if key != field and did_you_mean(key, [field]))
    return next((f'; write "{field}" for "{key[:100]}"' for key in slips), "")


def _is_misspelt(group: str, name: str) -> bool:
    """Tell whether an unknown kind is a slip, and not one that Moorage has no use for."""
    ours = {kind.name.lower() for kind in KINDS.values() if kind.group == group}
    word = name.lower()
    is_close = any(word[:i] + word[i + 1 :] in ours for i in range(min(len(word), 64) + 1))
    return is_close or word in ours or not (name.isascii() and name.isalnum())


def _files_under(folder: Path) -> Iterator[Path]:
    for entry in sorted(folder.iterdir()):
        if entry.name.startswith(".") or entry.name == "__MACOSX":
            continue
        if entry.is_dir() and not entry.is_symlink():
            yield from _files_under(entry)
        elif entry.suffix.lower() in _SUFFIXES:
            yield entry


def _link(manifests: list[Manifest]) -> None:
    """Mend the references of a dump from which uids were cut, where both ends are present."""
    by_key = {manifest.key: manifest.document["metadata"] for manifest in manifests}
    for key, document, _ in manifests:
        references = [(o.get("kind"), o) for o in document["metadata"].get("ownerReferences", ())]
        if key.kind == "ResourceClaim":
            consumers = document.get("status", {}).get("reservedFor", ())
            references += ((_CONSUMERS.get(each.get("resource")), each) for each in consumers)
        for kind, reference in references:
            namespace = key.namespace if kind in KINDS and KINDS[kind].namespaced else ""
            target_key = Key(kind, namespace, reference.get("name", ""))
            if (target := by_key.get(target_key)) is not None:
                made_up = str(uuid.uuid5(uuid.NAMESPACE_URL, str(target_key)))
                target["uid"] = target.get("uid") or reference.get("uid") or made_up
                reference["uid"] = reference.get("uid") or target["uid"]
