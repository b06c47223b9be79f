"""The ledger of a cell in a cluster, without any server."""

import copy
import random

import msgspec
import pytest

from moorage_ledger.cluster import mirroring
from moorage_ledger.lifecycle import pending_writes
from moorage_objects.refusals import Refused
from moorage_scheduler_extender.trim import Unreadable, key_of, trim
from moorage_schemas.commands import Bind, Explain, Mirror, NodeSilent, NoteWaiting, Unbind, Vanish
from moorage_schemas.events import Noticed, Record
from moorage_schemas.resource import Allocation
from tests.support import agents, objects
from tests.support.core import Core
from tests.support.sysfs import Sysfs


def with_uid(manifest, uid=None):
    manifest = copy.deepcopy(manifest)
    manifest["metadata"]["uid"] = uid or f"{manifest['kind']}-{manifest['metadata']['name']}"
    return manifest


def allocation(device):
    result = {"request": "gpu", "driver": objects.DRIVER, "pool": "n", "device": device}
    return {"devices": {"results": [result]}}


def allocated(name, device, *pods):
    reserved = [{"resource": "pods", "name": pod, "uid": f"Pod-{pod}"} for pod in pods]
    return objects.claim(name) | {
        "status": {"allocation": allocation(device), "reservedFor": reserved}
    }


class Mirrored(Core):
    def __init__(self, *manifests):
        super().__init__(mode="in-cluster")
        self.mirror(objects.node("n", pods="9"), objects.device_class(), objects.gpus("n", 2))
        self.mirror(*manifests)

    def mirror(self, *manifests, uid=None):
        outcome = None
        for each in manifests:
            body = msgspec.json.encode(trim(each["kind"], with_uid(each, uid)))
            key = key_of(each["kind"], each)
            is_news = mirroring.is_news(self.state, key, body)
            outcome = self.submit(Mirror(key, msgspec.Raw(body)))
            assert is_news == isinstance(outcome, Record)
        return outcome

    def bind(self, pod, **devices):
        given = {claim: msgspec.convert(allocation(d), Allocation) for claim, d in devices.items()}
        return self.submit(Bind(self.key("Pod", pod), f"Pod-{pod}", "n", given)).command.id

    def unbind(self, pod, attempt):
        return self.submit(Unbind(self.key("Pod", pod), f"Pod-{pod}", attempt, "it failed"))

    def owes(self, pod):
        return pending_writes.is_pending(self.state, f"Pod-{pod}")

    def held(self):
        return [device for _, device in objects.held(self.all("ResourceClaim"))]


POD, OTHER = objects.pod("p", claims=["c"]), objects.pod("q", claims=["c"])
BOUND = objects.pod("p", claims=["c"], nodeName="n")


@pytest.fixture
def core():
    return Mirrored(objects.claim("c"), POD, OTHER)


def test_nothing_is_placed_until_the_allocator_leads_and_nothing_made_or_collected():
    core = Mirrored(objects.pod("templated", "one-gpu"), POD, allocated("c", "gpu-0", "p"))
    assert (core.node_of("p"), len(core.all("ResourceClaim"))) == (None, 1)
    core.submit(Vanish(core.key("Pod", "p"), "Pod-p"))
    assert core.held() == ["gpu-0"]


def test_each_mode_refuses_the_others_commands(core):
    with pytest.raises(Refused, match="kube-apiserver owns the objects") as refused:
        core.create(objects.node("m"))
    assert refused.value.refusal.code == 403
    with pytest.raises(Refused, match="standalone"):
        Core().submit(Vanish(core.key("Node", "n"), "Node-n"))


def test_a_cell_keeps_to_one_cluster(core):
    identity = objects.manifest("Namespace", "kube-system")
    core.mirror(identity)
    with pytest.raises(Refused, match="a cell of its own"):
        core.mirror(identity, uid="another")


def test_a_bind_is_owed_until_the_mirror_shows_all_of_it(core):
    core.bind("p", c="gpu-1")
    core.mirror(POD, objects.claim("c"))  # from before the write-back
    assert (core.node_of("p"), core.held(), core.owes("p")) == ("n", ["gpu-1"], True)
    core.mirror(BOUND)
    assert core.owes("p")
    core.mirror(allocated("c", "gpu-1", "p"))
    assert not core.owes("p")
    assert "Placed on n" in core.why("p")
    core.mirror(objects.claim("c"))
    assert core.held() == []


@pytest.mark.parametrize(
    ("devices", "why"),
    [({"c": "gpu-0"}, "gpu-0"), ({"c": "gpu-7"}, "gpu-7"), ({}, "no devices are named")],
)
def test_the_allocator_has_the_last_word(core, devices, why):
    core.mirror(allocated("theirs", "gpu-0"))
    with pytest.raises(Refused, match=why):
        core.bind("p", **devices)
    assert core.node_of("p") is None


def test_a_bind_names_the_pod_by_its_uid(core):
    core.mirror(POD, uid="born again")
    with pytest.raises(Refused, match="not found"):
        core.bind("p", c="gpu-0")


