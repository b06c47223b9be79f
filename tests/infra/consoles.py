"""Drives the console's page. Every helper waits for a condition, and none for a time."""

import json
from contextlib import contextmanager

from playwright.sync_api import expect

expect.set_options(timeout=30_000)


@contextmanager
def page_of(chromium, width=1500):
    """Fails on a script's error, on what the page's policy blocks, and on calls to other hosts."""
    size = {"width": width, "height": 900}
    with chromium.new_context(ignore_https_errors=True, viewport=size) as context:
        page, errors = context.new_page(), []
        page.on("pageerror", errors.append)
        page.on("console", lambda m: "Failed to load" in m.text or errors.append(m.text))
        page.on("request", lambda r: "://127.0.0.1:" in r.url or errors.append(r.url))
        yield page
        assert errors == []


def sign_in(page, cell, token=None):
    token = token or (cell.data / "token").read_text()
    page.goto(f"https://127.0.0.1:{cell.port}/console/#token={token}")


def enter(page, box, text):
    page.fill(box, text)
    page.press(box, "Enter")


def find(page, text):
    enter(page, "#wanted", text)


def show(page, view):
    tab = page.locator("nav").get_by_role("button", name=view)
    tab.click()
    expect(tab).to_have_attribute("aria-pressed", "true")


def expect_seq(page, seq):
    expect(page.locator("#place")).to_contain_text(f"seq {seq:,} of")


def status_of(cell):
    return json.loads(cell.moorage("status", "-o", "json").stdout)


def expect_status(page, status):
    """Expect the page to have each number of an answer of `moorage status -o json`."""
    texts = []
    for each in status["classes"]:
        idle = each["free"] - each["usable"]
        counts = f"{each['usable']} free of {each['total']}{each['used']} used"
        gone = sum(device["deviceClass"] == each["name"] for device in status["unpublished"])
        more = f" · {idle} more idle" * bool(idle)
        texts.append(
            each["name"] + counts + more + f" · {gone} held, and no longer published" * bool(gone)
        )
    expect(page.locator(".class")).to_have_text(texts)
    totals = status["nodes"], status["pods"]["placed"], status["pods"]["waiting"]
    expect(page.locator("#totals div:not(:last-child) dd")).to_have_text(list(map(str, totals)))
