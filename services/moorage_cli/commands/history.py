from textwrap import indent

import click

from moorage_cli import connecting, output
from moorage_cli.exits import BadInput
from moorage_cli.moments import MomentType, as_parameter
from moorage_cli.options import option
from moorage_cli.targets import DEVICE, Target
from moorage_client import Client
from moorage_schemas.kinds import KINDS
from moorage_schemas.meta import Json, Key, Moment


@click.command()
@click.argument("target", type=Target(*KINDS, DEVICE), metavar="KIND/NAME")
@connecting.kubeconfig_option
@connecting.namespace_option
@option("--at", type=MomentType(), help="Only up to here: a seq, a time, or an age such as 15m.")
@option("--limit", type=click.IntRange(1, 2000), default=200, help="The newest so many steps.")
@option("-o", "--output", "form", type=click.Choice(["table", "json", "yaml"]), default="table")
def history(
    target: Key,
    kubeconfig: str | None,
    namespace: str | None,
    at: Moment | None,
    limit: int,
    form: str,
) -> None:
    """Tell who did what to an object, when, and because of what, even after it is gone.

    A device is device/POOL/NAME or device/DRIVER/POOL/NAME. A node's history has the pods that
    were placed on it.
    """

    async def read(client: Client) -> Json:
        query = target._replace(namespace=namespace or client.namespace)._asdict()
        answer: Json = await client.request(
            "GET", "/moorage/v1/history", query=query | {"at": as_parameter(at), "limit": limit}
        )
        return answer

    answer = connecting.with_client(kubeconfig, read)
    if not answer["steps"]:
        raise BadInput(f"the ledger has nothing on {target.kind} {target.name}")
    if form != "table":
        output.structured(answer, form)
        return
    if answer["hasEarlier"]:
        output.note(f"Note: for earlier steps, add --at {answer['steps'][0]['seq'] - 1}")
    width = len(str(answer["steps"][-1]["seq"]))
    for step in answer["steps"]:
        is_own = (step["kind"], step["name"]) == (target.kind, target.name)
        subject = "" if is_own else f"{_subject(step)}: "
        output.say(
            f"{step['seq']:>{width}}  {step['time']}  {step['sender']}  {subject}{step['summary']}"
        )
        details = step.get("explanation", "").splitlines()
        if cause := step.get("cause"):
            what = f"{_subject(cause)} {cause['summary']}, by {cause['sender']}"
            details.append(f"Caused by {cause['seq']}: {what}.")
        if details:
            output.say(indent("\n".join(details), " " * (width + 4)))


def _subject(step: Json) -> str:
    return str(Key(step["kind"], step["namespace"], step["name"])).strip()
