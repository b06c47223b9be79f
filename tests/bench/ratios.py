"""Moorage against kube-scheduler's own allocator, in one run: `peer`, `standalone` and `core`.

python -m tests.bench.ratios [CHART.svg]
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from tests.bench import core, peer, standalone
from tests.bench._chart import bars

_NAMES = {"one-gpu": "1 GPU", "aligned": "2 GPUs + NIC", "mixed": "with churn"}


def apart(work):
    """So that no part inherits another's caches or memory."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(work).result()


def main(chart=None):
    comparisons = apart(peer.main)
    alone = apart(standalone.measure)
    for name, figures in alone.items():
        standalone.show(name, figures)
    apart(core.main)

    version, rows = comparisons[0].version, {}
    print(
        f"\nPods a second against kube-scheduler {version}. Standalone Moorage does less than it:"
    )
    print("no pod affinity, spread or volumes.\n")
    print(f"{'':34}{'peer':>8}{'extender':>10}{'ratio':>7}{'standalone':>12}{'ratio':>7}")
    for each in comparisons:
        nodes, fleet, workload = each.trial
        label = f"{nodes:,} {fleet}, {_NAMES[workload]}"
        rates = rows[label] = [each.peer.rate, each.moorage.rate]
        line = f"{label:34}{rates[0]:8.1f}{rates[1]:10.1f}{each.ratio:7.1f}"
        if nodes == standalone.NODES and fleet != "full":
            rates.append(alone[workload].rate)
            line += f"{rates[2]:12.0f}{rates[2] / rates[0]:7.0f}"
        print(line)
    if chart:
        series = f"kube-scheduler {version}", "Moorage beside it", "Moorage standalone"
        Path(chart).write_text(bars("Pods placed a second, by nodes and workload", series, rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
