"""The value SEQ|TIME, as people type it. Every command reads its moments here."""

from datetime import UTC, datetime

import click

from moorage_schemas.meta import END, Moment, timestamp
from moorage_service import typed_moments
from moorage_service.clock import now


class MomentType(click.ParamType[Moment]):
    """A flag's value that names a moment of the ledger: a seq, a time, or a time ago."""

    name = "SEQ|TIME"
    _rest_of_second = 999

    def convert(
        self, value: str, param: click.Parameter | None, ctx: click.Context | None
    ) -> Moment:
        """Return the moment that the text names."""
        try:
            return typed_moments.read(value, now(), rest_of_second=self._rest_of_second)
        except ValueError as error:
            raise click.BadParameter(str(error), ctx, param) from None


class InstantType(MomentType):
    """A moment for the end of a measured span, where a time means the start of its second."""

    _rest_of_second = 0


class BoundType(InstantType):
    """A flag's value that names the last moment before a seq, a time, or a time ago."""

    def convert(
        self, value: str, param: click.Parameter | None, ctx: click.Context | None
    ) -> Moment:
        """Return the moment just before the one that the text names."""
        at = super().convert(value, param, ctx)
        return Moment(seq=at.seq - 1) if at.time == END.time else Moment(time=at.time - 1)


class DurationType(click.ParamType[int]):
    """A flag's value that is a length of time, in whole seconds."""

    name = "DURATION"

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> int:
        """Return the seconds of a text such as `90` or `1h30m`."""
        text = value.strip()
        length = typed_moments.age_of(f"{text}s" if text.isdecimal() else text) or 0
        if text.startswith("-") or text.endswith("ago") or not 1000 <= length < 1000 * 2**31:
            forms = "a number of seconds or a time such as 1h30m, from 1 s to 68 years"
            raise click.BadParameter(f"must be {forms}; {value!r} is none", ctx, param)
        return -(-length // 1000)


def check_order(since: Moment | None, until: Moment | None) -> None:
    """Raise `UsageError` if a span between two seqs, or two times, ends before it starts."""
    if since and until and until.time < since.time != END.time:
        ends = f"{timestamp(since.time)} is after --until {timestamp(until.time)}"
        raise click.UsageError(f"--since {ends}")
    if since and until and until.seq < since.seq != END.seq:
        raise click.UsageError(f"--since {since.seq} is after --until {until.seq}")


def as_parameter(at: Moment | None) -> str | None:
    """Return a moment as claim-api's query parameters spell it."""
    if at is None:
        return None
    return (
        str(at.seq)
        if at.time == END.time
        else datetime.fromtimestamp(at.time / 1000, UTC).isoformat()
    )
