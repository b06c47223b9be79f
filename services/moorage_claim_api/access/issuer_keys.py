"""The keys with which a cluster signs its tokens, fetched by OpenID Connect discovery.

PyJWT reads the keys. Its own fetcher knows no discovery, and would block the event loop.
"""

import asyncio
import logging
import math
import time
from typing import Any, TypeVar

import aiohttp
import jwt
import msgspec

T = TypeVar("T")

# Anyone can send a token that names an unknown key, and issuers throttle their callers.
_SECONDS_BETWEEN_FETCHES = 10
_REFRESH_SECONDS = 600  # after which a key that the issuer has withdrawn is dropped
_FETCH_SECONDS = 5
_MAX_BYTES = 2**20

logger = logging.getLogger(__name__)


class _Discovery(msgspec.Struct):
    jwks_uri: str


def keys_by_id(jwks: dict[str, Any]) -> dict[str | None, jwt.PyJWK]:
    """Read a JSON Web Key Set. Raises `ValueError` if it has no key that can be used."""
    try:
        return {key.key_id: key for key in jwt.PyJWKSet.from_dict(jwks).keys}
    except (jwt.PyJWTError, AttributeError, TypeError) as error:
        raise ValueError(str(error)) from None


class IssuerKeys:
    """Follows an issuer's keys as they rotate, and keeps the last ones while it cannot be asked."""

    def __init__(self, issuer: str) -> None:
        self._issuer = issuer
        self._keys: dict[str | None, jwt.PyJWK] = {}
        self._asked_at = -math.inf
        self._fetching: asyncio.Task[None] | None = None

    async def find(self, key_id: str) -> jwt.PyJWK | None:
        """Return the signing key with this id, or None. The keys are fetched again when due."""
        is_known = key_id in self._keys
        age = time.monotonic() - self._asked_at
        if is_due := age > (_REFRESH_SECONDS if is_known else _SECONDS_BETWEEN_FETCHES):
            self._asked_at = time.monotonic()
            self._fetching = asyncio.create_task(self._fetch())
        if self._fetching and (is_due or not is_known):
            await asyncio.shield(self._fetching)  # others wait for it too, if this caller hangs up
        return self._keys.get(key_id)

    async def _fetch(self) -> None:
        url = f"{self._issuer.rstrip('/')}/.well-known/openid-configuration"
        try:
            async with (
                asyncio.timeout(_FETCH_SECONDS),
                aiohttp.ClientSession(trust_env=True) as web,
            ):
                url = (await _get(web, url, _Discovery)).jwks_uri
                self._keys = keys_by_id(await _get(web, url, dict[str, Any]))
        except (aiohttp.ClientError, OSError, ValueError, msgspec.DecodeError) as error:
            why = str(error) or type(error).__name__
            logger.error("cannot fetch the keys for nodes' tokens from %s: %s", url, why)


async def _get(web: aiohttp.ClientSession, url: str, form: type[T]) -> T:
    if not url.startswith("https://"):
        raise ValueError("keys are taken only over HTTPS")
    # A redirect could lead to plain HTTP.
    async with web.get(url, allow_redirects=False) as response:
        if response.status != 200:
            raise ValueError(f"it answered with status {response.status}")
        body = b""
        async for chunk in response.content.iter_any():
            if len(body := body + chunk) > _MAX_BYTES:
                raise ValueError(f"its answer is over {_MAX_BYTES} bytes")
    return msgspec.json.decode(body, type=form)
