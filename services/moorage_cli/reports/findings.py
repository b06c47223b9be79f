"""What an audit has found, in sentences, the worst first. The screen and the page share them."""

from collections.abc import Iterator
from typing import NamedTuple

from moorage_ledger.planning.report import (
    Advice,
    Devices,
    Domain,
    Misaligned,
    NamespaceUse,
    Report,
    Room,
)
from moorage_schemas.text import listed, plural
from moorage_solver.levels import BY_NAME

NO_DEVICES = "No DeviceClass matches any device, and no node has a device plugin."


class Finding(NamedTuple):
    """One kind of fault, and each case of it."""

    headline: str
    cases: list[str]


def size(report: Report) -> str:
    """Say how large a fleet is."""
    free = f", of which {report.whole_nodes_free} wholly free," if report.classes else ""
    return f"{plural(report.nodes, 'node')}{free} and {plural(report.pods, 'running pod')}."


def findings(report: Report) -> Iterator[Finding]:
    """Yield what is wrong with a fleet."""
    if twice := report.held_twice:
        yield Finding(f"Held twice: {plural(len(twice), 'device')}.", twice)
    if report.waiting:
        pods = sum(len(each.pods) for each in report.waiting)
        cases = [f"{listed(each.pods, 2)}: {each.cause}" for each in report.waiting]
        yield Finding(f"Waiting: {plural(pods, 'pod')}.", cases)
    if report.misaligned:
        yield Finding(_apart(report), list(map(_misaligned, report.misaligned)))
    if report.unowned:
        devices = plural(sum(len(each.devices) for each in report.unowned), "device")
        cases = [f"claim {each.claim}: {listed(each.devices, 2)}" for each in report.unowned]
        yield Finding(f"Held by nobody's pod: {devices}.", cases)
    if stranded := [f"{each.stranded} {each.name}" for each in report.classes if each.stranded]:
        cases = [
            f"{s.node}: {s.devices} {s.device_class}, for want of {s.lacks}"
            for s in report.stranded
        ]
        yield Finding(f"Free, but stranded: {listed(stranded)}.", cases)


def largest_job(room: Room, label: str) -> str:
    """Say how large a job of one class could start now."""
    if not room.largest_pod:
        return f"No pod that takes {room.device_class} could start now."
    within = f", {room.pods_in_one_domain} of them within one {label}" if label else ""
    each = f"{room.largest_pod} {room.device_class}"
    return f"The largest pods that could start now have {each}: {room.pods} such{within}."


def by_domain(report: Report) -> list[tuple[Domain, Devices]]:
    """Return each domain that has devices of the main class, with those."""
    main = report.classes[0].name
    return [(each, own) for each in report.domains for own in each.classes if own.name == main]


def held(team: NamespaceUse) -> str:
    """Say how many devices a namespace holds, where a share is a part of one."""
    return f"{team.devices:.3f}".rstrip("0").rstrip(".")


def gain(report: Report) -> str:
    """Say what the fleet would look like if Moorage had placed the same pods."""
    repacked = report.repacked
    whole, apart = plural(repacked.whole_nodes_free, "node"), plural(repacked.misaligned, "pod")
    text = (
        f"Had Moorage placed the same pods: {whole} wholly free (now {report.whole_nodes_free}), "
        f"and {apart} further apart than need be (now {report.improvable})."
    )
    if repacked.unplaced:
        text += f" In that order {plural(repacked.unplaced, 'pod')} would have had to wait."
    return text


def advised(advice: Advice) -> str:
    """Say what some moves gain and cost."""
    moves = listed([f"{each.pod} from {each.source} to {each.to}" for each in advice.moves], 3)
    return f"{advice.gain}, by restarting {plural(advice.devices, 'device')}: {moves}"


def _misaligned(case: Misaligned) -> str:
    better = f"one {BY_NAME[case.possible].words} is possible"
    verdict = "no better place exists on this fleet" if case.possible == case.aligned else better
    return f"{case.pod} on {case.node}: spread over {case.spread}; {verdict}"


def _apart(report: Report) -> str:
    several = f"of {plural(report.multi_device_pods, 'pod')} with several devices"
    if report.improvable:
        return f"Further apart than they need be: {report.improvable} {several}."
    return f"Spread out, though no better place exists: {len(report.misaligned)} {several}."
