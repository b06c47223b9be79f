"""The value SEQ|TIME, as people type it. Every command reads its moments here."""

import re
from datetime import UTC, date, datetime, timedelta
from fractions import Fraction

import click

from moorage_schemas.meta import END, Moment, timestamp
from moorage_service.clock import now

_UNITS = {
    spelling: seconds
    for seconds, spellings in {
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86400: "d day days",
        604800: "w wk week weeks",
    }.items()
    for spelling in spellings.split()
}
_SEQ = re.compile(r"(?:#|seq)? ?([0-9]{1,18}|[0-9]{1,3}(?:[,_ ][0-9]{3}){1,5})", re.IGNORECASE)
# A capital M is left out, since some mean months by it.
_AMOUNT = re.compile(r"([0-9]{1,9}(?:\.[0-9]{1,9})?) ?(?!M(?![iI]))([a-zA-Z]+) ?")
_AGE = re.compile(rf"-?(?P<amounts>(?:{_AMOUNT.pattern})+?)(?:ago)?")
_CLOCK = re.compile(
    r"(?P<day>today|yesterday|[0-9]{4}[-/][0-9]{1,2}[-/][0-9]{1,2})?(?:(?:^|[ t]|, | at )"
    r"(?P<hour>[0-9]{1,2})(?P<rest>(?::[0-9]{2}){1,2}(?:[.,][0-9]+)?|(?= ?[ap]m))"
    r" ?(?P<half>[ap]m)?)? ?(?P<zone>z|utc|gmt|[+-][0-9]{2}(?::?[0-9]{2})?)?",
    re.IGNORECASE,
)
_FORMS = (
    "a sequence number such as 1200, a time such as 15:10 or 2026-12-25 15:10, "
    "or an age such as 1h30m, in s, m, h, d or w"
)


class MomentType(click.ParamType[Moment]):
    """A flag's value that names a moment of the ledger: a seq, a time, or a time ago."""

    name = "SEQ|TIME"
    _rest_of_second = 999

    def convert(
        self, value: str, param: click.Parameter | None, ctx: click.Context | None
    ) -> Moment:
        """Return the moment that the text names."""
        text = " ".join(value.split())
        if seq := _SEQ.fullmatch(text):
            return Moment(seq=int(re.sub("[^0-9]", "", seq[1])))
        if (age := _age(text)) is not None:
            return Moment(time=max(0, now() - age))
        try:
            time = round(_time(text).timestamp() * 1000)
        except (ValueError, OverflowError):
            raise click.BadParameter(f"must be {_FORMS}; {value!r} is none", ctx, param) from None
        # Times are shown in whole seconds, and one that is copied from there means all of it.
        return Moment(time=time if re.search("[.,][0-9]", text) else time + self._rest_of_second)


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
        length = _age(f"{text}s" if text.isdecimal() else text) or 0
        if text.startswith("-") or text.endswith("ago") or not 1000 <= length < 1000 * 2**31:
            forms = "a number of seconds or a time such as 1h30m, from 1 s to 68 years"
            raise click.BadParameter(f"must be {forms}; {value!r} is none", ctx, param)
        return -(-length // 1000)


def _age(text: str) -> int | None:
    """Return the milliseconds of an age such as `1h30m` or `5 minutes ago`, if the text is one."""
    if text.lower() == "now":
        return 0
    amounts = _AMOUNT.findall(age["amounts"]) if (age := _AGE.fullmatch(text)) else []
    if not amounts or any(unit.lower() not in _UNITS for _, unit in amounts):
        return None
    return round(1000 * sum(Fraction(number) * _UNITS[unit.lower()] for number, unit in amounts))


def _time(text: str) -> datetime:
    """Return a date, a time of day or both. A time alone is the last one that has passed."""
    typed = _CLOCK.fullmatch(text)
    if not (typed and (typed["day"] or typed["hour"])):
        return datetime.fromisoformat(text).astimezone()
    hour, day = int(typed["hour"] or 0), (typed["day"] or "").lower()
    if half := typed["half"]:
        hour = datetime.strptime(f"{hour} {half}", "%I %p").hour
    zone = re.sub("(?i)z|utc|gmt", "Z", typed["zone"] or "")

    def on(day: date) -> datetime:
        return datetime.fromisoformat(f"{day}T{hour:02}{typed['rest'] or ':00'}{zone}")

    if day[:1].isdigit():
        return on(date(*map(int, re.split("[-/]", day))))
    today = datetime.fromtimestamp(now() / 1000, on(date.min).tzinfo).date()
    is_yesterday = day == "yesterday" or (not day and on(today).timestamp() * 1000 > now())
    return on(today - timedelta(days=1) if is_yesterday else today)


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
