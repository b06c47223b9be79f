"""`make chaos`, or `make chaos ARGS="--seed 7 --faults 300"`. Logs are kept if it fails."""

import argparse
import shutil
import sys
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from tests.chaos.in_cluster import InCluster
from tests.chaos.run import run
from tests.chaos.standalone import Standalone
from tests.infra import control_plane, kubernetes, tools
from tests.infra.network import Network, NoNamespaces

MODES = {"standalone": Standalone, "in-cluster": InCluster}
tell = partial(print, flush=True)


def parse():
    parser = argparse.ArgumentParser(prog="make chaos")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--faults", type=int, default=100, help="how many, over all modes")
    parser.add_argument("--mode", choices=MODES, help="by default, one after the other")
    parser.add_argument("--only", default="", metavar="TEXT", help="deal faults with this in them")
    parser.add_argument("--no-partitions", action="store_true", help="make no namespaces")
    parser.add_argument("--plant", action="store_true", help="do harm that the checker must find")
    return parser.parse_args()


def enter_private_network(stack, modes):
    # Nothing can be downloaded from inside.
    tools.java(), tools.kafka_jars(), tools.postgres_bin()
    if "in-cluster" in modes:
        control_plane.etcd_bin(), kubernetes.program("kubectl")
        kubernetes.program("kube-apiserver")
    try:
        return stack.enter_context(Network())
    except NoNamespaces as error:
        sys.exit(
            f"Partitions need network namespaces, which cannot be made here: {error}\n"
            'Run as root with iproute2, or leave them out with ARGS="--no-partitions".'
        )


def main():
    options = parse()
    modes = [options.mode] if options.mode else list(MODES)
    with ExitStack() as stack:
        network = None if options.no_partitions else enter_private_network(stack, modes)
        folder = Path(tempfile.mkdtemp(prefix="moorage-chaos-"))
        tell(f"seed {options.seed}, logs in {folder}")
        found = []
        for index, mode in enumerate(modes):
            share = len(range(index, options.faults, len(modes)))
            tell(f"{mode}: {share} faults")
            (folder / mode).mkdir()
            findings = run(
                MODES[mode],
                folder / mode,
                options.seed,
                share,
                only=options.only,
                plant=options.plant,
                network=network,
                tell=tell,
            )
            found += [f"{mode}: {finding}" for finding in findings[:50]]
    if found:
        sys.exit("\n".join(found))
    shutil.rmtree(folder)
    tell("Nothing was lost, repeated, held twice, leaked or read stale.")


main()
