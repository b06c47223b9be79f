"""One run: start a cell, keep up the load, deal the faults one after another, and judge."""

import time
from contextlib import ExitStack

from tests.chaos.faults import Dealer
from tests.chaos.rig import Rig


def run(mode, folder, seed, faults, *, only="", plant=False, brokers=3, network=None, tell=str):
    """Return what the checker found. `faults` is how many, or which.

    `mode` is `Standalone` or `InCluster`. With `plant`, the cell is harmed on purpose after the
    last fault. A cell that stops working is no finding of the checker's, and raises an error.
    """
    with ExitStack() as stack:
        rig = Rig(stack, folder, brokers, network)
        cell = mode(rig, seed)
        dealer = Dealer(rig, cell, seed)
        dealer.work_goes_on()
        deck = dealer.schedule(faults, only) if isinstance(faults, int) else faults
        for number, fault in enumerate(deck, 1):
            started = time.monotonic()
            note = dealer.deal(fault)
            dealer.work_goes_on()
            what = f"{fault} ({note})" if note else fault
            tell(f"{number}: {what}, work went on after {time.monotonic() - started:.1f} s")
        if plant:
            cell.plant()
        found = list(cell.finish())
        tell(cell.summary())
        return found
