"""The NRI plugin over a real socket. tests/e2e runs it under containerd."""

import itertools
import tempfile
from contextlib import asynccontextmanager
from pathlib import Path

import anyio
import pytest

from moorage_node_agent.nri import Classes, Grant, Pinner, PinningError, claim_variable, wire
from moorage_schemas._proto import nri_pb2 as nri

pytestmark = pytest.mark.anyio

POOL = frozenset(range(4))
GRANT = Grant(claim="a-b", consumers=frozenset(["pod"]), cpus=frozenset([3]), mems=frozenset([1]))
HOLDS = [b"PATH=/bin", b"LATIN=\xe9", claim_variable("a-b").encode() + b"=anything"]


def container(name, env=(), pod="pod", cpus="", **fields):
    made = nri.Container(id=name, name=name, pod_sandbox_id=pod, env=env, **fields)
    made.linux.resources.cpu.cpus = cpus
    return made


def updates(response):
    return {update.container_id: update.linux.resources.cpu.cpus for update in response.update}


class Runtime:
    """The runtime's end of the socket."""

    def __init__(self, listener):
        self.listener = listener
        self.stream = None

    async def _receive(self):
        while not (messages := self._decoder.feed(await self.stream.receive())):
            pass
        return messages[0]

    async def accept(self, refusal=""):
        await self.hang_up()
        self.stream, self._decoder = await self.listener.accept(), wire.Decoder()
        self._ids = itertools.count(1, 2)
        call = await self._receive()
        assert (call.service, call.method) == ("nri.pkg.api.v1alpha1.Runtime", "RegisterPlugin")
        reply = wire.Reply(call.id, code=2 if refusal else 0, error=refusal)
        await self.stream.send(wire.encode(wire.RUNTIME_STREAM, reply))
        if not refusal:
            configured = await self.call("Configure", nri.ConfigureRequest(), nri.ConfigureResponse)
            assert configured.events == 0b110_1101_1000

    async def hang_up(self):
        if self.stream:
            await self.stream.aclose()

    async def call(self, method, request, response=nri.Empty, timeout=30):
        """The response, or the text of an error."""
        call = wire.Call(next(self._ids), "Plugin", method, request.SerializeToString(), timeout)
        await self.stream.send(wire.encode(wire.PLUGIN_STREAM, call))
        reply = await self._receive()
        assert reply.id == call.id
        return reply.error if reply.code else response.FromString(reply.payload)

    async def synchronize(self, *containers, more=False, pods=("pod", "other")):
        pods = [nri.PodSandbox(id=uid, uid=uid) for uid in pods]
        request = nri.SynchronizeRequest(pods=pods, containers=containers, more=more)
        return await self.call("Synchronize", request, nri.SynchronizeResponse)

    async def join(self, *containers):
        await self.accept()
        return updates(await self.synchronize(*containers))

    async def tell(self, verb, made, timeout=30):
        request = nri.ContainerRequest(pod=nri.PodSandbox(uid=made.pod_sandbox_id), container=made)
        response = nri.CreateContainerResponse if verb == "Create" else nri.UpdatesResponse
        return await self.call(f"{verb}Container", request, response, timeout)

    async def announce(self, event, made, calls):
        """Tell of an event such as POST_START_CONTAINER, in one of the two kinds of `calls`."""
        if calls == "StateChange":
            answer = await self.call(calls, nri.StateChangeEvent(event=event, container=made))
        else:
            method = event.title().replace("_", "")
            answer = await self.call(method, nri.ContainerRequest(container=made))
        assert answer == nri.Empty()


@pytest.fixture(params=["StateChange", "one for each event"])
def calls(request):
    """How a runtime tells of events, before NRI 0.12 and since."""
    return request.param


@pytest.fixture
def folder():
    with tempfile.TemporaryDirectory() as name:  # short enough for a socket's path
        yield Path(name)


