"""Causes are values: every code has its sentence, and one renderer hides other teams."""

import ast
import json
from string import Formatter

import pytest

from moorage_schemas.causes import cause, conditions, released, render, summary
from moorage_schemas.causes.sentences import SENTENCES, SUMMARIES
from moorage_schemas.causes.value import from_json
from moorage_schemas.meta import Key
from tests.support import objects
from tests.support.core import Core
from tests.support.data import ROOT

OURS, THEIRS = Key("Pod", "ours", "a"), Key("Gang", "theirs", "podgroup/b")
# Terms that a sentence may lack, since they are only sometimes there.
OPTIONAL = {"details", "hint", "note", "notes", "unknown", "together"}


def source():
    files = (p for top in ("libs", "services", "schemas") for p in (ROOT / top).rglob("*.py"))
    return [ast.parse(p.read_text()) for p in files if p.name != "sentences.py"]


def constants(node):
    return {n.value for n in ast.walk(node) if isinstance(n, ast.Constant)}


def test_every_call_gives_a_known_code_the_terms_of_its_sentence():
    nodes = (node for tree in source() for node in ast.walk(tree))
    calls = [n for n in nodes if isinstance(n, ast.Call) and getattr(n.func, "id", "") == "cause"]
    assert len(calls) > 150
    for call in calls:
        first = call.args[0]
        branches = (first.body, first.orelse) if isinstance(first, ast.IfExp) else (first,)
        for code in (branch.value for branch in branches if isinstance(branch, ast.Constant)):
            wording = SENTENCES[code] + SUMMARIES.get(code, "")
            named = {name for _, name, _, _ in Formatter().parse(wording) if name}
            assert named - OPTIONAL - {"reasons"} <= {k.arg for k in call.keywords}, code


def test_no_sentence_is_unused():
    assert SENTENCES.keys() - set().union(*map(constants, source())) == set()


def held():
    holders = tuple(cause("holder", holder=key, devices=("gpu-0",)) for key in (OURS, THEIRS))
    return cause("no-node-fits", details=(cause("held-by", holders=holders),))


def test_the_renderer_hides_what_a_reader_may_not_see():
    assert render(held()) == "No node fits.\nHeld by pod ours/a (gpu-0) and gang theirs/b (gpu-0)."
    assert render(held(), ["ours"]).endswith("pod ours/a (gpu-0) and another team (gpu-0).")


def test_hiding_does_not_depend_on_wording(monkeypatch):
    monkeypatch.setattr("moorage_schemas.causes.rendering.display_name", lambda k: f"<{k.name}>")
    body = json.dumps({"status": {"conditions": [conditions.fields(held())]}})
    shown = conditions.shown(body, ["ours"])
    assert "<a>" in shown
    assert "podgroup/b" not in shown
    assert conditions.FIELD not in conditions.shown(body, None)


def test_a_cause_survives_json_in_any_order_of_keys():
    why = cause("preempted", node="n", preemptor=THEIRS, priority=0, details=(held(),))
    back = from_json(json.loads(json.dumps(why.to_json(), sort_keys=True)))
    assert (back.gist, render(back), back.get("preemptor")) == (why.gist, render(why), THEIRS)


@pytest.mark.parametrize(
    "junk", [5, [], {"code": "of-a-later-release"}, {"code": "held-by", "holders": []}, {"x": 1.5}]
)
def test_a_cause_that_cannot_be_rendered_leaves_the_message_and_still_hides(junk):
    holder = {"message": "Held by pod theirs/b.", conditions.FIELD: junk}
    assert conditions.told(holder, ["ours"]) == "Held by another team."


def test_what_the_first_release_wrote_is_still_understood():
    text = "Evicted from n, with the rest of gang a/x, to make room for pod b/y: its priority is 9."
    assert released.preemptor(text) == Key("Pod", "b", "y")
    why = released.why_waiting("draining n", "n is held for it.")
    assert (why.code, why.get("node"), render(why)) == (
        "reserved-earlier",
        "n",
        "n is held for it.",
    )
    assert summary(released.why_waiting("not enough cpu", "No node fits.")) == "not enough cpu"


def test_a_pod_is_not_told_anew_because_the_wording_has_changed(monkeypatch):
    core = Core(objects.device_class(), objects.template(), objects.gpus("a", 1))
    for name in ("holder", "next"):
        core.create(objects.pod(name, "one-gpu"))
    told = core.why("next")
    monkeypatch.setitem(SENTENCES, "too-few-free", "all {device_class} devices are taken")
    core.update(core.get("Pod", "next") | {"metadata": {"name": "next", "labels": {"a": "b"}}})
    assert core.why("next") == told


def test_another_teams_disruption_budget_is_not_named():
    why = cause("eviction-refused", victim=Key("Pod", "theirs", "web"), error="budget x says no")
    assert render(why, ["ours"]) == "a pod of another team cannot be evicted."
    assert render(why, ["theirs"]) == "pod theirs/web cannot be evicted: budget x says no."
