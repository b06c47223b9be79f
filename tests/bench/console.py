"""The console over a recording of 5,000 nodes, in headless Chromium."""

import json
import os
import re
import statistics
import tempfile
import time
import urllib.request
from pathlib import Path
from urllib.parse import urlencode

import msgspec

from moorage_schemas.events import Created, Record
from tests.infra.browser import browser
from tests.support import ledgers, scenarios

NODES = 5000
_MODELS = 20  # nodes that the core fills, and of which the rest are copies

_DRAWN = "() => document.querySelector('.device')"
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


def records(folder, nodes=NODES):
    """A small busy fleet, copied under other names, which is quicker than deciding it all."""
    core = scenarios.day(folder, _MODELS, 90, in_cloud=True)
    configuring = core.records[0]
    yield msgspec.structs.replace(configuring, events=configuring.events[:1])
    seq, command = 1, core.records[1].command
    job = re.compile(r'(?<=[" /])(?:train|tune|serve|eval|embed)-\d+\b')
    uid = re.compile(r'(?<=")[0-9a-f]{8}(?=-[0-9a-f]{4}-)')

    def renamed(text, copy):
        text = text.replace("ip-10-0-0-", f"ip-10-0-{copy}-").replace("rack-0", f"rack-{copy}")
        return uid.sub(f"{copy:08}", job.sub(rf"r{copy}-\g<0>", text))

    for copy in range(nodes // _MODELS):
        events = []
        for key, entry in core.state.objects.items():
            name = renamed(f" {key.name}", copy)[1:]
            if not copy or name != key.name:
                body = msgspec.Raw(renamed(entry.body.decode(), copy).encode())
                events.append(Created(seq := seq + 1, 0, key._replace(name=name), body))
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
            address = f"{base}/moorage/v1/console/view?node={scenarios.cloud_name(0)}&{query}"
            request = urllib.request.Request(address, headers={"Authorization": f"Bearer {token}"})
            with urllib.request.urlopen(request) as response:
                body = response.read()
        wall, used = (
            1000 * s / len(queries) for s in (time.perf_counter() - start, cpu() - cpu_before)
        )
        print(f"{title}: {wall:,.0f} ms, {used:,.0f} ms of CPU, {len(body) / 1000:,.0f} kB")
        return json.loads(body)

    print(f"Reading the recording and drawing its end: {cpu():.1f} s of CPU")
    with browser() as chromium:
        page = chromium.new_page(viewport={"width": 1600, "height": 900})
        page.evaluate("new Promise(requestAnimationFrame)")  # the browser has started
        devtools = page.context.new_cdp_session(page)
        devtools.send("Performance.enable", {"timeDomain": "threadTicks"})

        def used_since(before=(0, 0)):
            """The CPU seconds of the server, and of the page's own thread."""
            metrics = devtools.send("Performance.getMetrics")["metrics"]
            own = next(each["value"] for each in metrics if each["name"] == "TaskDuration")
            return cpu() - before[0], own - before[1]

        before, start = (cpu(), 0), time.perf_counter()
        page.goto(url)
        page.wait_for_function(_DRAWN, timeout=120_000)
        wall, (server, own) = time.perf_counter() - start, used_since(before)
        print(f"The first picture: {wall:.2f} s (target 2)")
        print(f"  CPU: {server:.2f} s in the server, {own:.2f} s in the page")
        last, before = int(page.get_attribute("#slider", "max")), used_since()
        times = [page.evaluate(_SLIDE, last - 50 * n) for n in range(1, 41)]
        server, own = (1000 * used / len(times) for used in used_since(before))
        print(f"A slider step of 50 events: {statistics.median(times):.0f} ms (median; target 100)")
        print(f"  CPU: {server:.0f} ms in the server, {own:.0f} ms in the page")
    ask("Back to the end", "")
    view = ask("Another page opens", *[""] * 10)
    known = urlencode({"revision": view["revision"]})
    print(f"  {view['nodes']:,} nodes, {view['podsPlaced']:,} pods, {last:,} events")
    ask("A step of one event", *(f"{known}&at={last - n}" for n in range(1, 51)))
    ask("The same in the Work view", *(f"view=work&at={last - n}" for n in range(51, 101)))
    ask("A jump of 1,000 events", f"{known}&at={last - 1100}")
    ask("Badly aligned pods", "state=misaligned")
    ask("A jump to the start", "at=1")
    ask("The whole picture anew, as for a live cell's first page", "")
    peak = re.search(r"VmHWM:\s*(\d+)", (proc / "status").read_text())[1]
    print(f"The server's memory: {int(peak) / 1024:,.0f} MiB at most")
