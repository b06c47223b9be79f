"""An audit on one screen. Long lists are cut short, and the other forms have them whole."""

from collections.abc import Sequence

from moorage_cli import output
from moorage_cli.reports import findings
from moorage_ledger.planning.report import Report
from moorage_schemas.text import listed

_MOST_CASES = 3
_MOST_ROWS = 6
_MOST_BLOCKS = 8


def show(report: Report) -> None:
    """Print a report."""
    output.say(f"{findings.size(report)}\n")
    for headline, cases in findings.findings(report):
        _section(headline, cases)
    if not report.classes:
        output.say(findings.NO_DEVICES)
        return
    _devices(report)
    output.say(findings.gain(report))
    if report.advice:
        output.say("Moves that gain the most, each after those before it:")
        for each in report.advice:
            output.say(f"  {findings.advised(each)}")


def _devices(report: Report) -> None:
    rows = []
    for each, room in zip(report.classes, report.room, strict=True):
        blocks = ", ".join(f"{block.nodes} x {block.size}" for block in room.blocks[:_MOST_BLOCKS])
        rows.append((each.name, each.total, each.used, each.free, each.usable, blocks))
    _table(("CLASS", "TOTAL", "USED", "FREE", "USABLE", "NODES x USABLE"), rows)
    main = report.classes[0].name
    output.say(findings.largest_job(report.room[0], report.label))
    if teams := [each for each in report.teams if each.device_class == main]:
        holders = [f"{each.namespace} {findings.held(each)}" for each in teams]
        output.say(f"Held by: {listed(holders, _MOST_ROWS)}.")
    output.say()
    domains = [
        (each.value or "(none)", each.nodes, each.whole_nodes_free, own.total, own.free, own.usable)
        for each, own in findings.by_domain(report)
    ]
    if domains:
        _table((report.label, "NODES", "WHOLLY FREE", main, "FREE", "USABLE"), domains)
        output.say()


def _section(headline: str, cases: Sequence[str]) -> None:
    output.say(headline)
    for case in cases[:_MOST_CASES]:
        output.say(f"  {' '.join(case.split())}")
    output.say(f"  and {len(cases) - _MOST_CASES} more\n" if len(cases) > _MOST_CASES else "")


def _table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    output.table(header, rows[:_MOST_ROWS])
    if len(rows) > _MOST_ROWS:
        output.say(f"and {len(rows) - _MOST_ROWS} more")
