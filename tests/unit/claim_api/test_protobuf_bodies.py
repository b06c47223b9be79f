import pytest

from moorage_claim_api.bodies import _from_protobuf
from moorage_objects.documents import Unreadable
from moorage_objects.refusals import Refused


def field(number, value):
    """Spelled out, so that the numbers in kubernetes.proto are checked and not just echoed."""
    return bytes([number << 3 | 2, len(value)]) + value


def read(kind, raw):
    return _from_protobuf(b"k8s\0" + field(1, field(2, kind.encode())) + field(2, raw))


NAMED = field(1, field(1, b"x") + field(2, b""))


@pytest.mark.parametrize(
    ("kind", "raw", "expected"),
    [
        ("Namespace", b"", {}),
        ("ConfigMap", field(3, field(1, b"k") + field(2, b"\xff")), {"binaryData": {"k": "/w=="}}),
        ("PriorityClass", b"\x10\x00", {"value": 0}),
        ("PriorityClass", b"\x10" + b"\xff" * 9 + b"\x01", {"value": -1}),
        (
            "ResourceQuota",
            field(2, field(1, field(1, b"pods") + field(2, field(1, b"2")))),
            {"spec": {"hard": {"pods": "2"}}},
        ),
    ],
)
def test_an_object_reads_as_its_json_form(kind, raw, expected):
    assert read(kind, NAMED + raw) == {"kind": kind, "metadata": {"name": "x"}} | expected


def test_an_eviction_keeps_its_options():
    options = field(2, field(1, b"u")) + field(5, b"All")
    assert read("Eviction", NAMED + field(2, options)) == {
        "deleteOptions": {"preconditions": {"uid": "u"}, "dryRun": ["All"]}
    }


@pytest.mark.parametrize(
    ("kind", "raw"),
    [
        ("Pod", NAMED),
        ("ConfigMap", field(1, field(13, b""))),
        ("ResourceQuota", field(2, field(3, b""))),
    ],
)
def test_what_would_be_lost_is_refused(kind, raw):
    with pytest.raises(Refused):
        read(kind, raw)


@pytest.mark.parametrize("raw", [NAMED[:-1], field(1, field(1, b"\xff"))])
def test_a_broken_body_is_unreadable(raw):
    with pytest.raises(Unreadable):
        read("Namespace", raw)
