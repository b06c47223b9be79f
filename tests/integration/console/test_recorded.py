"""The console of `moorage replay --serve`, in headless Chromium."""

import os
import re
import subprocess
import urllib.error
import urllib.request
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from tests.infra import consoles
from tests.infra.cell import MOORAGE
from tests.infra.consoles import enter, expect_seq, find, show
from tests.infra.processes import free_port
from tests.support import ledgers, scenarios
from tests.support.core import Core
from tests.support.showcase import CLOSED, MARKUP, NICS, RACK, SMALL, A, B, Showcase

# The texts that the map has drawn, since its canvas was last cleared.
_SPY = """{
  const { fillText, scale } = CanvasRenderingContext2D.prototype;
  Object.assign(CanvasRenderingContext2D.prototype, {
    scale(...given) { window.drawn = []; scale.apply(this, given); },
    fillText(...given) { window.drawn.push(given[0]); fillText.apply(this, given); },
  });
}"""


@pytest.fixture(scope="module")
def showcase():
    return Showcase()


@pytest.fixture(scope="module")
def url(showcase, tmp_path_factory):
    folder = tmp_path_factory.mktemp("showcase")
    with scenarios.Served(
        folder, "--file", ledgers.write(folder / "ledger", showcase.records)
    ) as served:
        yield served.url()


@pytest.fixture
def page(page, url):
    page.add_init_script(_SPY)
    page.goto(url)
    expect(page.locator("#node h2")).to_be_visible()
    return page


def open_node(page, name):
    find(page, f"node/{name}")
    expect(page.locator("#history h2")).to_have_text(f"node {name}")
    expect(page.locator("#node h2")).to_have_text(name)


def expect_drawn(page, *texts, but=""):
    condition = (
        "([texts, but]) => texts.every((t) => drawn.includes(t)) && !(but && drawn.includes(but))"
    )
    page.wait_for_function(condition, arg=[texts, but])


def test_counts_are_by_class_and_free_is_what_a_pod_could_get(page, showcase):
    page.locator("#slider").fill(str(showcase.marks["busy"]))
    expect(page.locator(".class")).to_have_text(
        [
            "gpu3 free of 2214 used · 5 more idle",  # of which 2 are cordoned, and 3 lack CPUs
            "example.com/gpu1 free of 43 used",
            "mig3 free of 72 used · 1 more idle",
            "cores0 free of 11 used",
            "nic2 free of 20 used",
        ]
    )
    open_node(page, CLOSED)
    expect(page.locator(".device span")).to_have_text(["node cordoned"] * 2)
    open_node(page, B)
    expect(page.locator(".device", has_text="odd")).to_contain_text("in no class")


def test_nodes_are_grouped_filtered_and_picked_out(page):
    expect(page.locator("#group")).to_have_value(RACK)
    expect_drawn(page, "r1", "11 free", "r2", "ip-10-0-1-7", "ip-10-0-1-18")
    page.select_option("#group", "zone")
    expect_drawn(page, "west", but="r1")
    for state, name, said in (
        ("stranded", SMALL, "3 gpu stranded: too little cpu"),
        ("reserved", A, "reserved for pod speech/patient"),
        ("closed", CLOSED, "cordoned"),
        ("misaligned", A, "aligned: node, could be numa"),
    ):
        page.select_option("#state", state)
        expect_drawn(page, name.partition(".")[0], but="ip-10-0-1-18")
        page.locator("#map").press("Home")
        expect(page.locator("#node")).to_contain_text(re.compile(f"{name}.*{said}"))
    page.select_option("#state", "")
    page.select_option("#team", "vision")
    expect(page.locator("#shown")).to_have_text("2 of 8 nodes")
    page.click(".class:has-text('nic')")
    expect(page.locator("#shown")).to_have_text("0 of 8 nodes")
    page.select_option("#team", "")
    expect(page.locator("#shown")).to_have_text("1 of 8 nodes")


