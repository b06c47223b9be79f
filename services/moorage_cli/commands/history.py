from pathlib import Path
from textwrap import indent

import anyio
import click
import msgspec

from moorage_cli import connecting, output, sources
from moorage_cli.exits import BadInput
from moorage_cli.moments import MomentType, as_parameter
from moorage_cli.options import option
from moorage_cli.targets import DEVICE, Target
from moorage_client import Client
from moorage_schemas.kinds import KINDS
from moorage_schemas.meta import END, Json, Key, Moment, timestamp
from moorage_store.errors import Unusable


@click.command()
@click.argument("target", type=Target(*KINDS, DEVICE), metavar="KIND/NAME")
@connecting.kubeconfig_option
@connecting.namespace_option
@sources.archive_option
@option("--at", type=MomentType(), help="Only up to here: a seq, a time, or an age such as 15m.")
@option("--limit", type=click.IntRange(1, 2000), default=200, help="The newest so many steps.")
@option("-o", "--output", "form", type=click.Choice(["table", "json", "yaml"]), default="table")
def history(
    target: Key,
    kubeconfig: str | None,
    namespace: str | None,
    archive: Path | None,
    at: Moment | None,
    limit: int,
    form: str,
) -> None:
    """Tell who did what to an object, when, and because of what, even after it is gone.

    A device is device/POOL/NAME or device/DRIVER/POOL/NAME. A node's history has the pods that
    were placed on it.
    """

    async def read(client: Client) -> tuple[Key, Json]:
        key = target._replace(namespace=namespace or client.namespace)
        query = key._asdict() | {"at": as_parameter(at), "limit": limit}
        return key, await client.request("GET", "/moorage/v1/history", query=query)

    key, answer = connecting.with_client(kubeconfig, read)
    if archive and _reaches_archive(answer):
        answer = _with_archive(answer, archive, key, at or END, limit)
    archived = f"the steps up to seq {answer.get('archivedThrough')} are archived: add --archive"
    if archive:
        archived = f"{archive} starts after seq {answer.get('archivedThrough')}"
    if not answer["steps"]:
        nothing = f"the ledger has nothing on {target.kind} {target.name}"
        raise BadInput(nothing + f"; {archived}" * _reaches_archive(answer))
    if _reaches_archive(answer):
        output.note(f"Note: {archived}")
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


def _reaches_archive(answer: Json) -> bool:
    return "archivedThrough" in answer and not answer["hasEarlier"]


def _with_archive(answer: Json, folder: Path, key: Key, at: Moment, limit: int) -> Json:
    """Put the archive's steps before those that claim-api gave."""
    from moorage_cli import archived_history, archiving

    through = answer["archivedThrough"]
    until = Moment(min(at.seq, through), at.time)
    key = key if key.kind in KINDS and KINDS[key.kind].namespaced else key._replace(namespace="")

    async def read() -> Json:
        time = await archiving.time_of(through, folder)
        if time is None or timestamp(time) != answer.get("archivedTime"):
            raise BadInput(f"{folder} does not have this cell's history up to seq {through}")
        async with sources.open_recording(None, None, None, "", folder) as recording:
            return await archived_history.answer(recording, key, until, limit)

    try:
        earlier = msgspec.to_builtins(anyio.run(read))
    except Unusable as error:
        raise BadInput(str(error)) from None
    steps = earlier["steps"] + answer["steps"]
    has_earlier = earlier["hasEarlier"] or len(steps) > limit
    seq = answer["seq"] if answer["seq"] > through else earlier["seq"]
    earlier.pop("archivedTime", None)  # the tables of the search need not have that event
    return dict(earlier, seq=seq, steps=steps[-limit:], hasEarlier=has_earlier)


def _subject(step: Json) -> str:
    return str(Key(step["kind"], step["namespace"], step["name"])).strip()
