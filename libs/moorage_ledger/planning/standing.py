"""A fleet as it stands: its objects are loaded, and nothing is decided about them."""

from collections.abc import Iterable

import msgspec

from moorage_ledger.decide import decide
from moorage_ledger.lifecycle import queue_hints
from moorage_ledger.state.state import State, evolve
from moorage_objects.refusals import BadManifests
from moorage_schemas.commands import Action, Command, Configure, Load, Reply, Settings
from moorage_schemas.core import Pod
from moorage_schemas.events import Record
from moorage_schemas.meta import Json, Key
from moorage_schemas.queues import QUEUE_HINT
from moorage_solver.pods.standing import claim_keys

Manifest = tuple[Key, Json, str]  # with its place in the files


def load(manifests: Iterable[Manifest], settings: Settings, time: int, *, has_nodes: bool) -> State:
    """Return the state that holds these objects. Raises `BadManifests`.

    If the fleet `has_nodes` as objects, a node that only a slice names takes no pods.
    """
    state = State()

    def submit(action: Action, place: str) -> None:
        decision = decide(state, command(state, action, time), time)
        if decision.fault:
            raise decision.fault
        if isinstance(outcome := checked(decision.outcome, place), Record):
            evolve(state, outcome)

    submit(Configure(settings), "settings")
    state.fleet.needs_node_objects = has_nodes
    for key, document, place in manifests:
        if key.kind == "Pod":
            _as_it_stands(state, document)
            notes = document["metadata"].get("annotations", {})
            if queue := queue_hints.inherited(state, key.namespace, notes):  # it has no turn here
                document["metadata"]["annotations"] = notes | {QUEUE_HINT: queue}
        submit(loading(key, document), place)
    state.recent.clear()
    return state


def without_their_claims(state: State) -> list[Key]:
    """Return the running pods that name a claim which is not there, as in a partial dump."""
    pods = state.fleet.placed_pods.pods.items()
    return [key for key, pod in pods if any(each not in state.objects for each in claim_keys(pod))]


def _as_it_stands(state: State, document: Json) -> None:
    """A pod with a node and all its devices is bound, though its status is cut or yet to come."""
    if "deletionTimestamp" not in document["metadata"]:
        document["metadata"].pop("finalizers", None)  # nobody here would lift them
    status = document.get("status", {})
    conditions = status.get("conditions", [])
    has_word = any(each.get("type") == "PodScheduled" for each in conditions)
    if has_word or status.get("phase", "Pending") != "Pending":
        return
    pod = msgspec.convert(document, Pod)
    allocated = sum(map(state.fleet.is_allocated, claim_keys(pod)))
    if pod.spec.node_name and allocated >= len(pod.spec.resource_claims):
        bound = {"type": "PodScheduled", "status": "True"}
        document["status"] = status | {"conditions": [*conditions, bound]}


def loading(key: Key, document: Json) -> Load:
    """Return the action that loads an object."""
    return Load(key, msgspec.Raw(msgspec.json.encode(document)))


def command(state: State, action: Action, time: int) -> Command:
    """Return the next command of a cell that lives only in memory."""
    return Command(f"plan-{state.seq}", "plan", time, action)


def checked(outcome: Record | Reply | None, place: str) -> Record | Reply | None:
    """Return the outcome of loading an object. Raises `BadManifests` if it was refused."""
    if isinstance(outcome, Reply) and outcome.refusal:
        raise BadManifests(f"{place}: {outcome.refusal.message}")
    return outcome
