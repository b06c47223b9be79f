"""An audit on one screen. Long lists are cut short, and the other forms have them whole."""

from collections.abc import Sequence

from moorage_cli import output
from moorage_cli.reports import findings
from moorage_ledger.planning.report import Report
from moorage_schemas.text import listed, plural

_MOST_CASES = 3
_MOST_ROWS = 6


def show(report: Report) -> None:
    """Print a report."""
    output.say(
        f"{plural(report.nodes, 'node')}, of which {report.whole_nodes_free} wholly free, and "
        f"{plural(report.pods, 'running pod')}.\n"
    )
    for headline, cases in findings.findings(report):
        _section(headline, cases)
    if not report.classes:
        output.say("No DeviceClass matches any device, and no node has a device plugin.")
        return
    _devices(report)
    output.say(findings.gain(report))
    if report.advice:
        output.say("Moves that gain the most, each after those before it:")
        for each in report.advice:
            output.say(f"  {findings.advised(each)}")


def _devices(report: Report) -> None:
    rows = [
        (
            each.name,
            each.total,
            each.used,
            each.free,
            each.usable,
            ", ".join(f"{b.nodes} x {b.size}" for b in room.blocks[:8]),
        )
        for each, room in zip(report.classes, report.room, strict=True)
    ]
    _table(("CLASS", "TOTAL", "USED", "FREE", "USABLE", "NODES x USABLE"), rows)
    main = report.classes[0].name
    output.say(findings.largest_job(report.room[0], report.label))
    if teams := [f"{t.namespace} {t.devices:g}" for t in report.teams if t.device_class == main]:
        output.say(f"Held by: {listed(teams, _MOST_ROWS)}.")
    output.say()
    domains = [
        (domain.value or "(none)", domain.nodes, domain.whole_nodes_free, c.total, c.free, c.usable)
        for domain in report.domains
        for c in domain.classes
        if c.name == main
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
