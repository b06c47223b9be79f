"""Postgres as an operator sees it."""

import asyncio

import asyncpg


def query(url, sql, *arguments, cell=None):
    async def fetch():
        settings = {"search_path": "moorage_" + cell.replace("-", "_")} if cell else None
        connection = await asyncpg.connect(url, server_settings=settings)
        try:
            return [tuple(row) for row in await connection.fetch(sql, *arguments)]
        finally:
            await connection.close()

    return asyncio.run(fetch())
