"""Reads a moment of the ledger as people type it: a seq, a time, or a time ago."""

import re
from datetime import date, datetime, timedelta, tzinfo
from fractions import Fraction

from moorage_schemas.meta import Moment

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


def read(value: str, now: int, local: tzinfo | None = None, rest_of_second: int = 999) -> Moment:
    """Return the moment that a text names, or raise `ValueError` with the forms that it may have.

    A time that names no zone is in `local`, or else in this machine's.
    """
    text = " ".join(value.split())
    if seq := _SEQ.fullmatch(text):
        return Moment(seq=int(re.sub("[^0-9]", "", seq[1])))
    if (age := age_of(text)) is not None:
        return Moment(time=max(0, now - age))
    try:
        time = round(_time(text, now, local).timestamp() * 1000)
    except (ValueError, OverflowError):
        raise ValueError(f"must be {_FORMS}; {value!r} is none") from None
    # Times are shown in whole seconds, and one that is copied from there means all of it.
    return Moment(time=time if re.search("[.,][0-9]", text) else time + rest_of_second)


def age_of(text: str) -> int | None:
    """Return the milliseconds of an age such as `1h30m` or `5 minutes ago`, if the text is one."""
    if text.lower() == "now":
        return 0
    amounts = _AMOUNT.findall(age["amounts"]) if (age := _AGE.fullmatch(text)) else []
    if not amounts or any(unit.lower() not in _UNITS for _, unit in amounts):
        return None
    return round(1000 * sum(Fraction(number) * _UNITS[unit.lower()] for number, unit in amounts))


def _time(text: str, now: int, local: tzinfo | None) -> datetime:
    """Return a date, a time of day or both. A time alone is the last one that has passed."""
    typed = _CLOCK.fullmatch(text)
    if not (typed and (typed["day"] or typed["hour"])):
        return _in_zone(datetime.fromisoformat(text), local)
    hour, day = int(typed["hour"] or 0), (typed["day"] or "").lower()
    if half := typed["half"]:
        hour = datetime.strptime(f"{hour} {half}", "%I %p").hour
    zone = re.sub("(?i)z|utc|gmt", "Z", typed["zone"] or "")

    def on(day: date) -> datetime:
        time = datetime.fromisoformat(f"{day}T{hour:02}{typed['rest'] or ':00'}{zone}")
        return _in_zone(time, local)

    if day[:1].isdigit():
        return on(date(*map(int, re.split("[-/]", day))))
    today = datetime.fromtimestamp(now / 1000, on(date.min).tzinfo).date()
    is_yesterday = day == "yesterday" or (not day and on(today).timestamp() * 1000 > now)
    return on(today - timedelta(days=1) if is_yesterday else today)


def _in_zone(time: datetime, local: tzinfo | None) -> datetime:
    return time if time.tzinfo else time.replace(tzinfo=local)