@asynccontextmanager
async def running(folder, **options):
    pinner = Pinner(POOL, socket=folder / "nri.sock", kubelet_dir=folder, **options)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(pinner.run)
        await anyio.wait_all_tasks_blocked()  # it first finds no runtime
        async with await anyio.create_unix_listener(folder / "nri.sock") as listener:
            runtime = Runtime(listener)
            yield pinner, runtime
            tasks.cancel_scope.cancel()
            await runtime.hang_up()


async def test_a_holder_takes_its_cpus_and_gives_them_back(folder):
    async with running(folder) as (pinner, runtime):
        assert await runtime.join(container("neighbour", cpus="0-3")) == {}
        await pinner.grant(GRANT)
        created = await runtime.tell("Create", container("holder", HOLDS))
        assert created.adjust.linux.resources.cpu == nri.LinuxCPU(cpus="3", mems="1")
        assert updates(created) == {"neighbour": "0-2"}
        assert updates(await runtime.tell("Update", container("holder"))) == {"holder": "3"}
        assert updates(await runtime.tell("Stop", container("holder"))) == {"neighbour": "0-3"}


async def test_a_restarted_runtime_is_synchronised_from_a_list_in_parts(folder):
    async with running(folder, grants=[GRANT]) as (pinner, runtime):
        await runtime.accept()
        await runtime.synchronize(container("of-a-lost-connection"), more=True)
        await runtime.accept()
        part = await runtime.synchronize(container("holder", HOLDS), more=True, pods=[])
        assert (part.more, pinner.connected, pinner.synchronised) == (True, True, False)
        last = await runtime.synchronize(
            container("copier", HOLDS, pod="other"),
            container("stopped", state=nri.CONTAINER_STOPPED),
        )
        assert updates(last) == {"holder": "3", "copier": "0-2"}
        assert pinner.synchronised


async def test_a_pod_that_is_no_known_consumer_is_looked_up(folder):
    async def consumers(_):
        return frozenset(["pod", "sharer"])

    async with running(folder, grants=[GRANT], consumers=consumers) as (_, runtime):
        await runtime.join()
        refusal = await runtime.tell("Create", container("c", HOLDS, pod="other"))
        assert refusal == "moorage: the claim a-b is not reserved for this pod"
        created = await runtime.tell("Create", container("s", HOLDS, pod="sharer"))
        assert created.adjust.linux.resources.cpu.cpus == "3"


async def test_classes_are_set_and_a_slow_answer_refuses_in_time(folder):
    async def classes(new):
        if new.name == "slow":
            await anyio.sleep_forever()
        return Classes(rdt="gold", blockio="quiet") if new.name == "classy" else Classes()

    async with running(folder, classes=classes) as (_, runtime):
        await runtime.join()
        classy = (await runtime.tell("Create", container("classy"))).adjust.linux.resources
        assert (classy.rdt_class.value, classy.blockio_class.value) == ("gold", "quiet")
        plain = (await runtime.tell("Create", container("plain"))).adjust.linux.resources
        assert not plain.HasField("rdt_class")
        assert "not known in time" in await runtime.tell("Create", container("slow"), timeout=0.05)


async def test_a_lost_update_or_a_new_pool_brings_a_new_synchronisation(folder, calls):
    async with running(folder, grants=[GRANT]) as (pinner, runtime):
        await runtime.join()
        await runtime.tell("Create", container("racer"))
        await runtime.tell("Create", container("holder", HOLDS))
        racer, holder = container("racer", cpus="0-3"), container("holder", HOLDS, cpus="3")
        holder.linux.resources.cpu.mems = "1"
        await runtime.announce("POST_CREATE_CONTAINER", racer, calls)
        with pytest.raises(anyio.EndOfStream):
            await runtime.stream.receive()
        assert await runtime.join(racer, holder) == {"racer": "0-2"}

        pinner.set_pool(POOL | {4})
        with pytest.raises(anyio.EndOfStream):
            await runtime.stream.receive()
        assert await runtime.join(racer, holder) == {"racer": "0-2,4"}


