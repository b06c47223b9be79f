"""The page of `audit -o html`, in headless Chromium."""

import json

import msgspec
import pytest

from moorage_cli.reports.page import html
from moorage_ledger.planning.report import Report
from tests.infra.browser import browser
from tests.support import dumps, objects

MARKUP = "</style></li><img src=x onerror=alert(1)>\"'&amp;é"


@pytest.fixture(scope="module")
def chromium():
    with browser() as launched:
        yield launched


@pytest.fixture
def shown(chromium, tmp_path):
    """Opens a page from a file. It must load nothing else, and break none of its own policy."""
    with chromium.new_context() as context:
        page, opened, asked, complaints = context.new_page(), [], [], []
        page.on("request", lambda request: asked.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))

        def show(text):
            (tmp_path / "audit.html").write_text(text, "ascii")
            opened.append((tmp_path / "audit.html").as_uri())
            page.goto(opened[-1])
            return page

        yield show
    assert (asked, complaints) == (opened, [])


def troubled():
    """A fleet with something in each part of a report."""
    own = {"driver": objects.DRIVER, "device_class": "gpu"}
    manifests = [objects.device_class(), objects.pod("large", requests={"cpu": "99"})]
    for node, cpu in ("a", "8"), ("b", "32"), ("c", "32"):
        manifests += [objects.node(node, {dumps.RACK: node}, cpu=cpu), objects.gpus(node, 4)]
        manifests += dumps.holding(f"team/on-{node}", node, ["gpu-0"], **own)
    return [*manifests, dumps.holding("team/gone", "a", ["gpu-0"], **own)[0]]


def audited(manifests, form):
    return dumps.run("audit", "--on", "-", "-o", form, stdin=manifests).stdout


def with_markup(value):
    if isinstance(value, dict):
        return {name: with_markup(each) for name, each in value.items()}
    if isinstance(value, list):
        return list(map(with_markup, value))
    return value + MARKUP if isinstance(value, str) else value


def test_names_with_markup_in_them_stay_text(shown):
    report = json.loads(audited(troubled(), "json"))
    report["misaligned"] = [dict.fromkeys(("pod", "node", "spread"), "x")]
    reports = report, with_markup(report)
    for each in reports:  # the names of levels are Moorage's own
        each["misaligned"][0] |= {"aligned": "node", "possible": "numa"}
    plain, marked = (html(msgspec.convert(each, Report)) for each in reports)
    page = shown(marked)

    assert page.locator("img, script").count() == 0
    assert marked.count("<") == plain.count("<")
    assert f"team{MARKUP}" in page.inner_text("body")


def test_the_page_says_what_the_screen_does(shown):
    text = shown(audited(troubled(), "html")).inner_text("body")
    lines = map(str.strip, audited(troubled(), "table").splitlines())
    sentences = [each for each in lines if ": " in each and not each.startswith("Held by:")]

    assert len(sentences) > 8
    assert [each for each in sentences if each not in text] == []


@pytest.mark.parametrize("width", [360, 1200])
def test_the_bars_are_to_scale_and_nothing_overflows(shown, width):
    dump = dumps.four_racks()
    page = shown(audited(dump.manifests, "html"))
    page.set_viewport_size({"width": width, "height": 800})
    bar = page.locator("section", has_text="Devices by class").locator(".bar").first
    free = bar.locator(".usable").bounding_box()["width"] / bar.bounding_box()["width"]

    assert free == pytest.approx(sum(dump.free().values()) / 480, abs=0.005)
    assert page.evaluate("document.documentElement.scrollWidth") <= width