def test_a_node_has_whole_names_cards_shares_and_what_is_unpublished(page):
    open_node(page, A)
    for name in NICS:
        label = page.locator(".device b", has_text=name)
        assert label.evaluate("(e) => e.scrollWidth <= e.clientWidth")
    shared = page.locator(".device", has_text="train-a, twin")
    expect(shared).to_have_count(2)
    tied = [shared.first, *(page.locator(".holders li", has_text=n) for n in ("train-a", "twin"))]
    assert len({each.evaluate("(e) => e.style.getPropertyValue('--colour')") for each in tied}) == 1
    expect(page.locator(".holders li", has_text="ending")).to_contain_text("terminating")
    expect(page.locator(".device.leaving b")).to_have_text(["gpu-2"])

    open_node(page, "mig")
    expect(page.locator(".partitioned h6")).to_have_text(["gpu-0-mig", "gpu-1-mig"])
    first = page.locator(".partitioned").first.locator(".device")
    expect(first).to_have_text(["1g-0sliced", "1g-1free", "2g-0blocked"])
    open_node(page, "cpus")
    expect(page.locator(".device.shared")).to_contain_text("42%")
    assert page.locator(".device .bar i").first.evaluate("(e) => e.style.width") == "21.875%"
    open_node(page, "plugin")
    expect(page.locator("#node .meters")).to_have_text("example.com/gpu3 / 4")
    open_node(page, "lost")
    expect(page.locator(".unpublished")).to_have_text(
        "Held, and no longer publishedvanishingorphan"
    )
    expect(page.locator("#classes")).to_contain_text("1 held, and no longer published")

    open_node(page, B)
    expect(page.locator(".root h5")).to_have_text([MARKUP])
    page.hover(".device:has-text('odd')")
    expect(page.locator("#tip")).to_contain_text(MARKUP)


def test_a_gang_is_one_job_and_a_reason_says_how_old_it_is(page):
    show(page, "Work")
    page.select_option("#team", "vision")
    waiting = page.locator("#waiting .job")
    expect(waiting).to_have_text([re.compile("^1.vision/huge"), re.compile("^2.vision/late")])
    # The pod that it blames was evicted at 08:03.
    expect(waiting.first).to_contain_text(
        re.compile("128 waiting.*As of 08:02:00.*vision/low", re.S)
    )
    running = page.locator("#running .job")
    expect(running).to_contain_text(["train-a", "twin", "serve"])
    roles = [f"Needs 2 roles within one {RACK}: r1", "decode: 1 of 1 running", "prefill: 1 of 1"]
    expect(running.last.locator(".roles li")).to_contain_text(roles)
    running.last.get_by_role("button", name="vision/serve").click()
    page.click("#history summary")
    expect(page.locator("#history details li")).to_contain_text(["decode-0", "prefill-0"])


def test_a_preemption_says_who_took_whose_place(page, showcase):
    page.locator("#slider").fill(str(showcase.marks["preempted"]))
    expect(page.locator("#history")).to_contain_text("pod vision/low Preempted")
    show(page, "Work")
    taken = "pod speech/urgent took the place of pod vision/low on ip-10-0-1-18"
    expect(page.locator("#preemptions li")).to_contain_text([taken])
    page.locator("#preemptions").get_by_title(B).click()
    left = "pod vision/low was preempted by pod speech/urgent, and left"
    expect(page.locator("#history .departed")).to_contain_text([left])
    page.click("#latest")
    expect(page.locator("#history .departed")).to_contain_text(["pod speech/urgent left", left])


def test_queues_are_a_tree_with_a_chart_that_moves_the_slider(page, showcase):
    show(page, "Queues")
    expect(page.locator("#queues tbody th button")).to_have_text(["research", "speech", "vision"])
    speech = page.locator("#queues tbody", has_text="speech")
    gpus = speech.locator("tr", has=page.get_by_text("gpu", exact=True)).locator("td")
    expect(gpus).to_have_text(["gpu", "2", "4", "4", "2", "1", "6", ""])
    speech.get_by_role("button").click()
    expect(page.locator("#chart h2")).to_have_text("speech over time")
    page.click(".plot")
    expect(page.locator("#slider")).to_have_value(str(showcase.marks["queued"]))
    expect(
        speech.locator("tr", has=page.get_by_text("gpu", exact=True)).locator(".used").first
    ).to_have_text("6")


