"""The driver kit's slice publisher, against a real cell and against kube-apiserver."""

import uuid
from contextlib import asynccontextmanager

import anyio
import pytest

from moorage_client import Client, Invalid, NotFound, Resource
from moorage_driver import SlicePublisher
from tests.infra.cell import Cell
from tests.infra.control_plane import ControlPlane
from tests.support import objects

pytestmark = pytest.mark.anyio
SLICES, NODES = Resource("resource.k8s.io/v1", "resourceslices"), Resource("v1", "nodes")
DRIVER = "gpu.example.com"


@pytest.fixture(scope="module", params=["cell", "cluster"])
def kubeconfig(request, tmp_path_factory):
    if request.param == "cluster":
        with ControlPlane() as plane:
            yield plane.kubeconfig
    else:
        with Cell(tmp_path_factory.mktemp("slices")) as cell:
            cell.up("--no-agent")
            yield cell.kubeconfig


@pytest.fixture
async def client(kubeconfig):
    async with Client(kubeconfig) as client:
        yield client


@pytest.fixture
async def node(client):
    name = f"node-{uuid.uuid4().hex[:8]}"
    await client.create(NODES, objects.node(name))
    return name


def gpus(count, **more):
    return [{"name": f"gpu-{number}", **more} for number in range(count)]


@asynccontextmanager
async def running(client, node):
    publisher = SlicePublisher(DRIVER, client, node=node)
    async with anyio.create_task_group() as tasks:
        await tasks.start(publisher.run)
        yield publisher
        tasks.cancel_scope.cancel()


async def slices(client, node):
    return await client.list(SLICES, field_selector=f"spec.nodeName={node},spec.driver={DRIVER}")


async def offered(client, node):
    """The names of the pool's devices, or None unless it is one whole generation."""
    specs = [item["spec"] for item in await slices(client, node)]
    pools = {(spec["pool"]["generation"], spec["pool"]["resourceSliceCount"]) for spec in specs}
    if [count for _, count in pools] != [len(specs)]:
        return None
    return {device["name"] for spec in specs for device in spec.get("devices") or []}


async def until_offered(client, node, devices):
    with anyio.fail_after(60):
        while True:
            if await offered(client, node) == {device["name"] for device in devices}:
                return
            await anyio.sleep(0.05)


async def test_a_pool_grows_and_shrinks_by_whole_generations(client, node):
    publisher = SlicePublisher(DRIVER, client, node=node)
    await SlicePublisher("nic.example.com", client, node=node).publish([{"name": "nic-0"}])
    for generation, (count, parts) in enumerate([(2, 1), (130, 3), (1, 1), (0, 1)], 1):
        await publisher.publish(gpus(count))
        found = await slices(client, node)
        assert [item["spec"]["pool"]["generation"] for item in found] == [generation] * parts
        assert len(await offered(client, node)) == count

    [owner] = found[0]["metadata"]["ownerReferences"]
    assert owner["uid"] == (await client.get(NODES, node))["metadata"]["uid"]
    assert len(await client.list(SLICES, field_selector=f"spec.nodeName={node}")) == 2


async def test_the_same_devices_are_not_written_again_even_after_a_restart(client, node):
    await SlicePublisher(DRIVER, client, node=node).publish(gpus(2))
    before = await slices(client, node)
    await SlicePublisher(DRIVER, client, node=node).publish(gpus(2))
    assert await slices(client, node) == before


async def test_what_the_server_respells_is_not_taken_for_an_edit(client, node):
    publisher = SlicePublisher(DRIVER, client, node=node)
    devices = gpus(1, capacity={"memory": {"value": "1024Mi"}})
    await publisher.publish(devices)
    before = await slices(client, node)
    await publisher.publish(devices)
    assert await slices(client, node) == before


async def test_a_deleted_or_edited_slice_is_restored(client, node):
    async with running(client, node) as publisher:
        await publisher.publish(gpus(2))
        name = (await slices(client, node))[0]["metadata"]["name"]
        await client.delete(SLICES, name)
        await until_offered(client, node, gpus(2))
        await client.patch(SLICES, name, {"spec": {"devices": gpus(1)}})
        await until_offered(client, node, gpus(2))


async def test_refused_devices_raise_and_the_earlier_ones_come_back(client, node):
    async with running(client, node) as publisher:
        await publisher.publish(gpus(2))
        with pytest.raises(ValueError, match="a name of its own"):
            await publisher.publish([*gpus(64), *gpus(1)])
        with pytest.raises(Invalid):  # only the second slice is refused
            await publisher.publish([*gpus(64), {"name": "Not a name"}])
        await until_offered(client, node, gpus(2))


async def test_devices_are_published_once_their_node_exists(client):
    async with running(client, "late") as publisher:
        with pytest.raises(NotFound):
            await publisher.publish(gpus(1))
        await client.create(NODES, objects.node("late"))
        await until_offered(client, "late", gpus(1))