def test_undoing_frees_the_devices_unless_it_is_of_an_earlier_attempt(core):
    first = core.bind("p", c="gpu-0")
    core.unbind("p", first)
    assert (core.node_of("p"), core.held(), core.owes("p")) == (None, [], False)
    assert core.why("p") == "Its bind was undone: it failed."
    core.bind("p", c="gpu-1")
    core.unbind("p", first)
    assert (core.node_of("p"), core.held()) == ("n", ["gpu-1"])


def test_a_shared_claim_keeps_its_devices_while_any_consumer_is_owed(core):
    first = core.bind("p", c="gpu-0")
    second = core.bind("q", c="gpu-1")  # which it no longer needs
    core.mirror(allocated("c", "gpu-0", "p"), objects.claim("c"))
    core.unbind("p", first)
    assert (core.held(), core.owes("q")) == (["gpu-0"], True)
    core.unbind("q", second)
    assert core.held() == []


def test_another_schedulers_allocation_of_the_same_claim_wins(core):
    core.bind("p", c="gpu-0")
    core.mirror(allocated("c", "gpu-1", "q"))
    assert core.held() == ["gpu-1"]
    assert pending_writes.reserved(core.state, "Pod-p") == {}


def test_a_device_that_is_allocated_twice_is_noticed_once(core):
    core.mirror(allocated("c", "gpu-0"))
    notice = core.mirror(allocated("d", "gpu-0")).events[-1]
    assert isinstance(notice, Noticed)
    assert "gpu-0 is also held by claim default/c" in notice.explanation
    assert not isinstance(core.mirror(allocated("d", "gpu-0", "q")).events[-1], Noticed)


def test_why_a_pod_waits_is_recorded_when_the_cause_changes(core):
    def note(cause, text):
        return core.submit(NoteWaiting(core.key("Pod", "p"), "Pod-p", cause, text))

    assert isinstance(note("busy", "3 are busy"), Record)
    core.mirror(POD)
    assert not isinstance(note("busy", "4 are busy"), Record)
    assert core.why("p") == "3 are busy"
    assert b"3 are busy" in bytes(core.submit(Explain(core.key("Pod", "p"))).object)
    assert isinstance(note("tainted", "all are tainted"), Record)


def test_a_claim_with_a_field_of_a_later_kubernetes_is_refused_by_name():
    claim = objects.claim("c", rebalance=True)
    core = Mirrored(claim, POD)
    with pytest.raises(Refused, match=r"spec\.devices\.rebalance"):
        core.bind("p", c="gpu-0")


def test_what_cannot_be_read_is_refused_and_changes_nothing(core):
    node = with_uid(objects.node("n", cpu="plenty"))
    with pytest.raises(Unreadable, match="cpu"):
        trim("Node", node)
    for body in (node, [], {"metadata": {"name": "n"}}, with_uid(objects.node("m"))):
        with pytest.raises(Refused):
            core.submit(Mirror(core.key("Node", "n"), _raw(body)))


def test_a_user_cannot_forge_what_is_owed():
    pod = copy.deepcopy(POD)
    pod["metadata"]["annotations"] = {pending_writes.BINDING: "forged", "moorage.dev/align": "numa"}
    assert trim("Pod", pod)["metadata"]["annotations"] == {"moorage.dev/align": "numa"}


@pytest.mark.parametrize("seed", range(40))
def test_however_late_the_mirror_is_a_device_in_use_is_never_free(seed):
    """Three pods share a claim. The mirror shows its versions in order, but when it likes."""
    dice, names = random.Random(seed), ["p", "q", "r"]
    core = Mirrored(objects.claim("c"), *(objects.pod(name, claims=["c"]) for name in names))
    attempts, written, unseen = {}, [], []

    def show(count):
        for _ in range(count):
            core.mirror(unseen.pop(0))

    def write():
        unseen.append(allocated("c", "gpu-0", *written) if written else objects.claim("c"))

    for _ in range(60):
        name = dice.choice(names)
        if name not in attempts:
            attempts[name] = core.bind(name, c="gpu-0")
        elif name not in written and dice.random() < 0.6:
            written.append(name)
            write()
        else:
            if name in written:
                written.remove(name)
                write()
            show(len(unseen))  # as recovery does before it says that it has undone a bind
            core.unbind(name, attempts.pop(name))
        show(dice.randint(0, len(unseen)))
        assert core.held() == ["gpu-0"] * bool(attempts)
        assert {uid[4:] for uid in core.state.reserved_claims} == set(attempts)


def test_an_agents_objects_stay_until_its_node_is_gone_and_it_is_silent(core, tmp_path):
    core.submit(agents.observation(Sysfs(tmp_path), "n"))
    topology = core.get("NodeResourceTopology", "n")
    core.submit(Mirror(core.key("NodeResourceTopology", "n"), _raw(topology | {"zones": []})))
    core.submit(Vanish(core.key("Node", "n"), "Node-n"))
    assert core.get("NodeResourceTopology", "n") == topology
    core.submit(NodeSilent("n"))
    assert core.all("NodeResourceTopology") == []
    assert [each["spec"]["driver"] for each in core.all("ResourceSlice")] == [objects.DRIVER]


def _raw(document):
    return msgspec.Raw(msgspec.json.encode(document))
