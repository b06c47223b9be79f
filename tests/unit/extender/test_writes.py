"""Deadlines of the calls to kube-apiserver, and victims' disruption budgets."""

from functools import partial
from types import SimpleNamespace

import anyio
import pytest

from moorage_client import ApiError, ClientError
from moorage_scheduler_extender import budgets
from moorage_scheduler_extender.api import WRITE_SECONDS, Api
from moorage_schemas.meta import Key
from tests.support import virtual_time


async def fails():
    raise ApiError({"code": 500, "message": "the webhook is broken"})


@pytest.mark.parametrize("broken", [fails, anyio.sleep_forever])
def test_failing_writes_end_and_delay_none_of_another_namespace(broken):
    ended = {}

    async def write(api, namespace, attempt):
        started = anyio.current_time()
        try:
            await api.write(namespace, "nominating", attempt)
        except ClientError:
            ended["failed"] = anyio.current_time() - started
        else:
            ended[namespace] = anyio.current_time() - started

    async def main():
        api = Api(None)
        async with anyio.create_task_group() as tasks:
            for _ in range(32):
                tasks.start_soon(write, api, "broken", broken)
            tasks.start_soon(write, api, "sound", partial(anyio.sleep, 0))

    virtual_time.run(main)
    assert ended["sound"] == 0
    assert WRITE_SECONDS / 2 < ended["failed"] < 2 * WRITE_SECONDS


@pytest.mark.parametrize(
    ("allowed", "units", "refused"),
    [(0, ["a"], "abc"), (1, ["a", "b"], "b"), (1, ["ab", "c"], "ab"), (2, ["ab", "z"], "")],
)
def test_victims_are_counted_against_their_budget(allowed, units, refused):
    async def listed(resource, **_):
        ready = {"conditions": [{"type": "Ready", "status": "True"}]}
        if resource.plural == "pods":
            return [{"metadata": {"name": name}, "status": ready} for name in "abc"]
        status = {"disruptionsAllowed": allowed}
        return [{"metadata": {"name": "few"}, "spec": {"selector": {}}, "status": status}]

    api = SimpleNamespace(client=SimpleNamespace(list=listed))
    victims = [[Key("Pod", "default", name) for name in unit] for unit in units]
    found = virtual_time.run(partial(budgets.overdrawn, api, "default", victims))
    assert "".join(sorted(key.name for key in found)) == refused
