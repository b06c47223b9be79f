import pytest

from moorage_allocator.silences import Silences
from moorage_ledger.nodes.zones import key_of
from moorage_objects.refusals import Refused
from moorage_schemas.commands import LeaseExpired, NodeHeard, NodeSilent, Observe
from moorage_schemas.core import LEASE_HOLDER, LEASE_SECONDS
from tests.support.core import Core
from tests.support.objects import device_class, gpus, held, pod, template


class Clock:
    """Ticks as a leader does, and decides what comes of it."""

    def __init__(self, core):
        self.core, self.silences, self.now = core, Silences(core.state), 0

    def run(self, seconds, caught_up=True, beating=None):
        given = []
        for _ in range(2 * seconds):
            self.now += 0.5
            if beating:
                self.silences.heard(beating)
            for action in self.silences.tick(self.now, caught_up=caught_up):
                given.append(action)
                for event in self.core.submit(action).events:
                    self.silences.changed(event.key)
        return given


@pytest.fixture
def clock():
    core = Core()
    core.submit(Observe("host", 5, problem="none that matters here"))
    return Clock(core)


def leased(seconds="10"):
    document = pod("job", template="one-gpu")
    document["metadata"] |= {"annotations": {LEASE_SECONDS: seconds}, "finalizers": [LEASE_HOLDER]}
    return document


def test_a_node_is_silent_after_four_heartbeats_and_heard_at_the_next(clock):
    assert not clock.run(100, beating=key_of("host"))
    assert not clock.run(19)
    assert clock.run(100) == [NodeSilent("host")]
    assert clock.silences.heard(key_of("host")) == NodeHeard("host")
    assert Silences(clock.core.state).heard(key_of("host")) == NodeHeard("host")
    assert not clock.silences.heard(key_of("stranger"))


def test_silence_does_not_count_while_the_allocator_is_behind_or_paused(clock):
    assert not clock.run(10)
    assert not clock.run(1000, caught_up=False)
    clock.now += 1000
    assert not clock.run(8)
    assert clock.run(5)


def test_after_an_outage_everyone_has_a_whole_period_again(clock):
    clock.run(19)
    clock.silences.forgive()
    assert not clock.run(19)
    assert clock.run(5)


@pytest.mark.parametrize("is_deleted", [False, True])
def test_a_lease_that_runs_out_frees_the_claim(is_deleted):
    core = Core(device_class(), gpus("a", 1), template(), leased())
    clock, key = Clock(core), core.key("Pod", "job")
    uid = core.get("Pod", "job")["metadata"]["uid"]
    if is_deleted:
        core.delete("Pod", "job")
    assert not clock.run(100, beating=key)
    core.submit(LeaseExpired(key, "an earlier pod of that name"))
    assert held(core.all("ResourceClaim"))
    assert clock.run(12) == [LeaseExpired(key, uid)]
    assert not core.all("Pod") + core.all("ResourceClaim")
    assert not clock.silences.is_watching


def test_another_finalizer_does_not_make_a_lease_run_out_again():
    document = leased()
    document["metadata"]["finalizers"].append("example.com/keep")
    clock = Clock(Core(document))
    assert len(clock.run(100)) == 1
    assert clock.core.get("Pod", "job")["metadata"]["finalizers"] == ["example.com/keep"]


@pytest.mark.parametrize("seconds", ["0", "-1", "1.5", "15s", "", "9" * 7])
def test_a_lease_that_is_no_number_of_seconds_is_refused(seconds):
    with pytest.raises(Refused, match="whole number of seconds"):
        Core(leased(seconds))
