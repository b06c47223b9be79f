import json

import pytest

from moorage_claim_api.patches import JSON_PATCH, MERGE_PATCH, STRATEGIC_PATCH, patched
from moorage_claim_api.selectors import Selection
from moorage_objects.refusals import Refused
from moorage_schemas.kinds import KINDS

A, B = {"name": "a", "image": "1", "env": [{"name": "X", "value": "1"}]}, {"name": "b"}


@pytest.mark.parametrize(
    ("spec", "containers"),
    [
        ({"containers": [{"name": "b", "image": "2"}]}, [A, B | {"image": "2"}]),
        ({"containers": [{"name": "a", "$patch": "delete"}]}, [B]),
        ({"containers": [{"$patch": "replace"}, {"name": "c"}]}, [{"name": "c"}]),
        ({"containers": [{"name": "a", "$retainKeys": ["name"]}]}, [{"name": "a"}, B]),
        ({"$setElementOrder/containers": [B, {"name": "a"}]}, [B, A]),
        (
            {"containers": [{"name": "a", "image": None, "env": [{"name": "Y"}]}]},
            [{"name": "a", "env": [*A["env"], {"name": "Y"}]}, B],
        ),
    ],
)
def test_a_strategic_patch_merges_lists_by_key(spec, containers):
    result = patched({"spec": {"containers": [A, B]}}, {"spec": spec}, STRATEGIC_PATCH)
    assert result == {"spec": {"containers": containers}}


def test_finalizers_merge_in_a_strategic_patch_and_are_replaced_in_a_merge_patch():
    original = {"metadata": {"finalizers": ["a", "b"]}}
    patch = {"metadata": {"finalizers": ["b", "c"]}}
    assert patched(original, patch, MERGE_PATCH) == patch
    patch["metadata"]["$deleteFromPrimitiveList/finalizers"] = ["b"]
    assert patched(original, patch, STRATEGIC_PATCH) == {"metadata": {"finalizers": ["a", "c"]}}


def test_a_json_patch_reads_escaped_paths():
    operations = [
        {"op": "add", "path": "/labels/a~1b\\u0041", "value": "x"},
        {"op": "remove", "path": "/l/0"},
    ]
    assert patched({"labels": {}, "l": [1, 2]}, operations, JSON_PATCH) == {
        "labels": {"a/b\\u0041": "x"},
        "l": [2],
    }


@pytest.mark.parametrize(
    ("patch", "media_type", "code"),
    [
        ([{"op": "test", "path": "/a", "value": 2}], JSON_PATCH, 422),
        ([{"op": "replace", "path": "/missing", "value": 2}], JSON_PATCH, 422),
        ([{"op": "shout"}], JSON_PATCH, 422),
        ([{"op": "replace", "path": "", "value": "text"}], JSON_PATCH, 400),
        ([{"op": "copy", "from": "", "path": f"/c{n}"} for n in range(40)], JSON_PATCH, 413),
        ({"op": "add"}, JSON_PATCH, 400),
        ([], MERGE_PATCH, 400),
        ({"spec": {"containers": [{"image": "no name"}]}}, STRATEGIC_PATCH, 400),
    ],
)
def test_a_patch_that_cannot_be_applied_is_refused(patch, media_type, code):
    with pytest.raises(Refused) as refused:
        patched({"a": "x" * 1000}, patch, media_type)
    assert refused.value.refusal.code == code


POD = json.dumps({"metadata": {"name": "p", "labels": {"a": "1", "x.io/b": ""}}, "spec": {}})


@pytest.mark.parametrize(
    ("labels", "fields", "admitted"),
    [
        ("a=1, x.io/b=", "", True),
        ("a==1,!c,x.io/b,c!=1,c notin (1)", "", True),
        ("a in (2, 1),a>0,a<2", "", True),
        ("a!=1", "", False),
        ("c", "", False),
        ("", "metadata.name==p,spec.nodeName=,status.phase!=Failed", True),
        ("", "spec.nodeName!=", False),
    ],
)
def test_selectors(labels, fields, admitted):
    assert Selection(KINDS["Pod"], "", labels, fields).admits("default", POD) == admitted


@pytest.mark.parametrize(
    ("labels", "fields"), [("a=1,", ""), ("a in 1", ""), ("a='", ""), ("", "spec.x=1"), ("", "a")]
)
def test_a_selector_that_cannot_be_read_is_refused(labels, fields):
    with pytest.raises(Refused):
        Selection(KINDS["Pod"], "", labels, fields)
