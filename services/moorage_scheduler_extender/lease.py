"""Following kube-scheduler's election, so that the extender needs none of its own."""

import logging
from typing import NoReturn

import anyio

from moorage_client import Client, ClientError, NotFound, Resource
from moorage_scheduler_extender.api import is_transient
from moorage_store.errors import Unavailable

_LEASES = Resource("coordination.k8s.io/v1", "leases")
_POLL_SECONDS = 0.5
# As kube-scheduler, which by default gives up after 10 s of a lease of 15.
_TRUSTED_SHARE = 2 / 3
_USUAL_SECONDS = 15

logger = logging.getLogger(__name__)


class Lease:
    """kube-scheduler's Lease, which is ours while the kube-scheduler on `host` holds it."""

    def __init__(self, client: Client, namespace: str, name: str, host: str) -> None:
        self.problem: str | None = "it has not read the lease yet"
        self._client = client
        self._namespace = namespace
        self._name = name
        self._prefix = f"{host}_"
        self._trusted_until = 0.0

    async def won(self) -> None:
        while True:
            if await self._is_ours():
                # The replica that had it needs a look of its own to find out.
                await anyio.sleep(2 * _POLL_SECONDS)
                if await self._is_ours():
                    return
            await anyio.sleep(_POLL_SECONDS)

    async def keep(self) -> NoReturn:
        """Keep reading the lease, and raise `Unavailable` once it is another's, or may be."""
        name = f"{self._namespace}/{self._name}"
        while True:
            with anyio.CancelScope(deadline=self._trusted_until) as trust:
                await anyio.sleep(_POLL_SECONDS)
                is_ours = await self._is_ours()
            if trust.cancelled_caught:
                raise Unavailable(f"cannot read the lease {name}, so another may have it by now")
            if is_ours is False:
                raise Unavailable(f"the kube-scheduler on this host has lost the lease {name}")

    async def _is_ours(self) -> bool | None:
        """Tell whether this host holds the lease, or return None if kube-apiserver does not say."""
        asked_at = anyio.current_time()
        try:
            lease = await self._client.get(_LEASES, self._name, namespace=self._namespace)
        except NotFound:
            lease = {}
        except ClientError as error:
            if not is_transient(error):
                raise
            if self.problem != (problem := f"it cannot read the lease: {error}"):
                logger.warning(problem)
            self.problem = problem
            return None
        spec = lease.get("spec") or {}
        seconds = spec.get("leaseDurationSeconds") or _USUAL_SECONDS
        self.problem, self._trusted_until = None, asked_at + _TRUSTED_SHARE * seconds
        return str(spec.get("holderIdentity")).startswith(self._prefix)
