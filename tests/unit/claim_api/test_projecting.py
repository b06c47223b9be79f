"""The replica that projects, when its log fails."""

import pytest

from moorage_claim_api import projecting
from moorage_store import sqlite
from moorage_store.errors import Unavailable

pytestmark = pytest.mark.anyio


async def test_a_replica_that_is_cut_off_from_a_silent_log_gives_up_the_lock(tmp_path, monkeypatch):
    async def unanswered(_reader):
        raise Unavailable("no answer")

    monkeypatch.setattr(sqlite._Reader, "start", unanswered)
    async with sqlite.EmbeddedFile(tmp_path / "cell.db") as file:
        with pytest.raises(Unavailable, match="no answer"):
            await projecting.project(file.log, file.database)
        async with file.database.session() as session:
            assert await session.fetch("SELECT seq FROM checkpoint") == [(0,)]
