"""A user's program, written against release e57a0e7 and run there. NEVER EDIT THIS FILE.

It uses only the public names of `moorage_client` and `moorage_driver`. If it fails, a change has
broken programs that people already have: mend the change.

    python program.py KUBECONFIG FOLDER

It needs an empty standalone cell. It leaves one claim prepared, with its checkpoint in FOLDER.
"""

import sys
from contextlib import aclosing
from pathlib import Path

import anyio

from moorage_client import (
    AlreadyExists,
    ApiError,
    Changed,
    Client,
    ClientError,
    ConfigError,
    Conflict,
    Deleted,
    Forbidden,
    Gone,
    Interrupted,
    Invalid,
    Listed,
    NotFound,
    Object,
    Resource,
    Resumed,
    TooManyRequests,
    Unauthorized,
    Unreachable,
    WatchEvent,
)
from moorage_driver import (
    Allocation,
    CheckpointError,
    Claim,
    Controller,
    Device,
    DriverError,
    Edits,
    NodePlugin,
    Prepared,
    Request,
)

DRIVER = "widget.example.com"
NODES = Resource("v1", "nodes")
PODS = Resource("v1", "pods")
CLASSES = Resource("resource.k8s.io/v1", "deviceclasses")
SLICES = Resource("resource.k8s.io/v1", "resourceslices")
CLAIMS = Resource("resource.k8s.io/v1", "resourceclaims")
MANAGED_CLASSES = Resource("resource.k8s.io/v1alpha1", "resourceclasses")
MANAGED_CLAIMS = Resource("resource.k8s.io/v1alpha1", "resourceclaims")


def manifest(version: str, kind: str, name: str, **fields) -> Object:
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name}, **fields}


def pod(name: str) -> Object:
    spec = {
        "containers": [{"name": "main", "image": "example"}],
        "resourceClaims": [{"name": "own", "resourceClaimName": name}],
    }
    return manifest("v1", "Pod", name, spec=spec)


async def refused(call, error: type, code: int) -> None:
    try:
        await call
    except error as found:
        assert found.code == code and found.reason and found.message and found.status
    else:
        raise AssertionError(f"expected {error.__name__}")


async def until(condition) -> None:
    while not condition():
        await anyio.sleep(0.02)


async def use_the_client(client: Client) -> None:
    for error in (AlreadyExists, Conflict, Forbidden, Gone, Invalid, NotFound, TooManyRequests, Unauthorized):
        assert issubclass(error, ApiError)
    for error in (ApiError, ConfigError, Unreachable):
        assert issubclass(error, ClientError)
    assert client.namespace == "default"
    assert await client.serves(CLAIMS)
    assert "v1" in (await client.request("GET", "/api"))["versions"]

    node = manifest("v1", "Node", "node-1")
    await client.create(NODES, node, dry_run=True)
    await refused(client.get(NODES, "node-1"), NotFound, 404)
    first = await client.create(NODES, node)
    await refused(client.create(NODES, node), AlreadyExists, 409)
    await refused(client.create(NODES, manifest("v1", "Node", "No Name")), Invalid, 422)
    second = await client.patch(NODES, "node-1", {"metadata": {"labels": {"rack": "a"}}}, kind="merge")
    await refused(client.update(NODES, first), Conflict, 409)
    second["metadata"]["labels"]["rack"] = "b"
    await client.update(NODES, second)
    assert len(await client.list(NODES, label_selector="rack=b", page_size=1)) == 1

    spare = await client.create(NODES, manifest("v1", "Node", "spare"))
    seen: list[WatchEvent] = []
    async with aclosing(client.watch(NODES, field_selector="metadata.name=spare")) as events:
        async for event in events:
            match event:
                case Interrupted(_) | Resumed():
                    continue
                case Changed(found):
                    assert found == spare
                case Listed(present, version):
                    assert list(present.values()) == [spare["metadata"]["uid"]] and version
                    await client.delete(NODES, "spare", uid=spare["metadata"]["uid"])
                case Deleted(found):
                    assert found["metadata"]["name"] == "spare"
                    break
            seen.append(event)
    assert [type(event) for event in seen] == [Changed, Listed]


