"""The value SEQ|TIME."""

import re
from datetime import UTC, datetime

import click

from moorage_schemas.meta import END, Moment
from moorage_service.clock import now

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


class MomentType(click.ParamType[Moment]):
    """A flag's value that names a moment of the ledger: a seq, a time, or a time ago."""

    name = "SEQ|TIME"
    _rest_of_second = 999

    def convert(
        self, value: str, param: click.Parameter | None, ctx: click.Context | None
    ) -> Moment:
        """Return the moment that the text names."""
        if re.fullmatch("[0-9]{1,18}", value):
            return Moment(seq=int(value))
        if ago := re.fullmatch("-?([0-9]{1,9})([smhd])", value):
            return Moment(time=max(0, now() - int(ago[1]) * _UNITS[ago[2]] * 1000))
        try:
            time = round(datetime.fromisoformat(value).astimezone().timestamp() * 1000)
        except (ValueError, OverflowError):
            forms = "a sequence number, a time such as 2026-12-22T09:30:00Z, or an age such as 15m"
            raise click.BadParameter(f"must be {forms}", ctx, param) from None
        # Times are shown in whole seconds, and one that is copied from there means all of it.
        return Moment(time=time if re.search("[.,][0-9]", value) else time + self._rest_of_second)


class BoundType(MomentType):
    """A flag's value that names the last moment before a seq, a time, or a time ago."""

    _rest_of_second = 0

    def convert(
        self, value: str, param: click.Parameter | None, ctx: click.Context | None
    ) -> Moment:
        """Return the moment just before the one that the text names."""
        at = super().convert(value, param, ctx)
        return Moment(seq=at.seq - 1) if at.time == END.time else Moment(time=at.time - 1)


def as_parameter(at: Moment | None) -> str | None:
    """Return a moment as claim-api's query parameters spell it."""
    if at is None:
        return None
    return (
        str(at.seq)
        if at.time == END.time
        else datetime.fromtimestamp(at.time / 1000, UTC).isoformat()
    )