def test_the_address_holds_the_view_and_never_the_token(page, url, showcase, chromium):
    def expect_view(page):
        expect_seq(page, busy)
        expect(page.locator("#node h2")).to_have_text(SMALL)
        expect(page.locator("#history h2")).to_have_text("pod speech/hog")
        expect(page.locator("#state")).to_have_value("stranded")

    bare, _, token = url.partition("#token=")
    busy = showcase.marks["busy"]
    assert page.url == bare
    open_node(page, SMALL)
    page.locator("#slider").fill(str(busy))
    page.wait_for_url(re.compile(f"at={busy}"))
    page.select_option("#state", "stranded")
    page.locator(".holders").get_by_role("button", name="speech/hog").click()
    expect_view(page)
    address = page.url
    assert token not in address
    page.reload()
    expect_view(page)
    show(page, "Queues")
    page.go_back()
    expect_view(page)
    page.go_back()
    expect(page.locator("#history h2")).to_have_text(f"node {SMALL}")
    with consoles.page_of(chromium) as colleague:
        colleague.goto(address)
        enter(colleague, "#token", token)
        expect_view(colleague)
        colleague.goto(f"{bare}#view=nothing&at=999999&state=constructor&kind=Secret&name=%00")
        expect(colleague.locator("#bad-moment")).to_contain_text("the ledger ends at seq")
        expect_seq(colleague, showcase.state.seq)
        expect(colleague.locator("#history")).to_contain_text("kind must be one of")


def test_an_address_that_names_nothing_says_so_and_its_markup_stays_text(page, url):
    def visit(**chosen):
        page.goto(f"{url.partition('#')[0]}#{urlencode(chosen)}")

    visit(at=MARKUP)
    expect(page.locator("#bad-moment")).to_contain_text("must be a seq or an RFC 3339 time")
    visit(node=MARKUP, kind="Pod", namespace=MARKUP, name=MARKUP, team=MARKUP, group=MARKUP)
    expect(page.locator("#node")).to_have_text(f"There is no node {MARKUP} at this moment.")
    expect(page.locator("#history h2")).to_have_text(f"pod {MARKUP}/{MARKUP}")
    expect(page.locator("#history .empty")).to_have_text("It has no history by this moment.")
    expect(page.locator("#shown")).to_have_text("0 of 8 nodes")
    expect(page.locator("#bad-moment")).to_be_empty()
    visit(view="queues", queue=MARKUP, resource=MARKUP)
    expect(page.locator("#chart")).to_have_text(f"There is no queue {MARKUP} to show.")


def test_a_moment_is_typed_as_on_the_command_line(page, showcase):
    marks = showcase.marks
    for text, seq in (
        ("08:01", marks["busy"]),
        ("2027-01-15 08:02", marks["waiting"]),
        ("90s", marks["preempted"]),  # before the recording's end
        ("#21", 21),
        ("2027-01-15 08:04:30 UTC", marks["queued"]),
    ):
        enter(page, "#moment", text)
        expect_seq(page, seq)
    enter(page, "#moment", "1,200")
    expect(page.locator("#bad-moment")).to_have_text(f"The ledger has seqs 0 to {marks['end']}.")
    page.click("#forward")
    expect_seq(page, marks["queued"] + 1)
    page.click("#play")
    expect(page.locator("#latest")).to_have_attribute("aria-pressed", "true")


def test_a_pod_is_found_with_its_node_however_it_is_typed(page):
    for text in ("train-a", "pod/train-a", "vision/train-a", "pod/vision/train-a", "TRAIN"):
        open_node(page, "mig")
        find(page, text)
        expect(page.locator("#history h2")).to_have_text("pod vision/train-a")
        expect(page.locator("#node h2")).to_have_text(A)
    find(page, "low")  # which is gone
    expect(page.locator("#history")).to_contain_text("Preempted")
    find(page, "nobody")
    expect(page.locator("#found")).to_have_text("Nothing is named nobody at this moment.")
    find(page, "small")
    page.locator("#found").get_by_role("button", name="team-03/small").click()
    expect(page.locator(".holders .chosen")).to_contain_text("team-03/small")