async def be_a_driver(client: Client, folder: Path) -> None:
    assert issubclass(CheckpointError, Exception)
    seats, attempts, undone = {}, [], []

    async def unsuitable_nodes(requests, nodes):
        return [node for node in nodes if node != "node-1"]

    async def allocate(request: Request, node):
        assert (request.namespace, request.name, request.class_name) == ("default", "seat", "seats")
        assert (request.parameters, request.class_parameters) == (1, 2)
        seats[request.uid] = node
        return Allocation(resource_handle="seat-7", nodes=[node], shareable=True)

    async def deallocate(uid):
        seats.pop(uid, None)

    async def prepare(claim: Claim) -> Prepared:
        attempts.append(claim.name)
        if len(attempts) == 1:
            raise DriverError("not yet")
        edits = Edits(
            env={"WIDGETS": claim.resource_handle or claim.devices[0].name},
            device_nodes=[{"path": "/dev/widget"}],
            mounts=[{"hostPath": "/opt/widget", "containerPath": "/opt/widget"}],
            hooks=[],
        )
        requests = {device.request: Edits(env={"POOL": device.pool}) for device in claim.devices}
        return Prepared(edits=edits, requests=requests, state={"slot": 7})

    async def unprepare(claim: Claim, prepared) -> None:
        undone.append((claim.resource_handle, prepared and prepared.state))

    controller = Controller(
        DRIVER,
        client,
        allocate=allocate,
        deallocate=deallocate,
        unsuitable_nodes=unsuitable_nodes,
        claim_parameters=lambda found: 1,
        class_parameters=lambda found: 2,
        restore=lambda uid, allocation: None,
        workers=2,
        timeout=30,
        recheck=5,
    )
    plugin = NodePlugin(
        DRIVER,
        client,
        prepare=prepare,
        unprepare=unprepare,
        state_dir=folder / "state",
        cdi_dir=folder / "cdi",
        timeout=30,
    )

    async def serve(task_status):
        await plugin.serve_standalone(node="node-1", task_status=task_status)

    old, new = "resource.k8s.io/v1alpha1", "resource.k8s.io/v1"
    async with anyio.create_task_group() as tasks:
        await tasks.start(controller.run)
        await tasks.start(serve)

        await client.create(MANAGED_CLASSES, manifest(old, "ResourceClass", "seats", driverName=DRIVER))
        seat = manifest(old, "ResourceClaim", "seat", spec={"resourceClassName": "seats"})
        await client.create(MANAGED_CLAIMS, seat, namespace="default")
        await client.create(PODS, pod("seat"), namespace="default")
        await until(lambda: plugin.prepared)
        assert list(seats.values()) == ["node-1"]
        await client.delete(PODS, "seat", namespace="default")
        await client.delete(MANAGED_CLAIMS, "seat", namespace="default")
        await until(lambda: undone and not seats and not plugin.prepared)
        assert undone == [("seat-7", {"slot": 7})]

        pool = {"name": "node-1", "generation": 1, "resourceSliceCount": 1}
        offer = {"driver": DRIVER, "nodeName": "node-1", "pool": pool, "devices": [{"name": "widget-0"}]}
        ask = {
            "requests": [{"name": "one", "exactly": {"deviceClassName": "widget"}}],
            "config": [{"opaque": {"driver": DRIVER, "parameters": {"speed": "high"}}}],
        }
        await client.create(CLASSES, manifest(new, "DeviceClass", "widget", spec={}))
        await client.create(SLICES, manifest(new, "ResourceSlice", "widgets", spec=offer))
        widget = manifest(new, "ResourceClaim", "widget", spec={"devices": ask})
        await client.create(CLAIMS, widget, namespace="default")
        user = await client.create(PODS, pod("widget"), namespace="default")
        await until(lambda: plugin.prepared)
        ((claim, prepared),) = plugin.prepared
        assert claim.devices == (Device(request="one", pool="node-1", name="widget-0", config=({"speed": "high"},)),)
        assert claim.consumers == await plugin.refresh_consumers(claim.uid) == {user["metadata"]["uid"]}
        assert prepared.edits.env == {"WIDGETS": "widget-0"}
        assert any("WIDGETS=widget-0" in spec.read_text() for spec in (folder / "cdi").iterdir())
        assert not plugin.registered
        tasks.cancel_scope.cancel()


async def main(kubeconfig: str, folder: str) -> None:
    with anyio.fail_after(120):
        async with Client(kubeconfig, timeout=30, user_agent="released-program") as client:
            await use_the_client(client)
            await be_a_driver(client, Path(folder))
    print("All is as it was.")


if __name__ == "__main__":
    anyio.run(main, *sys.argv[1:])
