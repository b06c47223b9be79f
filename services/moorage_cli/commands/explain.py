import click

from moorage_cli import asking, connecting, lookups, output
from moorage_cli.exits import ANSWER_IS_NO
from moorage_cli.explaining import Explanation
from moorage_cli.moments import MomentType
from moorage_cli.options import option
from moorage_cli.targets import Target
from moorage_client import Client
from moorage_schemas.meta import Moment
from moorage_service.recording import Recording


@click.command()
@click.argument("words", nargs=-1, metavar="KIND/NAME")
@asking.source_options
@connecting.namespace_option
@option("--at", type=MomentType(), help="As it stood then: a seq, a time, or an age such as 15m.")
def explain(
    words: tuple[str, ...], source: asking.Source, namespace: str | None, at: Moment | None
) -> None:
    """Say why a pod, a claim or a gang waits, or how any other object stands.

    KIND NAME does as well. A gang is gang/NAME, and a device is device/POOL/NAME. Exits with 1 if
    it waits.
    """
    target = Target.of(words)
    kind = target.kind(lambda: lookups.custom_kinds(source, at))

    async def explained(lookup: lookups.Lookup) -> tuple[Explanation, list[str]]:
        explanation = Explanation(lookup)
        await explanation.of(kind, target.name)
        return explanation, lookup.notes

    async def read(recording: Recording) -> tuple[Explanation, list[str]]:
        return await explained(await lookups.replayed(recording, namespace, at))

    async def ask(client: Client) -> tuple[Explanation, list[str]]:
        nonlocal namespace
        namespace = namespace or client.namespace  # also for the archive, if it comes to that
        return await explained(await lookups.served(client, namespace, at))

    try:
        explanation, notes = source.read(read) if source.is_ledger else source.ask(ask)
    except lookups.Archived:
        if not source.archive:
            raise
        explanation, notes = source.read(read)
    for note in dict.fromkeys(notes):
        output.note(f"Note: {note}")
    output.say("\n".join(explanation.lines))
    if explanation.waits:
        raise SystemExit(ANSWER_IS_NO)
