"""`moorage replay --serve`: the console over a recording."""

import gc
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import anyio

from moorage_claim_api.console.recorded import Recorded, serving
from moorage_claim_api.console.routes import PAGE, Console
from moorage_cli import output, sources
from moorage_cli.listening import listen
from moorage_cli.progress import Progress
from moorage_schemas.meta import BEGINNING, Moment
from moorage_service.recording import Recording, fold
from moorage_store.sqlite import EmbeddedFile


async def serve(recording: Recording, at: Moment, port: int) -> None:
    """Serve the console for a recording on loopback, until cancelled."""
    token = secrets.token_urlsafe(24)
    with listen("127.0.0.1", port) as listener:
        async with console_of(recording, at) as console, serving(console, listener, token):
            with Progress("Drawing the fleet"):
                gc.collect()  # the state that checked the ledger is as large as the picture
                await console.prepare()
            output.note("The console is ready, until Ctrl-C. Open:")
            output.say(f"http://127.0.0.1:{listener.getsockname()[1]}{PAGE}#token={token}")
            await anyio.sleep_forever()


@asynccontextmanager
async def console_of(recording: Recording, at: Moment) -> AsyncIterator[Console]:
    with TemporaryDirectory(prefix="moorage-console-") as folder:
        async with EmbeddedFile(Path(folder) / "read-models.db") as file:
            recorded = Recorded(file.database)
            await _project(recording, at, recorded)
            yield await recorded.console()


async def _project(recording: Recording, at: Moment, recorded: Recorded) -> None:
    state = await recording.start(BEGINNING)
    sources.check_start(state, at)
    await recorded.begin(state)
    with Progress("Reading") as progress:
        async for record in sources.records(recording, state.seq, at, progress):
            fold(state, record)  # so that a broken ledger is refused now, with its place
            await recorded.add(record)
