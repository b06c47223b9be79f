"""Tells which node a service-account token is bound to, without asking kube-apiserver."""

from typing import Any

import jwt

from moorage_claim_api.access.issuer_keys import IssuerKeys, keys_by_id

_ALGORITHMS = ["RS256", "ES256", "ES384", "ES512"]


class NodeTokens:
    """Checks the tokens of one service account, against `jwks` or else the issuer's own keys."""

    def __init__(
        self, issuer: str, audience: str, service_account: str, jwks: dict[str, Any] | None
    ) -> None:
        """Raises `ValueError` if that leaves no way to get keys."""
        if jwks is None and not issuer.startswith("https://"):
            raise ValueError("it is needed unless the issuer is an https:// address")
        self._keys = IssuerKeys(issuer) if jwks is None else keys_by_id(jwks)
        self._issuer = issuer
        self._audience = audience
        self._subject = "system:serviceaccount:" + service_account.replace("/", ":")

    async def node_of(self, token: str) -> str | None:
        """Return the node's name, or None if the token is not to be trusted or names no node."""
        try:
            if (key := await self._key(jwt.get_unverified_header(token)["kid"])) is None:
                return None
            claims = jwt.decode(
                token,
                key,
                _ALGORITHMS,
                {"require": ["exp", "sub"]},
                audience=self._audience,
                issuer=self._issuer,
                subject=self._subject,
                leeway=30,
            )
            name = claims["kubernetes.io"]["node"]["name"]
        except (jwt.PyJWTError, KeyError, TypeError, UnicodeError):
            return None
        return name if isinstance(name, str) else None

    async def _key(self, key_id: str) -> jwt.PyJWK | None:
        if isinstance(self._keys, IssuerKeys):
            return await self._keys.find(key_id)
        return self._keys.get(key_id)
