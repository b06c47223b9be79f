"""The console of a cell whose stores are out of reach, or hold only the end of its history."""

from urllib.parse import urlsplit

from playwright.sync_api import expect

from tests.infra import browser, consoles, servers
from tests.infra.cell import Cell
from tests.infra.processes import free_port, until
from tests.infra.relay import Relay
from tests.support import dumps, objects
from tests.support.ledgers import moorage

PODS = "/api/v1/namespaces/default/pods"


def fleet_in(folder):
    fleet = objects.device_class(), objects.node("one"), objects.gpus("one", 1), objects.template()
    return dumps.write(folder / "fleet.json", *fleet)


def test_a_server_that_has_lost_touch_with_the_ledger_is_not_called_live(kafka, postgres, tmp_path):
    port = urlsplit(postgres).port
    with (
        Relay(port) as relay,
        Cell(tmp_path, kafka, postgres.replace(f":{port}", f":{relay.port}")) as cell,
    ):
        cell.up("--no-agent", "-f", fleet_in(tmp_path))
        with browser.browser() as chromium, consoles.page_of(chromium) as page:
            consoles.sign_in(page, cell)
            expect(page.locator("#node h2")).to_have_text("one")
            expect(page.locator("#latest")).to_have_text("● Live")

            relay.state = "refusing"
            problem = page.locator("#problem")
            expect(problem).to_contain_text("The server has lost touch with the ledger: Postgres")
            expect(problem).to_contain_text(". This page was last up to date at")
            expect(page.locator("#latest")).to_have_text("Stale")
            expect(page.locator("#node h2")).to_have_text("one")

            relay.state = "open"
            expect(page.locator("#latest")).to_have_text("● Live", timeout=120_000)
            expect(problem).to_be_empty()


def test_a_server_that_has_lost_kafka_is_not_called_live(postgres, tmp_path):
    port = free_port()
    with (
        servers.kafka_broker(port) as broker,
        Cell(tmp_path, f"127.0.0.1:{port}", postgres) as cell,
    ):
        cell.up("--no-agent", "-f", fleet_in(tmp_path))
        with browser.browser() as chromium, consoles.page_of(chromium) as page:
            consoles.sign_in(page, cell)
            expect(page.locator("#latest")).to_have_text("● Live")

            broker.kill()
            expect(page.locator("#problem")).to_contain_text("has lost touch with the ledger.")
            expect(page.locator("#latest")).to_have_text("Stale")

            broker.start()
            expect(page.locator("#latest")).to_have_text("● Live", timeout=120_000)


def test_an_archived_cell_says_where_its_history_starts(tmp_path):
    with Cell(tmp_path) as cell:
        up = cell.up("--no-agent", "-f", fleet_in(tmp_path))
        cell.http("POST", PODS, objects.pod("old", "one-gpu"))
        cell.wait_until_placed("old")
        cell.http("POST", PODS, objects.pod("patient", "one-gpu"))
        cell.wait_until_waiting("patient")
        up.stop()
        moorage("archive", "--data", cell.data, "--before", "0s", "--to", tmp_path / "archive")
        cell.up("--no-agent")
        span = "/moorage/v1/console/span"
        first = until(lambda: cell.get(span)["first"], "the read models to follow the archive")
        start = f"The history here starts at seq {first}."

        with browser.browser() as chromium, consoles.page_of(chromium) as page:
            token = (cell.data / "token").read_text()
            consoles.sign_in(page, cell, f"{token}&at=1")
            expect(page.locator("#bad-moment")).to_contain_text(f"here starts at seq {first}.")
            consoles.expect_status(page, consoles.status_of(cell))
            expect(page.locator("#slider")).to_have_attribute("min", str(first))
            expect(page.locator("#waiting .why")).to_contain_text("As of")
            consoles.find(page, "old")
            expect(page.locator("#history .empty")).to_have_text(start)
            consoles.show(page, "Work")
            expect(page.locator("#preemptions .empty")).to_have_text(f"None since seq {first}.")

            cell.http("DELETE", f"{PODS}/old")
            expect(page.locator("#history .steps li").last).to_have_text(start)
            expect(page.locator("#running .job")).to_contain_text(["patient"])
            consoles.enter(page, "#moment", "5h")
            consoles.expect_seq(page, first)
            expect(page.locator("#running .job")).to_contain_text(["old"])
