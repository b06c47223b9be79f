"""A whole driver on the kit's public API. It turns ConfigMaps into environment variables."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from moorage_client import Client, Object
from moorage_driver import (
    Allocation,
    Claim,
    Controller,
    DriverError,
    Edits,
    NodePlugin,
    Prepared,
    Request,
)


def parse_parameters(found: Object | None) -> dict[str, str]:
    if found is None:
        return {}
    if (found["apiVersion"], found["kind"]) != ("v1", "ConfigMap"):
        raise DriverError(f"parameters must be a ConfigMap, not a {found['kind']}")
    return {re.sub(r"\W", "_", key.lower()): value for key, value in found.get("data", {}).items()}


@dataclass
class ExampleDriver:
    """A driver that allocates nothing real, and passes a claim's parameters to its pod."""

    name: str
    node: str  # where this process runs, and where immediate claims go
    network_attached: bool
    shareable: bool
    limit: int | None  # for each node or, if network-attached, in all
    held: dict[str, Allocation] = field(default_factory=dict)  # by the claim's uid

    def controller(self, client: Client) -> Controller:
        """Return the half of the driver that allocates claims."""
        return Controller(
            self.name,
            client,
            allocate=self.allocate,
            deallocate=self.deallocate,
            unsuitable_nodes=self.unsuitable_nodes,
            claim_parameters=parse_parameters,
            class_parameters=parse_parameters,
            restore=self.held.__setitem__,
        )

    def node_plugin(self, client: Client, state_dir: str, cdi_dir: str) -> NodePlugin:
        """Return the half of the driver that prepares claims on a node."""
        return NodePlugin(
            self.name,
            client,
            prepare=prepare,
            unprepare=unprepare,
            state_dir=state_dir,
            cdi_dir=cdi_dir,
        )

    async def allocate(self, request: Request, node: str | None) -> Allocation:
        """Allocate a claim on a node, or on this driver's own if none was chosen."""
        node = node or self.node
        if not self._has_room([request], node):
            raise DriverError(f"all {self.limit} are in use")
        variables = {f"admin_{key}": value for key, value in request.class_parameters.items()}
        variables |= {f"user_{key}": value for key, value in request.parameters.items()}
        handle = {"EnvVars": variables, "NodeName": "" if self.network_attached else node}
        new = Allocation(
            resource_handle=json.dumps(handle), nodes=self._reach(node), shareable=self.shareable
        )
        return self.held.setdefault(request.uid, new)

    async def deallocate(self, uid: str) -> None:
        """Free what the claim with this uid holds, if anything."""
        self.held.pop(uid, None)

    async def unsuitable_nodes(
        self, requests: Sequence[Request], nodes: Sequence[str]
    ) -> list[str]:
        """Return those of the nodes that could not serve all these requests."""
        return [node for node in nodes if not self._has_room(requests, node)]

    def _has_room(self, requests: Sequence[Request], node: str) -> bool:
        there = {
            uid for uid, allocation in self.held.items() if allocation.nodes == self._reach(node)
        }
        return self.limit is None or len(there | {each.uid for each in requests}) <= self.limit

    def _reach(self, node: str) -> list[str] | None:
        return None if self.network_attached else [node]


async def prepare(claim: Claim) -> Prepared:
    """Return the environment variables that the claim's containers get."""
    return Prepared(edits=Edits(env=json.loads(claim.resource_handle)["EnvVars"]))


async def unprepare(claim: Claim, prepared: Prepared | None) -> None:
    """Do nothing: the kit removes the CDI spec, and there is nothing else to undo."""
