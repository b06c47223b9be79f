from tests.chaos import checker
from tests.chaos.run import run


def test_a_short_run(tmp_path):
    faults = [
        "pause allocator",
        "duplicate records",
        "kill postgres",
        "kill claim-api",
        "kill broker",
    ]
    assert run(tmp_path, 1, faults, brokers=1) == []


def test_the_checker_sees_each_kind_of_fault():
    def event(name, version, device=None):
        status = (
            {"allocation": {"devices": {"results": [{"pool": "n", "device": device}]}}}
            if device
            else {}
        )
        return {
            "type": "ADDED",
            "object": {
                "metadata": {"name": name, "resourceVersion": str(version)},
                "status": status,
            },
        }

    events = [event("a", 1, "gpu-0"), event("b", 3, "gpu-0")]
    writes = [("POST", "pods", "lost", 201, 2), ("POST", "pods", "a", 503, 0)]
    found = checker.faults(
        writes, [("a", 3, 200, 1)], {"pods": events}, {"pods": []}, {"pods": [1, 2, 3]}
    )
    expected = [
        "has a gap",
        "does not add up",
        "held by a and b",
        "is lost",
        "took effect",
        "was read at 1",
    ]
    assert all(words in fault for words, fault in zip(expected, found, strict=True))
