"""The recorded answers of kube-scheduler, and the cases that are too hard for it."""

import json
from pathlib import Path

import pytest

from moorage_ledger.planning.plan import plan
from moorage_objects.manifests import read_manifests
from moorage_schemas.commands import Settings
from moorage_solver.ranking.policies import POLICIES
from tests.conformance import check, check137

HERE = Path(__file__).parent
CASES = [*check.load(HERE / "allocation.jsonl.gz"), *check.load(HERE / "hard.jsonl.gz")]
CASES_OF_1_37 = check.load(HERE / "allocation-1.37.jsonl.gz")


@pytest.mark.parametrize("family", sorted({case["family"] for case in CASES}))
def test_every_policy_agrees_with_the_recorded_answers(family, tmp_path):
    assert_agreement(CASES, family, check.judge, tmp_path)


@pytest.mark.parametrize("family", sorted({case["family"] for case in CASES_OF_1_37}))
def test_every_policy_agrees_with_the_answers_of_kubernetes_1_37(family, tmp_path):
    assert_agreement(CASES_OF_1_37, family, check137.judge, tmp_path)


def assert_agreement(cases, family, judge, tmp_path):
    faults = []
    path = tmp_path / "case.json"
    for case in (case for case in cases if case["family"] == family):
        path.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": case["objects"]}))
        manifests = read_manifests([str(path)]).objects
        for policy in POLICIES:
            state = plan(manifests, Settings(policy=policy), 0)
            items = [entry.document() for entry in state.objects.values()]
            causes = list(state.causes.values())
            found = judge(case, int(bool(causes)), json.dumps({"items": items}))
            found += [cause for cause in causes if "undecided" in cause]
            faults += [f"{case['name']} ({policy}): {fault} {causes}" for fault in found]
    assert not faults, "\n".join(faults[:20])
