"""An audit as one HTML page, which has no script and loads nothing."""

from collections.abc import Iterator
from importlib.resources import files
from xml.etree.ElementTree import Element, tostring

from moorage_cli.reports import findings
from moorage_cli.reports.markup import Bar, cases, chart, figure, legend, tag
from moorage_ledger.planning.report import Block, Devices, Report
from moorage_schemas.text import plural

_TITLE = "Moorage audit"
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_STATES = {
    "used": "In use",
    "usable": "Usable now",
    "stranded": "Stranded for want of CPU or memory",
    "other": "Not available",
}
_TERMS = (
    "A device is usable if it is free, and its node takes pods and has CPU and memory left.",
    "A node is wholly free if it takes pods and has devices, and none of them is held.",
    "A pod's devices are further apart than need be if this fleet, emptied, could give it closer "
    "ones: on one PCIe root, NUMA node or package.",
    "The comparison places the pods that run now again, oldest first, on the emptied fleet. It "
    "knows nothing of pods that have ended, so a fleet that has run for long may gain less.",
    "All figures count devices, nodes and pods. Nothing here measures or predicts a job's speed.",
)


def html(report: Report) -> str:
    """Return a report as a page. It is ASCII, so that it reads the same wherever it is saved."""
    style = Element("style")
    style.text = files(__package__).joinpath("page.css").read_text("ascii")
    head = tag(
        "head",
        Element("meta", charset="utf-8"),
        Element("meta", name="viewport", content="width=device-width, initial-scale=1"),
        Element("meta", {"http-equiv": "Content-Security-Policy", "content": _POLICY}),
        tag("title", _TITLE),
        style,
    )
    page = Element("html", lang="en")
    page.extend([head, tag("body", *_body(report))])
    text = tostring(page, "unicode", "html").encode("ascii", "xmlcharrefreplace").decode()
    return f"<!DOCTYPE html>\n{text}"


def _body(report: Report) -> Iterator[Element]:
    when = report.time.replace("T", " ").replace("Z", " UTC")
    yield tag("header", tag("h1", _TITLE), tag("p", f"{findings.size(report)} Made on {when}."))
    if report.classes:
        yield _figures(report)
        yield tag("section", *_gain(report))
    yield tag("section", *_findings(report))
    if report.advice:
        moves = (tag("li", findings.advised(each)) for each in report.advice)
        caution = "Each counts on those before it. They are advice: nothing has been moved."
        heading = tag("h2", "Moves that gain the most")
        yield tag("section", heading, tag("p", caution), tag("ol", *moves))
    yield tag("section", *_classes(report))
    if report.classes:
        yield tag("section", *_main_class(report))
    terms = tag("ul", *(tag("li", each) for each in _TERMS))
    yield tag("footer", tag("h2", "How to read this"), terms)


def _figures(report: Report) -> Element:
    main, several = report.classes[0], plural(report.multi_device_pods, "pod")
    waiting = sum(len(each.pods) for each in report.waiting)
    return tag(
        "div",
        figure(main.usable, f"of {main.total:,} {main.name} are usable now"),
        figure(report.whole_nodes_free, f"of {plural(report.nodes, 'node')} wholly free"),
        figure(report.improvable, f"of {several} with several devices could have them closer"),
        figure(waiting, f"of {plural(report.pods + waiting, 'pod')} waiting"),
        style="figures",
    )


def _gain(report: Report) -> Iterator[Element]:
    yield tag("h2", "What placement could gain")
    yield tag("p", findings.gain(report))
    compared = {
        "Nodes wholly free": (report.whole_nodes_free, report.repacked.whole_nodes_free),
        "Pods further apart than need be": (report.improvable, report.repacked.misaligned),
    }
    for heading, (now, then) in compared.items():
        yield tag("h3", heading)
        repacked = Bar("Placed by Moorage", {"used": then}, f"{then:,}")
        yield chart([Bar("Now", {"now": now}, f"{now:,}"), repacked])


def _findings(report: Report) -> Iterator[Element]:
    yield tag("h2", "Findings, the worst first")
    found = list(findings.findings(report))
    if not found:
        yield tag("p", "No pod waits or is badly aligned, and no device is held in vain.")
    for headline, texts in found:
        yield tag("h3", headline)
        yield from cases(texts)


def _classes(report: Report) -> Iterator[Element]:
    yield tag("h2", "Devices by class")
    if not report.classes:
        yield tag("p", findings.NO_DEVICES)
        return
    yield legend(_STATES)
    yield chart([_stacked(each.name, each) for each in report.classes])


def _main_class(report: Report) -> Iterator[Element]:
    name, room = report.classes[0].name, report.room[0]
    yield tag("h2", f"{name} in detail")
    yield tag("h3", "Usable, by how many a node has")
    yield tag("p", findings.largest_job(room, report.label))
    yield chart([_of_block(each) for each in room.blocks])
    if domains := findings.by_domain(report):
        yield tag("h3", f"By {report.label}")
        yield legend(_STATES)
        yield chart([_stacked(domain.value or "(none)", devices) for domain, devices in domains])
    if teams := [each for each in report.teams if each.device_class == name]:
        yield tag("h3", "In use, by namespace")
        yield chart([Bar(t.namespace, {"used": t.devices}, findings.held(t)) for t in teams])


def _of_block(block: Block) -> Bar:
    devices = block.size * block.nodes
    amount = f"{devices:,} on {plural(block.nodes, 'node')}"
    return Bar(f"In blocks of {block.size}", {"usable": devices}, amount)


def _stacked(name: str, devices: Devices) -> Bar:
    """Return a bar of devices by their state. One that is used and still usable counts as used."""
    parts, left = {}, devices.total
    sizes = {"used": devices.used, "usable": devices.usable, "stranded": devices.stranded}
    for colour, size in sizes.items():
        parts[colour] = min(size, left)
        left -= parts[colour]
    amount = f"{devices.used:,} used, {devices.usable:,} usable of {devices.total:,}"
    return Bar(name, parts | {"other": left}, amount)
