"""The services in one process, as `up` and `demo` run them."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

import anyio
import msgspec

from moorage_allocator.service import Allocator
from moorage_claim_api.commander import Commander
from moorage_claim_api.service import Limits
from moorage_cli import inputs, output, serving
from moorage_cli.exits import BadInput
from moorage_cli.reloading import Reload
from moorage_node_agent.observer import AgentSettings
from moorage_node_agent.service import Agent
from moorage_objects.manifests import Manifest
from moorage_objects.refusals import Refused
from moorage_schemas.commands import Load, Settings
from moorage_schemas.meta import Key
from moorage_schemas.text import plural
from moorage_store.database import Database
from moorage_store.log import Log
from moorage_store.read_models import ReadModels

if TYPE_CHECKING:
    from moorage_node_agent.enforcement import Enforcer

_LOADS_AT_ONCE = 500
_LOAD_SECONDS = 120


@asynccontextmanager
async def services(
    log: Log, database: Database, data: Path, port: int, settings: Callable[[Settings], Settings]
) -> AsyncIterator[serving.Serving]:
    """Run the allocator and claim-api. The block is entered once both are ready."""
    allocator = Allocator(log, settings)
    async with (
        serving.claim_api(log, database, data, "127.0.0.1", port, Limits()) as served,
        anyio.create_task_group() as tasks,
    ):
        tasks.start_soon(allocator.run)
        await served.api.ready(await allocator.leading())
        yield served
        tasks.cancel_scope.cancel()


@asynccontextmanager
async def agent(
    log: Log, database: Database, settings: AgentSettings | None, enforcer: "Enforcer | None"
) -> AsyncIterator[None]:
    """Run a node's agent, if it has settings. The block is entered once its node can be read."""
    async with anyio.create_task_group() as tasks:
        if settings:
            local = Agent(log, settings, enforcer)
            tasks.start_soon(local.run)
            await local.has_reported.wait()
            # One decision makes all of the node's objects, and this one is there in either mode.
            key, models = Key("NodeResourceTopology", "", settings.node), ReadModels(database)
            async with database.listener() as written:
                while (await models.get(key))[1] is None:
                    await written(1)
        yield
        tasks.cancel_scope.cancel()


async def load_edits(
    commander: Commander, database: Database, data: Path, manifests: Sequence[Manifest]
) -> None:
    """Load those of the objects that are new or edited since the last start in this folder."""
    if not manifests:
        return
    reload = Reload(data, ReadModels(database), manifests)
    changed = await reload.changes()
    with inputs.loading(len(changed)) as loaded:
        kept = await _load(commander, changed, loaded)
    await reload.save(kept)
    if same := len(manifests) - len(changed):
        output.note(
            f"Note: not loaded again, since the files have them as before: {plural(same, 'object')}"
        )
    if kept:
        output.note(
            f"Note: {len(kept)} pods, claims and templates were there already, and stay as they are"
        )


async def _load(
    commander: Commander, manifests: Sequence[Manifest], loaded: Callable[[], None]
) -> list[Key]:
    """Load the objects in order, many at a time. Return those that the cell kept as they were."""
    kept = []

    async def load_one(manifest: Manifest) -> None:
        action = Load(manifest.key, msgspec.Raw(msgspec.json.encode(manifest.document)))
        try:
            await commander.submit(action, "admin", anyio.current_time() + _LOAD_SECONDS)
        except Refused as error:
            if error.refusal.reason != "AlreadyExists":
                raise BadInput(f"{manifest.place}: {error}") from None
            kept.append(manifest.key)
        loaded()

    for _, group in groupby(manifests, lambda manifest: manifest.key.kind):
        alike = list(group)
        for start in range(0, len(alike), _LOADS_AT_ONCE):
            async with anyio.create_task_group() as tasks:
                for manifest in alike[start : start + _LOADS_AT_ONCE]:
                    tasks.start_soon(load_one, manifest)
    return kept
