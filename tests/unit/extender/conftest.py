import pytest

from moorage_scheduler_extender import gangs, rooms, sitting, waiting


@pytest.fixture
def hurried(monkeypatch):
    """The extender's pauses, a few dozen times shorter."""
    for module, name, value in (
        (gangs, "_LOOK_SECONDS", 0.01),
        (gangs, "_REST", 0),
        (gangs, "pause_after", lambda failures: 0.05),
        (rooms, "LOOK_SECONDS", 0.01),
        (rooms, "MAX_LAG", 0),
        (rooms, "pause_after", lambda failures: 0.05),
        (sitting, "_LOOK_SECONDS", 0.01),
        (sitting, "_STRAGGLER_SECONDS", 0.02),
        (waiting, "_SHORTEST_PAUSE", 0.005),
    ):
        monkeypatch.setattr(module, name, value)