async def test_a_holder_that_is_removed_without_a_stop_frees_its_cpus(folder, calls):
    async with running(folder, grants=[GRANT]) as (pinner, runtime):
        await runtime.join()
        await runtime.tell("Create", holder := container("holder", HOLDS))
        pinner.revoke(GRANT.claim)
        assert pinner.taken == {3}
        await runtime.announce("REMOVE_CONTAINER", holder, calls)
        assert pinner.taken == set()


async def test_without_nri_a_claim_is_refused_with_the_cause(folder):
    async with running(folder) as (pinner, runtime):
        with pytest.raises(PinningError, match=r"nri\.sock: No such file"):
            await pinner.grant(GRANT, patience=0)
        await runtime.accept(refusal="no plugins here")
        with pytest.raises(anyio.EndOfStream):
            await runtime.stream.receive()
        await runtime.accept()
        with pytest.raises(PinningError, match="no plugins here"):
            await pinner.grant(GRANT, patience=0)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(pinner.grant, GRANT)
            await runtime.synchronize()
        assert pinner.taken == {3}


@pytest.mark.parametrize(
    "state", ['{"policyName": "Static"}', r'{"data": "{\"policyName\": \"Static\"}"}']
)
async def test_the_kubelets_static_managers_are_left_in_charge(folder, state):
    (folder / "memory_manager_state").write_text(state)
    async with running(folder) as (pinner, runtime):
        await runtime.join()
        with pytest.raises(PinningError, match="static memory manager"):
            await pinner.grant(GRANT)
        (folder / "cpu_manager_state").write_text('{"policyName": "static"}')
        with pytest.raises(PinningError, match="static CPU manager"):
            await pinner.grant(GRANT)
        assert await runtime.join(container("guaranteed", cpus="1")) == {}
        created = await runtime.tell("Create", container("next", cpus="2"))
        assert (created.adjust.linux.resources.cpu.cpus, updates(created)) == ("", {})


async def test_an_unknown_method_does_not_end_the_connection(folder):
    async with running(folder) as (pinner, runtime):
        await runtime.join()
        assert await runtime.call("Novelty", nri.Empty()) == "no method Novelty"
        assert pinner.synchronised


@pytest.mark.parametrize("is_known", [True, False])
async def test_a_neighbour_that_was_starting_or_unseen_is_moved_once_it_runs(
    folder, is_known, calls
):
    async with running(folder, grants=[GRANT]) as (_, runtime):
        await runtime.join()
        if is_known:
            await runtime.tell("Create", container("neighbour"))
        await runtime.tell("Create", container("holder", HOLDS))
        # What the runtime says of one that it was told to move need not be what it has.
        neighbour = container("neighbour", cpus="0-2" if is_known else "")
        await runtime.announce("POST_START_CONTAINER", neighbour, calls)
        with anyio.fail_after(30):
            assert (await runtime.join(neighbour, container("holder", HOLDS)))["neighbour"] == "0-2"


@pytest.mark.parametrize("policy", ["none", "static"])
async def test_other_variables_with_the_prefix_name_no_claim(folder, policy):
    (folder / "cpu_manager_state").write_text(f'{{"policyName": "{policy}"}}')
    # A flag of Moorage's, and what the kubelet sets for a Service called moorage-claim-api.
    env = [b"MOORAGE_CLAIM_API=/kubeconfig", b"MOORAGE_CLAIM_API_PORT_443_TCP_PORT=443"]
    async with running(folder) as (_, runtime):
        await runtime.join()
        created = await runtime.tell("Create", container("plain", env))
        assert isinstance(created, nri.CreateContainerResponse), created
        lost = [claim_variable("8917c516-f42d-441e-9831-ba0670874b7d").encode() + b"=1"]
        assert (await runtime.tell("Create", container("lost", lost))).startswith("moorage: ")
