"""A pod that an earlier release told why it waits has a sentence, and no cause."""

import msgspec

from moorage_claim_api.own_routes import explained
from moorage_ledger.decide import decide
from moorage_ledger.state.state import State, evolve
from moorage_schemas.commands import Command, Explain
from moorage_schemas.events import Record
from moorage_schemas.meta import Key
from moorage_store import archive
from tests.support.data import ROOT


def test_a_preemptor_is_not_told_which_pod_of_another_team_it_waits_for():
    state = State()
    with (ROOT / "tests/released/e57a0e7/standalone.ledger").open("rb") as file:
        for line in archive.read(file, "released"):
            if line.kind == "record" and state.seq < 123:
                evolve(state, line.decoded(msgspec.json.Decoder(Record)))
    asked = Command("ask", "admin", state.time, Explain(Key("Pod", "default", "pod-9")))
    body = str(decide(state, asked, state.time).outcome.object, "utf-8")
    for readers in (None, ["default"]):
        assert "waits for pod default/pod-8 to leave" in explained(body, readers)
    assert "waits for another team to leave" in explained(body, ["team-a"])
