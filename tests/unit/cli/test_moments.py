"""Moments as people type them."""

import time
from datetime import datetime

import click
import pytest

from moorage_cli import moments
from moorage_schemas.meta import Moment, milliseconds

NOW = "2026-12-25T16:00:00+01:00"


@pytest.fixture(autouse=True)
def _in_berlin(monkeypatch):
    monkeypatch.setattr(moments, "now", lambda: milliseconds(NOW))
    with monkeypatch.context() as zone:
        zone.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


def read(text):
    return moments.InstantType().convert(text, None, None)


@pytest.mark.parametrize(
    "text", ["1200", "#1200", "1,200", "#1,200", "1 200", "seq 1200", " 1200 "]
)
def test_seqs(text):
    assert read(text) == Moment(seq=1200)


@pytest.mark.parametrize(
    ("text", "seconds"),
    {
        "now": 0,
        "90s": 90,
        "-15m": 900,
        "1h30m": 5400,
        "1h 30m": 5400,
        "1.5h": 5400,
        "1w": 604800,
        "5m ago": 300,
        "2 Days ago": 172800,
        "5 Min": 300,
        "1\xa0h": 3600,
    }.items(),
)
def test_ages(text, seconds):
    assert read(text) == Moment(time=milliseconds(NOW) - 1000 * seconds)


@pytest.mark.parametrize(
    ("text", "meant"),
    {
        "15:10": "2026-12-25T15:10+01:00",
        "9:05:07": "2026-12-25T09:05:07+01:00",
        "17:10": "2026-12-24T17:10+01:00",
        "3pm": "2026-12-25T15:00+01:00",
        "12:30 AM": "2026-12-25T00:30+01:00",
        "14:10Z": "2026-12-25T14:10Z",
        "15:10 UTC": "2026-12-24T15:10Z",
        "today": "2026-12-25T00:00+01:00",
        "yesterday at 15:10": "2026-12-24T15:10+01:00",
        "2026-12-25 15:10": "2026-12-25T15:10+01:00",
        "2026/7/1 15:10": "2026-07-01T15:10+02:00",
        "2026-12-22": "2026-12-22T00:00+01:00",
        "2026-12-22T09:30:00.250Z": "2026-12-22T09:30:00.250Z",
        "2026-12-22 09:30:00 -0800": "2026-12-22T17:30Z",
        "20261222T093000Z": "2026-12-22T09:30Z",
    }.items(),
)
def test_times(text, meant):
    assert read(text) == Moment(time=datetime.fromisoformat(meant).timestamp() * 1000)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "1,20",
        "1.200",
        "25:00",
        "13pm",
        "01/02/2026",
        "2026-02-30",
        "1M",
        "1y",
        "ago",
        "Z",
        "1h" * 40 + "!",
    ],
)
def test_what_is_unclear_is_refused(text):
    with pytest.raises(click.BadParameter, match="such as 15:10"):
        read(text)
