"""A driver whose device `cpu-N` is CPU N: `python -m tests.e2e.cpu_driver KUBECONFIG`."""

import logging
import os
import sys

import anyio

from moorage_client import Client
from moorage_driver import DriverError, Edits, NodePlugin, Prepared
from moorage_node_agent.nri import Classes, Grant, Pinner, PinningError, claim_variable

NAME = "cpu.test.moorage.dev"
BLOCKIO_ANNOTATION = "test.moorage.dev/blockio"


def grant_of(claim):
    cpus = frozenset(int(device.name.removeprefix("cpu-")) for device in claim.devices)
    return Grant(claim=claim.uid, consumers=claim.consumers, cpus=cpus, mems=frozenset({0}))


async def classes(container):
    return Classes(blockio=container.pod_annotations.get(BLOCKIO_ANNOTATION))


async def main(kubeconfig):
    async def prepare(claim):
        try:
            await pinner.grant(grant_of(claim))
        except PinningError as error:
            raise DriverError(str(error)) from None
        return Prepared(edits=Edits(env={claim_variable(claim.uid): claim.devices[0].name}))

    async def unprepare(claim, _):
        pinner.revoke(claim.uid)

    async with Client(kubeconfig) as client, anyio.create_task_group() as tasks:
        plugin = NodePlugin(NAME, client, prepare=prepare, unprepare=unprepare)
        pinner = Pinner(
            frozenset(os.sched_getaffinity(0)),
            grants=[grant_of(claim) for claim, _ in plugin.prepared],
            consumers=plugin.refresh_consumers,
            classes=classes,
        )
        tasks.start_soon(pinner.run)
        await plugin.serve_kubelet()


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO)
    anyio.run(main, sys.argv[1])
