from textwrap import indent

import click
import msgspec

from moorage_cli import asking, connecting, lookups, output
from moorage_cli.exits import BadInput
from moorage_cli.moments import InstantType, MomentType, as_parameter, check_order
from moorage_cli.options import option
from moorage_cli.targets import Target
from moorage_client import Client
from moorage_schemas.meta import BEGINNING, END, Json, Key, Moment, timestamp
from moorage_service.recording import Recording


@click.command()
@click.argument("words", nargs=-1, metavar="[KIND/NAME]")
@asking.source_options
@connecting.namespace_option
@option("--since", type=InstantType(), help="Only after here: a seq, a time, or an age such as 1h.")
@option("--at", "--until", "at", type=MomentType(), help="Only up to here.")
@option("--limit", type=click.IntRange(1, 2000), default=200, help="The newest so many steps.")
@option("-o", "--output", "form", type=click.Choice(["table", "json", "yaml"]), default="table")
def history(
    words: tuple[str, ...],
    source: asking.Source,
    namespace: str | None,
    since: Moment | None,
    at: Moment | None,
    limit: int,
    form: str,
) -> None:
    """Tell who did what to an object, when, and because of what, even after it is gone.

    KIND NAME does as well. With no object, it tells all that happened, in every namespace or in
    that of -n. A device is device/POOL/NAME or device/DRIVER/POOL/NAME. A node's history has the
    pods that were placed on it, and that of gang/NAME has the gang's pods.
    """
    check_order(since, at)
    target = Target.of(words) if words else None
    kind = target.kind(lambda: lookups.custom_kinds(source, at)) if target else None

    def key_in(usual: str) -> Key:
        if not (kind and target):
            return Key("", namespace or "", "")
        return Key(kind.name, (namespace or usual) if kind.namespaced else "", target.name)

    async def ask(client: Client) -> tuple[Key, Json]:
        key = key_in(client.namespace)
        span = {"since": as_parameter(since), "at": as_parameter(at), "limit": limit}
        return key, await client.request("GET", "/moorage/v1/history", query=key._asdict() | span)

    if source.is_ledger:
        key = key_in("default")
        answer = _recorded(source, key, since, at or END, limit)
    else:
        key, answer = source.ask(ask)
        if source.archive and _reaches_archive(answer):
            answer = _with_archive(answer, source, key, since, at or END, limit)
    archived = f"the steps up to seq {answer.get('archivedThrough')} are archived: add --archive"
    if source.archive or source.file:
        archived = (
            f"{source.archive or source.file} starts after seq {answer.get('archivedThrough')}"
        )
    if key.kind and not (answer["steps"] or since):
        nothing = f"the ledger has nothing on {key}"
        raise BadInput(f"{nothing}; {archived}" if _reaches_archive(answer) else nothing)
    if _reaches_archive(answer):
        output.note(f"Note: {archived}")
    if form != "table":
        output.structured(answer, form)
    elif answer["steps"]:
        _show(answer, key)
    else:
        output.note("Nothing happened in that span.")


def _show(answer: Json, key: Key) -> None:
    if answer["hasEarlier"]:
        output.note(f"Note: for earlier steps, add --at {answer['steps'][0]['seq'] - 1}")
    width = len(str(answer["steps"][-1]["seq"]))
    for step in answer["steps"]:
        is_own = (step["kind"], step["name"]) == (key.kind, key.name)
        subject = "" if is_own else f"{_subject(step)}: "
        output.say(
            f"{step['seq']:>{width}}  {step['time']}  {step['sender']}  {subject}{step['summary']}"
        )
        details = step.get("explanation", "").splitlines()
        if key.kind and (cause := step.get("cause")):  # in a span, the cause is a line above
            what = f"{_subject(cause)} {cause['summary']}, by {cause['sender']}"
            details.append(f"Caused by {cause['seq']}: {what}.")
        if details:
            output.say(indent("\n".join(details), " " * (width + 4)))


def _reaches_archive(answer: Json) -> bool:
    through = answer.get("archivedThrough", 0)
    return bool(answer.get("since", 0) < through and not answer["hasEarlier"])


def _recorded(
    source: asking.Source, key: Key, since: Moment | None, until: Moment, limit: int
) -> Json:
    from moorage_cli import recorded_history  # with claim-api, which a quick question need not load

    async def read(recording: Recording) -> Json:
        return await recorded_history.answer(recording, key, until, limit, since or BEGINNING)

    answer: Json = msgspec.to_builtins(source.read(read))
    answer.pop("archivedTime", None)  # the tables of the search need not have that event
    return answer


def _with_archive(
    answer: Json, source: asking.Source, key: Key, since: Moment | None, at: Moment, limit: int
) -> Json:
    """Put the archive's steps before those that claim-api gave."""
    import anyio

    from moorage_cli import archiving
    from moorage_store.errors import Unusable

    assert source.archive
    through = answer["archivedThrough"]
    try:
        time = anyio.run(archiving.time_of, through, source.archive)
    except Unusable as error:
        raise BadInput(str(error)) from None
    if time is None or timestamp(time) != answer.get("archivedTime"):
        raise BadInput(f"{source.archive} does not have this cell's history up to seq {through}")
    earlier = _recorded(source, key, since, Moment(min(at.seq, through), at.time), limit)
    steps = earlier["steps"] + answer["steps"]
    has_earlier = earlier["hasEarlier"] or len(steps) > limit
    seq = answer["seq"] if answer["seq"] > through else earlier["seq"]
    return dict(earlier, seq=seq, steps=steps[-limit:], hasEarlier=has_earlier)


def _subject(step: Json) -> str:
    return str(Key(step["kind"], step["namespace"], step["name"])).strip()
