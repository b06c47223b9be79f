import os
from pathlib import Path

import anyio
import pytest

from moorage_claim_api.credentials import Credentials
from moorage_store.errors import Unavailable, Unusable
from moorage_store.postgres import Postgres
from tests.infra import servers
from tests.infra.processes import free_port, until
from tests.infra.sql import query


async def is_encrypted(url):
    async with Postgres(url, "tls") as database:
        await database.migrate()
        return (await database.fetch("SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"))[
            0
        ][0]


def test_the_server_is_verified(tmp_path):
    (tmp_path / "other").mkdir()
    ours, other = Credentials.kept_in(tmp_path), Credentials.kept_in(tmp_path / "other")
    with servers.postgres_server(port := free_port()):
        url = servers.postgres_url(port)
        verified = f"{url}?sslmode=verify-full&sslrootcert="
        with pytest.raises(Unavailable, match="rejected SSL"):
            anyio.run(is_encrypted, f"{verified}{ours.authority}")

        data = Path(query(url, "SHOW data_directory")[0][0])
        for source, name in ((ours.certificate, "server.crt"), (ours.key, "server.key")):
            (data / name).touch(0o600)
            (data / name).write_bytes(source.read_bytes())
            os.chown(data / name, data.stat().st_uid, -1)
        query(url, "ALTER SYSTEM SET ssl = on")
        query(url, "SELECT pg_reload_conf()")
        until(lambda: query(url, "SHOW ssl")[0][0] == "on", "TLS to be on")

        assert anyio.run(is_encrypted, f"{verified}{ours.authority}")
        with pytest.raises(Unavailable, match="certificate verify failed"):
            anyio.run(is_encrypted, f"{verified}{other.authority}")
        with pytest.raises(Unusable, match="`sslmode` parameter must be one of"):
            anyio.run(is_encrypted, f"{url}?sslmode=full")
