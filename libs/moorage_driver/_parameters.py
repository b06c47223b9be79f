"""Fetches what a `parametersRef` names."""

from urllib.parse import quote

from moorage_client import Client, NotFound, Object, Resource
from moorage_driver._errors import DriverError


class Parameters:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._resources: dict[tuple[str, str], tuple[Resource, bool]] = {}

    async def fetch(self, reference: Object | None, namespace: str) -> Object | None:
        if not reference:
            return None
        group, kind, name = reference.get("apiGroup", ""), reference["kind"], reference["name"]
        try:
            resource, namespaced = self._resources.get((group, kind)) or await self._discover(
                group, kind
            )
            self._resources[group, kind] = resource, namespaced
            return await self._client.get(
                resource, name, namespace=namespace if namespaced else None
            )
        except NotFound:
            self._resources.pop((group, kind), None)
            raise DriverError(f"the parameters {kind} {name} do not exist") from None

    async def _discover(self, group: str, kind: str) -> tuple[Resource, bool]:
        versions = ["v1"]
        if group:
            listed = await self._client.request("GET", f"/apis/{quote(group)}")
            versions = [each["groupVersion"] for each in listed["versions"]]
        for version in versions:
            served = await self._client.request("GET", f"/{'apis' if group else 'api'}/{version}")
            for each in served["resources"]:
                if each["kind"] == kind and "/" not in each["name"]:
                    return Resource(version, each["name"]), each["namespaced"]
        raise DriverError(f"the parameters are a {kind}, which the API does not serve")
