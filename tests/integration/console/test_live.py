"""The console of a running cell, in headless Chromium."""

import signal

import pytest
from playwright.sync_api import expect

from tests.infra import consoles
from tests.infra.cell import Cell, token_of
from tests.infra.consoles import enter, expect_seq, expect_status, find, show, sign_in
from tests.support import dumps, objects
from tests.support.queues import queue

PODS = "/api/v1/namespaces/{}/pods"
TEAMS = ("ours", "rivals")


@pytest.fixture(scope="module")
def cell(tmp_path_factory):
    folder = tmp_path_factory.mktemp("live")
    fleet = [objects.device_class(), objects.node("one"), objects.gpus("one", 2)]
    for team in TEAMS:
        fleet += (
            objects.manifest("Namespace", team),
            objects.template(namespace=team),
            queue(team, 1),
        )
    with Cell(folder) as cell:
        cell.admit([{"name": "ours", "role": "tenant", "namespaces": ["ours"]}])
        cell.process = cell.up("--no-agent", "-f", dumps.write(folder / "fleet.json", *fleet))
        for team, name in (("ours", "early"), ("rivals", "secret")):
            cell.http("POST", PODS.format(team), objects.pod(name, "one-gpu", namespace=team))
            cell.wait_until_placed(name, team)
        yield cell


def test_it_asks_for_the_token_and_follows_changes(page, cell):
    token, url = (cell.data / "token").read_text(), f"https://127.0.0.1:{cell.port}/console"
    cell.process.wait_for(lambda: url in cell.process.output(), "the console's address")
    assert token not in cell.process.output()
    assert "default-src 'none'" in page.goto(url).headers["content-security-policy"]
    enter(page, "#token", "wrong")
    expect(page.locator("#refused")).to_have_text("That token was refused.")
    enter(page, "#token", token)
    expect(page.locator(".device")).to_have_text(["gpu-0early", "gpu-1secret"])

    enter(page, "#moment", "soon")
    expect(page.locator("#bad-moment")).to_contain_text("a time such as 15:10")
    cell.http("POST", PODS.format("ours"), objects.pod("late", "one-gpu", namespace="ours"))
    expect(page.locator("#waiting")).to_contain_text("ours/late")
    expect(page.locator("#latest")).to_have_text("● Live")
    expect_status(page, consoles.status_of(cell))
    show(page, "Queues")
    expect(page.locator("#queues tbody td.waiting")).to_have_text(["1", "0"])
    enter(page, "#moment", "5h")
    expect_seq(page, 0)
    cell.http("DELETE", PODS.format("ours") + "/late")

    for route in ("span", "view", "history?kind=Node&name=one", "find", "chart", "preemptions"):
        path = f"/moorage/v1/console/{route}"
        assert cell.http("GET", path).status == 200
        assert cell.http("GET", path, Authorization="").status == 401
        assert cell.http("POST", path, {}).status == 405
    assert cell.http("GET", "/moorage/v1/console/view?at=soon").status == 400
    assert cell.http("GET", "/console/../routes.py", Authorization="").status == 404


def test_a_server_that_stands_still_is_not_called_live(page, cell):
    sign_in(page, cell)
    expect(page.locator("#latest")).to_have_text("● Live")
    cell.process.child.send_signal(signal.SIGSTOP)
    try:
        expect(page.locator("#problem")).to_contain_text(
            "does not answer. This page was last up to"
        )
        expect(page.locator("#latest")).to_have_text("Stale")
    finally:
        cell.process.child.send_signal(signal.SIGCONT)
    expect(page.locator("#latest")).to_have_text("● Live")
    expect(page.locator("#problem")).to_be_empty()


def test_a_tenant_sees_its_own_work_and_nothing_of_the_tabs_last_user(page, cell):
    sign_in(page, cell)
    find(page, "secret")
    expect(page.locator("#history h2")).to_have_text("pod rivals/secret")
    sign_in(page, cell, token_of("ours"))
    expect(page.locator(".device")).to_have_text(["gpu-0early", "gpu-1held by another team"])
    page.go_back()
    expect(page.locator("#history h2")).to_have_text("Latest changes")
    show(page, "Work")
    expect(page.locator("#running .job")).to_contain_text(["ours/early"])
    show(page, "Queues")
    expect(page.locator("#queues tbody th button")).to_have_text(["ours"])
    assert not [word for word in ("secret", "rivals") if word in page.content() + page.url]
    page.click("#sign-out")
    expect(page.locator("#token")).to_be_visible()
    assert "early" not in page.content()
