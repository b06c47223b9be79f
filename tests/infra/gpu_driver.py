"""The driver in docs/reference/drivers.md, with 8 GPUs on each node and its own parameters."""

from moorage_driver import Allocation, Controller, DriverError

GPUS = set(range(8))
held = {}  # a node and its GPUs, by the claim's uid


def count(found):
    return found["spec"]["count"] if found else 1


def free(node, mine):
    others = (gpus for uid, (where, gpus) in held.items() if where == node and uid not in mine)
    return sorted(GPUS.difference(*others))


async def unsuitable_nodes(requests, nodes):
    needed, mine = sum(each.parameters for each in requests), {each.uid for each in requests}
    return [node for node in nodes if len(free(node, mine)) < needed]


async def allocate(request, node):
    gpus = free(node, {request.uid})[: request.parameters]
    if node is None or len(gpus) < request.parameters:
        raise DriverError(f"{request.parameters} GPUs are not free on {node}")
    _, gpus = held.setdefault(request.uid, (node, gpus))
    return Allocation(resource_handle=",".join(map(str, gpus)), nodes=[node], shareable=True)


async def deallocate(uid):
    held.pop(uid, None)


def restore(uid, allocation):
    held[uid] = allocation.nodes[0], list(map(int, allocation.resource_handle.split(",")))


def controller(client):
    return Controller(
        "gpu.resource.example.com",
        client,
        claim_parameters=count,
        unsuitable_nodes=unsuitable_nodes,
        allocate=allocate,
        deallocate=deallocate,
        restore=restore,
    )
