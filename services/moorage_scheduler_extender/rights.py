"""Checks that the extender has the rights of its ClusterRole, as far as this cluster asks for them.

A missing right would otherwise show only when it is first used, as a bind that is undone for ever.
"""

import logging
from importlib.resources import files
from itertools import product
from typing import NamedTuple, NoReturn

import anyio
import msgspec

from moorage_client import Client, ClientError, Resource
from moorage_scheduler_extender.api import KNOWN, Api, reaching
from moorage_scheduler_extender.mirror import OPTIONAL, OTHER_PROJECTS
from moorage_schemas import queues

# In a checkout this is a link to the chart's file, since Helm reads nothing outside a chart.
_ROLE = files("moorage_scheduler_extender") / "role.yaml"
_REVIEWS = Resource("authorization.k8s.io/v1", "selfsubjectaccessreviews")
_OPTIONAL_KINDS = {
    (KNOWN[kind].group, KNOWN[kind].plural): kind for kind in OPTIONAL + OTHER_PROJECTS
}
# Discovery does not list this subresource, so only the minor version tells whether it is asked for.
_SINCE_MINOR = {"resourceclaims/binding": 36}
_SECONDS_WHILE_LACKING = 2
_SECONDS_WHILE_GRANTED = 60  # an upgrade or a new CRD can make another right matter
_MOST_NAMED = 5

logger = logging.getLogger(__name__)


class Right(NamedTuple):
    group: str
    resource: str  # with its subresource, as in a role
    verb: str

    def __str__(self) -> str:
        return f"{self.verb} {self.resource}" + (f" in {self.group}" if self.group else "")


def rights_of_the_role() -> list[Right]:
    return [
        Right(*right)
        for rule in msgspec.yaml.decode(_ROLE.read_bytes())["rules"]
        for right in product(rule["apiGroups"], rule["resources"], rule["verbs"])
    ]


class Rights:
    """Keeps track of the rights that the extender needs and lacks."""

    def __init__(self, client: Client) -> None:
        self.problem: str | None = None
        self.granted = anyio.Event()
        self._client = client
        self._api = Api(client)  # its own, so that its discovery cannot disturb the mirror
        self._role = rights_of_the_role()

    async def run(self) -> NoReturn:
        while True:
            await self.check()
            await anyio.sleep(_SECONDS_WHILE_LACKING if self.problem else _SECONDS_WHILE_GRANTED)

    async def check(self) -> None:
        """Set `problem` anew, and set `granted` if there is none."""
        try:
            problem = _describe(await reaching(self._lacking))
        except ClientError as error:
            # A cluster may refuse the reviews and still allow all the rest.
            logger.warning("cannot check its rights in the cluster: %s", error)
            problem = self.problem
        if problem and problem != self.problem:
            logger.error("the extender is not ready: %s", problem)
        elif self.problem and not problem:
            logger.info("the extender now has the rights that it needs")
        self.problem = problem
        if not problem:
            self.granted.set()

    async def _lacking(self) -> list[Right]:
        return [
            right
            for right in self._role
            if not await self._is_allowed(right) and await self._is_needed(right)
        ]

    async def _is_allowed(self, right: Right) -> bool:
        resource, _, subresource = right.resource.partition("/")
        asked = right._asdict() | {"resource": resource, "subresource": subresource}
        review = await self._client.create(_REVIEWS, {"spec": {"resourceAttributes": asked}})
        return bool(review["status"]["allowed"])

    async def _is_needed(self, right: Right) -> bool:
        if right.group == queues.GROUP:
            return False  # the CRD may be installed under a role from before there were Queues
        if kind := _OPTIONAL_KINDS.get((right.group, right.resource.partition("/")[0])):
            return await self._api.discover(kind)
        if since := _SINCE_MINOR.get(right.resource):
            version = await self._client.request("GET", "/version")
            minor = version.get("emulationMinor") or version["minor"]
            return int(minor.rstrip("+")) >= since  # EKS says "34+"
        return True


def _describe(lacking: list[Right]) -> str | None:
    if not lacking:
        return None
    named = ", ".join(map(str, lacking[:_MOST_NAMED]))
    if len(lacking) > _MOST_NAMED:
        named += f" and {len(lacking) - _MOST_NAMED} more"
    remedy = "bind the ClusterRole of deploy/rbac/scheduler-extender.yaml to its user"
    return f"it lacks the right to {named}: {remedy}"
