"""A fleet as it stands: its objects are loaded, and nothing is decided about them."""

from collections.abc import Iterable

import msgspec

from moorage_ledger.decide import decide
from moorage_ledger.lifecycle import queue_hints
from moorage_ledger.state.state import State, evolve
from moorage_objects.refusals import BadManifests
from moorage_schemas.commands import Action, Command, Configure, Load, Reply, Settings
from moorage_schemas.events import Record
from moorage_schemas.meta import Json, Key
from moorage_schemas.queues import QUEUE_HINT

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
        if key.kind == "Pod" and "deletionTimestamp" not in document["metadata"]:
            document["metadata"].pop("finalizers", None)  # nobody here would lift them
        notes = document["metadata"].get("annotations", {})
        if queue := queue_hints.inherited(state, key.namespace, notes):  # it will have no turn
            document["metadata"]["annotations"] = notes | {QUEUE_HINT: queue}
        submit(loading(key, document), place)
    state.recent.clear()
    return state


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
