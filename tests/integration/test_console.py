"""The console in headless Chromium: of a recording, and of a live cell."""

import json
import os
import re
import urllib.error
import urllib.request

import pytest
from playwright.sync_api import expect

from tests.infra import browser
from tests.infra.cell import Cell
from tests.support import ledgers, objects, scenarios

MARKUP = "<img src=x onerror=alert(1)>"

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def chromium():
    with browser.browser() as launched:
        yield launched


@pytest.fixture
def page(chromium):
    """Fails the test on a script's error, or on anything that the page's policy had to block."""
    with chromium.new_context(ignore_https_errors=True) as context:
        page, errors = context.new_page(), []
        page.on("pageerror", errors.append)
        page.on("console", lambda m: "Failed to load" in m.text or errors.append(m.text))
        yield page
        assert errors == []


def find(page, text):
    page.fill("#wanted", text)
    page.press("#wanted", "Enter")


def test_a_recording_is_shown_at_any_moment(page, tmp_path):
    core = scenarios.day(tmp_path / "machine", nodes=2, jobs=0)
    odd = objects.gpus("odd", 1)
    odd["spec"]["devices"][0]["attributes"]["pcieRoot"] = {"string": MARKUP}
    core.create(odd)
    for each in (*scenarios.job("first", "vision", 5), *scenarios.job("second", "speech", 5)):
        core.create(each)
    for each in scenarios.job("late", "research", 4):
        core.create(each)
    while_waiting = core.state.seq
    core.wait(60)
    core.delete("Pod", "first", "vision")
    file, scratch = ledgers.write(tmp_path / "ledger", core.records), tmp_path / "scratch"
    written = file.read_bytes()
    scratch.mkdir()

    with scenarios.Served(
        tmp_path, "--file", file, env=os.environ | {"TMPDIR": str(scratch)}
    ) as served:
        page.goto(served.url())
        expect(page.locator("#waiting")).to_contain_text("No pod waits")
        assert page.url == served.url().partition("#")[0]
        expect(page.locator(".device.held", has_text="late")).to_have_count(6)
        expect(page.locator(".cpu.held")).to_have_count(24)
        find(page, "research/late")
        expect(page.locator("#history")).to_contain_text("After pod vision/first deleted, by admin")

        page.locator("#slider").fill(str(while_waiting))
        expect(page.locator("#waiting")).to_contain_text(re.compile("research/late.*Held by", re.S))
        expect(page.locator(".device.held", has_text="first")).to_have_count(7)
        expect(page.locator("#history")).not_to_contain_text("placed on")
        page.click("#forward")
        expect(page.locator("#place")).to_contain_text(f"seq {while_waiting + 1} of")
        page.fill("#moment", "2027-01-15 08:00:30")
        page.press("#moment", "Enter")
        expect(page.locator("#place")).to_contain_text(f"seq {while_waiting} of")
        page.click("#play")
        expect(page.locator("#latest")).to_have_attribute("aria-pressed", "true")

        page.locator("#map").click(position={"x": 250, "y": 30})
        expect(page.locator("#node h2")).to_have_text("gpu-02")
        page.keyboard.press("ArrowRight")
        expect(page.locator(".root h5")).to_have_text([MARKUP])
        page.hover(".device")
        expect(page.locator("#tip")).to_contain_text(MARKUP)

        with pytest.raises(urllib.error.HTTPError, match="401"):
            urllib.request.urlopen(page.url.replace("/console/", "/moorage/v1/console/view"))
        assert list(scratch.iterdir())
    assert not list(scratch.iterdir())
    assert file.read_bytes() == written


def test_a_live_cell_asks_for_the_token_and_follows_changes(page, tmp_path):
    fleet = objects.as_list(
        objects.device_class(), objects.node("one"), objects.gpus("one", 1), objects.template()
    )
    (tmp_path / "fleet.json").write_text(json.dumps(fleet))
    with Cell(tmp_path) as cell:
        up = cell.up("--no-agent", "-f", tmp_path / "fleet.json")
        token, url = (cell.data / "token").read_text(), f"https://127.0.0.1:{cell.port}/console"
        up.wait_for(lambda: url in up.tail(), "the console's address")
        assert token not in up.tail()

        assert "default-src 'none'" in page.goto(url).headers["content-security-policy"]
        page.fill("#token", "wrong")
        page.press("#token", "Enter")
        expect(page.locator("#refused")).to_have_text("That token was refused.")
        page.fill("#token", token)
        page.press("#token", "Enter")
        expect(page.locator(".device")).to_have_text("gpu-0free")

        for name in ("early", "late"):
            cell.http("POST", "/api/v1/namespaces/default/pods", objects.pod(name, "one-gpu"))
        expect(page.locator(".device")).to_have_text("gpu-0early")
        expect(page.locator("#waiting")).to_contain_text("Held by pod default/early")
        page.reload()
        expect(page.locator(".device")).to_have_text("gpu-0early")
        page.click("#sign-out")
        expect(page.locator("#token")).to_be_visible()

        for route in ("span", "view", "history?kind=Node&name=one"):
            path = f"/moorage/v1/console/{route}"
            assert cell.http("GET", path).status == 200
            assert cell.http("GET", path, Authorization="").status == 401
            assert cell.http("POST", path, {}).status == 405
        assert cell.http("GET", "/moorage/v1/console/view?at=soon").status == 400
        assert cell.http("GET", "/console/../routes.py", Authorization="").status == 404