def test_the_keyboard_reaches_the_slider_soon_and_keeps_its_focus(page, showcase):
    page.locator("nav button").first.focus()
    for _ in range(9):
        page.keyboard.press("Tab")
    expect(page.locator("#slider")).to_be_focused()
    open_node(page, B)
    page.locator(".device", has_text="gpu-7").focus()
    page.evaluate("(seq) => { location.hash += `&at=${seq}`; }", showcase.marks["busy"])
    expect(page.locator(".device", has_text="gpu-7")).to_contain_text("low")
    expect(page.locator(".device", has_text="gpu-7")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.locator("#history h2")).to_contain_text("gpu-7")
    expect(page.locator(".device", has_text="gpu-7")).to_be_focused()
    page.locator("#map").press("ArrowLeft")
    expect(page.locator("#node h2")).to_have_text(A)


def test_it_fits_a_phone_and_lists_every_team(page):
    page.set_viewport_size({"width": 390, "height": 700})
    find(page, "twin")
    expect(page.locator(".holders .chosen")).to_be_in_viewport(ratio=1)
    page.click(".class:has-text('cores')")
    page.get_by_role("button", name="and 2 more").click()
    expect(page.locator("#legend [aria-pressed]")).to_have_count(14)
    for view in ("Work", "Queues", "Fleet"):
        show(page, view)
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
    heading, tabs = (page.locator(each).bounding_box() for each in ("header h1", "nav"))
    assert heading["height"] < 40
    assert tabs["y"] < heading["y"] + heading["height"]


def test_cpus_and_links_are_drawn_and_the_next_recording_gets_a_clean_page(chromium, tmp_path):
    core = scenarios.day(tmp_path / "machine", nodes=2, jobs=0, wiring=scenarios.rings())
    for each in scenarios.job("first", "vision", 4):
        core.create(each)
    file, scratch = ledgers.write(tmp_path / "ledger", core.records), tmp_path / "scratch"
    written, port = file.read_bytes(), free_port()
    for folder in (scratch, tmp_path / "other"):
        folder.mkdir()
    environment = os.environ | {"TMPDIR": str(scratch)}
    with consoles.page_of(chromium) as page:
        with scenarios.Served(tmp_path, "--file", file, "--port", port, env=environment) as served:
            page.goto(served.url())
            find(page, "first")
            expect(page.locator("#history h2")).to_have_text("pod vision/first")
            expect(page.locator(".cpu.held")).to_have_count(24)
            expect(page.locator(".gpu-link")).to_have_count(8)
            expect(page.locator(".gpu-link.held")).to_have_count(4)  # the pod has one whole ring
            page.locator("#map canvas").click(position={"x": 300, "y": 30})
            expect(page.locator("#node h2")).to_have_text("gpu-02")
            with pytest.raises(urllib.error.HTTPError, match="401"):
                urllib.request.urlopen(f"http://127.0.0.1:{port}/moorage/v1/console/view")
            assert list(scratch.iterdir())
        assert not list(scratch.iterdir())
        assert file.read_bytes() == written
        expect(page.locator("#problem")).to_contain_text("The server does not answer")

        other = ledgers.write(tmp_path / "other/ledger", Core().records)
        with scenarios.Served(other.parent, "--file", other, "--port", port) as served:
            address = served.url()  # which waits for it to start, however long that takes
            expect(page.locator("#token")).to_be_visible()
            page.goto(address)
            expect(page.locator("#classes")).to_have_text("No DeviceClass matches any device.")
            assert "first" not in page.content() + page.url
            assert "gpu-02" not in page.content() + page.url


def test_a_ledger_in_kafka_has_the_same_views(chromium, showcase, kafka, tmp_path):
    stores = "--kafka", kafka, "--cell", f"console-{free_port()}"
    file = ledgers.write(tmp_path / "ledger", showcase.records)
    subprocess.run([*MOORAGE, "import", *stores, "--file", file], check=True, timeout=120)
    with scenarios.Served(tmp_path, *stores) as served, consoles.page_of(chromium) as page:
        page.goto(f"{served.url()}&at={showcase.marks['queued']}&node={A}")
        expect(page.locator(".class").first).to_contain_text("9 free of 22")
        expect(page.locator(".device", has_text="train-a, twin")).to_have_count(2)
        show(page, "Work")
        expect(page.locator("#waiting .job")).to_contain_text(["patient", "huge", "late"])
        expect(page.locator("#preemptions")).to_contain_text("took the place of pod vision/low")
        show(page, "Queues")
        expect(page.locator("#chart h2")).to_have_text("research over time")
