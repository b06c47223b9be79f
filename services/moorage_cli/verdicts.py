"""Shows the answer to a question about a fleet."""

from collections.abc import Iterable
from textwrap import indent

from moorage_cli import output
from moorage_cli.placements import show_placements, waiting_by_explanation
from moorage_ledger.planning.question import Answer, Question
from moorage_ledger.planning.report import Move
from moorage_ledger.state.state import State
from moorage_schemas.core import Pod
from moorage_schemas.meta import Json, Key
from moorage_schemas.resource import ResourceClaim
from moorage_schemas.text import plural
from moorage_solver.pods.standing import claim_keys


def show(state: State, question: Question, answer: Answer, form: str) -> None:
    """Print the pods that were asked about and what it takes to place them, in some form."""
    entries = [state.objects[key] for key in answer.asked if key in state.objects]
    pods = [each.view for each in entries if isinstance(each.view, Pod)]
    keys = dict.fromkeys(key for pod in pods for key in claim_keys(pod) if key in state.objects)
    claims = [state.objects[key] for key in keys]
    if not answer.asked:
        output.note("Note: nothing is asked, since no pod of the question needs a node")
    if question.counts_copies and answer.how_many is None:
        output.note("Note: there is nothing to copy, since no pod of -f needs a node")
    if form == "verdict":
        output.structured(_verdict(answer, pods), "json")
    elif form != "table":
        listed = output.object_list(each.body for each in entries + claims)
        output.structured(listed | {name: own for name, own in _cost(answer).items() if own}, form)
        for line in _summary(question, answer):
            output.note(line)
    else:
        if pods:
            show_placements(pods, (e.view for e in claims if isinstance(e.view, ResourceClaim)))
            output.say()
        _show_obstacle(answer)
        _show_cost(answer)
        for line in _summary(question, answer):
            output.say(line)
    own = {key for key, *_ in question.manifests}
    note_volumes(state, answer.moves, (key for key in answer.asked if key not in own))


def _verdict(answer: Answer, pods: list[Pod]) -> Json:
    waiting = waiting_by_explanation(pods)
    return {
        "asked": len(answer.asked),
        "placed": len(answer.placed),
        **_cost(answer),
        "nodesAdded": answer.nodes_added,
        "howMany": answer.how_many,
        "waiting": [{"pods": names, "explanation": why} for why, names in waiting.items()],
    }


def _cost(answer: Answer) -> Json:
    return {
        "evicted": [key.path for key in answer.evicted],
        "moves": [{"pod": each.pod, "from": each.source, "to": each.to} for each in answer.moves],
    }


def _show_obstacle(answer: Answer) -> None:
    if answer.obstacle:
        who = "With a new node for each pod, one" if answer.is_hopeless else "One more copy"
        output.say(f"{who} would wait:\n{indent(answer.obstacle, '  ')}\n")


def _show_cost(answer: Answer) -> None:
    if answer.evicted:
        output.table(("EVICTED", "WHY"), ((key.path, why) for key, why in answer.evicted.items()))
        output.say()
    if answer.moves:
        rows = ((each.pod, each.source, each.to, each.devices) for each in answer.moves)
        output.table(("MOVED", "FROM", "TO", "DEVICES"), rows)
        output.say()


def _summary(question: Question, answer: Answer) -> list[str]:
    terms = []
    if question.drained:
        terms.append(f"without {plural(len(question.drained), 'node')}")
    if answer.nodes_added:
        terms.append(f"with {plural(answer.nodes_added, 'more node')} like {question.like}")
    lines = [", ".join([f"{len(answer.placed)} of {len(answer.asked)} fit", *terms]) + "."]
    if answer.is_hopeless:
        lines.append(f"No number of nodes like {question.like} would place them all.")
    elif question.added == "auto":
        lines.append("No fewer nodes would do." if answer.nodes_added else "No node need be added.")
    if answer.how_many is not None:
        copies = "copy fits" if answer.how_many == 1 else "copies fit"
        # Each copy's moves are chosen with no thought for the next.
        is_a_floor = answer.has_more or (question.allows_moves and answer.how_many > 0)
        lines.append(f"{'At least ' if is_a_floor else ''}{answer.how_many} {copies} in all.")
    if answer.evicted:
        lines.append(f"That evicts {plural(len(answer.evicted), 'pod')}.")
    if answer.moves:
        pods, devices = plural(len(answer.moves), "pod"), sum(each.devices for each in answer.moves)
        lines.append(
            f"That restarts {pods} with {plural(devices, 'device')}. Nothing has been moved."
        )
    elif question.allows_moves and not answer.is_yes:
        lines.append("No moves were found that would help.")
    return lines


def note_volumes(state: State, moves: Iterable[Move], displaced: Iterable[Key] = ()) -> None:
    """Say so if a pod that gets another node has a volume, which may not be able to follow."""
    moved = [Key("Pod", *each.pod.split("/")) for each in moves]
    entries = map(state.objects.get, [*moved, *displaced])
    pods = (each.view for each in entries if each and isinstance(each.view, Pod))
    if any(volume.persistent_volume_claim for pod in pods for volume in pod.spec.volumes):
        output.note(
            "Note: pods with persistent volumes change their nodes, and their zones are not checked"
        )
