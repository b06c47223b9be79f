from textwrap import indent
from typing import TypeVar
from urllib.parse import quote

import click
import msgspec

from moorage_cli import connecting, output
from moorage_cli.exits import ANSWER_IS_NO, BadInput
from moorage_cli.moments import MomentType, as_parameter
from moorage_cli.options import option
from moorage_cli.placements import devices
from moorage_cli.targets import Target
from moorage_client import ApiError, Client
from moorage_schemas.core import Pod
from moorage_schemas.kinds import KINDS
from moorage_schemas.meta import Key, Moment, Object, condition
from moorage_schemas.resource import ResourceClaim

V = TypeVar("V", bound=Object)


@click.command()
@click.argument("target", type=Target("Pod", "ResourceClaim"), metavar="KIND/NAME")
@connecting.kubeconfig_option
@connecting.namespace_option
@option("--at", type=MomentType(), help="As it stood then: a seq, a time, or an age such as 15m.")
def explain(target: Key, kubeconfig: str | None, namespace: str | None, at: Moment | None) -> None:
    """Say why a pod or a claim waits, or why it is where it is.

    Exits with 1 if it waits.
    """

    async def work(client: Client) -> bool:
        key, seq = target._replace(namespace=namespace or client.namespace), None
        if at:
            query = key._asdict() | {"at": as_parameter(at), "limit": 1}
            answer = await client.request("GET", "/moorage/v1/history", query=query)
            if (seq := answer["seq"]) < answer.get("archivedThrough", 0):
                raise BadInput("that moment is archived: see `moorage history --archive`")
        explainer = _Explainer(client, key.namespace, seq)
        if key.kind == "Pod":
            return await explainer.pod(await explainer.get(Pod, key.name))
        return await explainer.claim(await explainer.get(ResourceClaim, key.name))

    if not connecting.with_client(kubeconfig, work):
        raise SystemExit(ANSWER_IS_NO)


class _Explainer:
    def __init__(self, client: Client, namespace: str, seq: int | None) -> None:
        self._client = client
        self._namespace = namespace
        self._seq = seq

    async def get(self, view: type[V], name: str) -> V:
        for found in await self._list(view, name):
            return found
        when = "" if self._seq is None else f" at seq {self._seq}"
        key = Key(view.__name__, self._namespace, name)
        raise BadInput(f"there is no {key}{when}; `moorage history` knows those that are gone")

    async def pod(self, pod: Pod) -> bool:
        meta = pod.metadata
        scheduled = condition(pod.status.conditions, "PodScheduled")
        explanation = scheduled.message if scheduled else ""
        if pod.waiting and self._seq is None:
            path = f"/moorage/v1/namespaces/{quote(meta.namespace)}/pods/{meta.name}/explanation"
            try:
                explanation = (await self._client.request("GET", path))["explanation"]
            except ApiError as error:
                output.note(
                    f"Note: this is as it was recorded; the allocator was not reached: {error}"
                )
        where = f" on {pod.spec.node_name}" * pod.placed
        output.say(f"Pod {meta.namespace}/{meta.name}: {pod.standing}{where}")
        if explanation:
            output.say(indent(explanation, "  "))
        for name in dict.fromkeys(pod.claim_names if pod.placed else ()):
            for claim in await self._list(ResourceClaim, name):
                if allocation := claim.status.allocation:
                    output.say(f"  Claim {name}: {devices(allocation.devices.results)}")
        return not pod.waiting

    async def claim(self, claim: ResourceClaim) -> bool:
        meta, allocation = claim.metadata, claim.status.allocation
        standing = (
            f"Allocated {devices(allocation.devices.results)}" if allocation else "Not allocated"
        )
        output.say(f"ResourceClaim {meta.namespace}/{meta.name}: {standing}")
        users = [p for p in await self._list(Pod) if meta.name in p.claim_names and not p.finished]
        if not (users or allocation):
            output.say("  No pod asks for it, and a claim is allocated only for a pod.")
        for pod in users:
            await self.pod(pod)
        return allocation is not None

    async def _list(self, view: type[V], name: str = "") -> list[V]:
        if self._seq == 0:
            return []
        kind = KINDS[view.__name__]
        root = f"/{'apis' if kind.group else 'api'}/{kind.api_version()}"
        query = {"fieldSelector": f"metadata.name={name}" if name else None}
        if self._seq:
            query |= {"resourceVersion": str(self._seq), "resourceVersionMatch": "Exact"}
        path = f"{root}/namespaces/{quote(self._namespace, safe='')}/{kind.plural}"
        items = (await self._client.request("GET", path, query=query))["items"]
        return [msgspec.convert(item, view) for item in items]
