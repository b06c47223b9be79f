import pytest

from moorage_scheduler_extender import gangs, rooms, sitting, vetting, waiting


@pytest.fixture
def budgets(monkeypatch):
    """The cluster's disruption budgets by name, each with what it allows and its pods."""
    found, ready = {}, {"conditions": [{"type": "Ready", "status": "True"}]}

    async def listed(api, resource, namespace, query=""):
        if query:
            names = found[query.removeprefix("budget=")][1]
            return [{"metadata": {"name": name}, "status": ready} for name in names]
        return [
            {
                "metadata": {"name": name},
                "spec": {"selector": {"matchLabels": {"budget": name}}},
                "status": {"disruptionsAllowed": allowed},
            }
            for name, (allowed, _) in found.items()
        ]

    monkeypatch.setattr("moorage_scheduler_extender.budgets._list", listed)
    return found


@pytest.fixture
def hurried(monkeypatch, budgets):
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
        (vetting, "_REHEARSAL_SECONDS", 60),
        (waiting, "_SHORTEST_PAUSE", 0.005),
    ):
        monkeypatch.setattr(module, name, value)
