"""Evicts through kube-apiserver, which holds each pod to its disruption budget."""

from collections.abc import Mapping, Sequence

import anyio

from moorage_client import ClientError, Conflict, TooManyRequests
from moorage_scheduler_extender import budgets
from moorage_scheduler_extender.api import Api, is_gone, is_transient
from moorage_schemas.core import Pod
from moorage_schemas.meta import Key

_AT_ONCE = 16
_SECONDS = 5  # less than the 10 that a budget not yet counted asks for, which is then not waited
_PAUSE_SECONDS = 0.1
_TRIES = 5


class Evictions:
    """Makes Evictions, as dry runs or for real."""

    def __init__(self, api: Api) -> None:
        self._api = api

    async def rehearse(self, victims: Sequence[Mapping[Key, Pod]]) -> dict[Key, str]:
        """Return those that would be refused, with why, and then others that are seen to be.

        The victims come in the sets that go together.
        """
        refused: dict[Key, str] = {}
        pods = {key: pod for unit in victims for key, pod in unit.items()}
        await self._each(pods, refused, dry_run=True)
        for namespace in sorted({key.namespace for key in pods}):
            own = [unit for unit in victims if next(iter(unit)).namespace == namespace]
            keys = [key for unit in own for key in unit]
            if len(keys) > 1 or keys[0] in refused:
                going = [unit for unit in own if refused.keys().isdisjoint(unit)]
                try:
                    with anyio.fail_after(_SECONDS):
                        found = await budgets.overdrawn(self._api, namespace, going)
                except (ClientError, TimeoutError):
                    found = dict.fromkeys(keys, "its disruption budgets cannot be read just now")
                refused = found | refused
        if refused.keys().isdisjoint(pods):
            return {}
        return {key: refused[key] for key in sorted(refused, key=lambda k: (k not in pods, k))}

    async def carry_out(self, pods: Mapping[Key, Pod]) -> tuple[list[Key], dict[Key, str]]:
        """Return those that were evicted and those that were refused. It stops at a refusal."""
        refused: dict[Key, str] = {}
        return await self._each(pods, refused, dry_run=False), refused

    async def _each(
        self, pods: Mapping[Key, Pod], refused: dict[Key, str], *, dry_run: bool
    ) -> list[Key]:
        left, done = iter(pods.items()), []

        async def work() -> None:
            for key, pod in left:
                if refused and not dry_run:
                    return
                if why := await self._evict(key, pod.metadata.uid, dry_run=dry_run):
                    refused[key] = why
                else:
                    done.append(key)

        async with anyio.create_task_group() as tasks:
            for _ in range(min(_AT_ONCE, len(pods))):
                tasks.start_soon(work)
        return done

    async def _evict(self, key: Key, uid: str, *, dry_run: bool) -> str:
        """Return why not. A pod that has gone is as good as evicted."""
        why = "kube-apiserver did not answer"
        with anyio.move_on_after(_SECONDS):
            for _ in range(_TRIES):
                try:
                    await self._post(key, uid, dry_run=dry_run)
                    return ""
                except ClientError as error:
                    why = str(error)
                    if isinstance(error, TooManyRequests) or not is_transient(error):
                        return "" if is_gone(error) else why
                await anyio.sleep(_PAUSE_SECONDS)
        return why

    async def _post(self, key: Key, uid: str, *, dry_run: bool) -> None:
        body = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": key.name, "namespace": key.namespace},
            "deleteOptions": {"preconditions": {"uid": uid}},
        }
        pods = self._api.resources["Pod"]
        try:
            await self._api.client.create(pods, body, subresource="eviction", dry_run=dry_run)
        except Conflict:
            if await self._api.read(key, uid):  # or else another pod has its name by now
                raise
