"""The console over a recording of 5,000 nodes, in headless Chromium."""

import json
import os
import re
import statistics
import tempfile
import time
import urllib.request
from pathlib import Path

import msgspec
from playwright.sync_api import expect

from moorage_schemas.events import Created, Record
from moorage_schemas.meta import Key
from tests.infra.browser import browser
from tests.support import ledgers, scenarios

NODES = 5000
_MODELS = 20  # nodes that the core fills, and of which the rest are copies

# From the slider's move to the first frame that shows its place.
_SLIDE = """(seq) => new Promise((done) => {
  const [slider, place] = ["slider", "place"].map((id) => document.getElementById(id));
  const start = performance.now();
  const check = () => place.textContent.startsWith(`seq ${seq.toLocaleString("en-US")} `)
    ? done(performance.now() - start) : requestAnimationFrame(check);
  slider.value = seq;
  slider.dispatchEvent(new Event("input"));
  check();
})"""


def records(folder):
    """A small busy fleet, copied under other names, which is quicker than deciding it all."""
    core = scenarios.day(folder, _MODELS, 90)
    yield core.records[0]
    seq, command = core.records[0].last_seq, core.records[1].command
    copied = re.compile(r'(?<=[" ])(gpu-\d\d|(?:train|tune|serve|eval|embed)-\d+)\b')
    uid = re.compile(r'(?<=")[0-9a-f]{8}(?=-[0-9a-f]{4}-)')
    for copy in range(NODES // _MODELS):
        events = []
        for key, entry in core.state.objects.items():
            if copied.match(f" {key.name}", 1):
                body = uid.sub(f"{copy:08}", copied.sub(rf"r{copy}-\1", entry.body.decode()))
                own = Key(key.kind, key.namespace, f"r{copy}-{key.name}")
                events.append(Created(seq := seq + 1, 0, own, msgspec.Raw(body.encode())))
        yield Record(1, 1, core.time + copy * 1000, command, tuple(events))


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        file = ledgers.write(folder / "ledger", records(folder / "machine"))
        with scenarios.Served(folder, "--file", file) as served:
            _measure(served)


def _measure(served):
    url, proc = served.url(), Path(f"/proc/{served.child.pid}")
    base, _, token = url.partition("/console/#token=")

    def cpu():
        return sum(map(int, (proc / "stat").read_text().split()[13:15])) / os.sysconf("SC_CLK_TCK")

    def ask(title, *queries):
        cpu_before, start = cpu(), time.perf_counter()
        for query in queries:
            address = f"{base}/moorage/v1/console/view?node=r0-gpu-01&{query}"
            request = urllib.request.Request(address, headers={"Authorization": f"Bearer {token}"})
            with urllib.request.urlopen(request) as response:
                body = response.read()
        wall, used = (
            1000 * s / len(queries) for s in (time.perf_counter() - start, cpu() - cpu_before)
        )
        print(f"{title}: {wall:,.0f} ms, {used:,.0f} ms of CPU, {len(body) / 1000:,.0f} kB")
        return json.loads(body)

    print(f"Reading the recording: {cpu():.1f} s of CPU")
    view = ask("The first picture", "")
    last, known = view["last"], f"revision={view['revision']}"
    print(f"  {len(view['tiles']):,} nodes, {view['podsPlaced']:,} pods, {last:,} events")
    ask("Another page opens", *[""] * 20)
    ask("A step of one event", *(f"{known}&at={last - n}" for n in range(1, 51)))
    ask("A jump of 1,000 events", f"{known}&at={last - 1050}")
    ask("A jump of half the ledger", f"{known}&at={last // 2}")
    ask("Back to the end", known)
    with browser() as chromium:
        page = chromium.new_page(viewport={"width": 1600, "height": 900})
        start = time.perf_counter()
        page.goto(url)
        expect(page.locator(".device").first).to_be_visible(timeout=60_000)
        print(f"The page is drawn after {time.perf_counter() - start:.1f} s")
        times = [page.evaluate(_SLIDE, last - 50 * n) for n in range(1, 41)]
        print(
            f"A slider step of 50 events is drawn after {statistics.median(times):.0f} ms (median)"
        )
