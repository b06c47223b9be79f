"""The page's counts against `moorage status`, on slices that real drivers published."""

import json

from playwright.sync_api import expect

from tests.infra import browser, consoles
from tests.infra.cell import Cell
from tests.infra.processes import until
from tests.support import dumps, objects
from tests.support.ledgers import moorage

PODS = "/api/v1/namespaces/default/pods"
CLAIMS = "/apis/resource.k8s.io/v1/namespaces/default/resourceclaims"


def status_of(cell):
    return json.loads(moorage("status", "--kubeconfig", cell.kubeconfig, "-o", "json"))


def moment_of(cell):
    """Return a seq and its status, or None if the ledger moved while the status was read."""
    span = "/moorage/v1/console/span"
    seq, status = cell.get(span)["last"], status_of(cell)
    return (seq, status) if cell.get(span)["last"] == seq else None


def test_the_counts_are_those_of_status_on_real_fleets_at_several_moments(tmp_path):
    files = {
        "mig": ["nvidia/slices/a100x2-dynamic-mig.yaml"],
        "static": ["nvidia/slices/a100x8-static-mig.yaml"],
        "p4d": [f"dranet/aws-p4d/resourceslice-{name}.yaml" for name in ("gpu", "dranet")],
        "cpus": ["dra-driver-cpu/slices/grouped-2numa.yaml"],
    }
    classes = "nvidia/deviceclasses", "dranet/aws-p4d/device-class", "dra-driver-cpu/deviceclass"
    fleet = [each for name in classes for each in dumps.real(f"{name}.yaml")]
    for node, names in files.items():
        slices = [each for name in names for each in dumps.real(name)]
        fleet += objects.node(node, {"name": node}, cpu="96"), *dumps.on_node(slices, node)
    share = {"capacity": {"requests": {"dra.cpu/cpu": "14"}}}
    jobs = [
        ("mig", dumps.asking(1, "mig.nvidia.com")),
        ("mig", dumps.asking(1)),
        ("p4d", dumps.asking(3)),
        ("p4d", dumps.asking(1, "efa.networking.k8s.aws")),
        ("cpus", dumps.asking(1, "dra.cpu", **share)),
    ]
    with Cell(tmp_path) as cell:
        cell.up("--no-agent", "-f", dumps.write(tmp_path / "fleet.json", *fleet))
        until(lambda: status_of(cell)["nodes"] == len(files), "the fleet")
        moments = []

        def note():
            moments.append(until(lambda: moment_of(cell), "the ledger to stand still"))

        note()
        for at, (node, spec) in enumerate(jobs):
            cell.http(
                "POST", CLAIMS, objects.manifest("ResourceClaim", f"job-{at}", "default", spec)
            )
            pod = objects.pod(f"job-{at}", claims=[f"job-{at}"], nodeSelector={"name": node})
            cell.http("POST", PODS, pod)
            cell.wait_until_placed(f"job-{at}")
            note()
        cell.kubectl("cordon", "p4d")
        note()
        assert len({str(status["classes"]) for _, status in moments}) == len(moments)

        with browser.browser() as chromium, consoles.page_of(chromium) as page:
            consoles.sign_in(page, cell)
            consoles.find(page, "job-4")
            expect(page.locator(".device.shared")).to_contain_text("22%: job-4")
            consoles.find(page, "job-0")
            expect(page.locator(".partitioned h6")).to_have_text(["gpu-0", "gpu-1"])
            for seq, status in reversed(moments):
                consoles.enter(page, "#moment", f"#{seq}")
                consoles.expect_seq(page, seq)
                consoles.expect_status(page, status)
