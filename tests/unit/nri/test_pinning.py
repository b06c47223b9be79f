import random
from contextlib import suppress

import pytest
from msgspec.structs import replace

from moorage_node_agent.nri.pinning import (
    Container,
    Cpuset,
    Grant,
    Pinning,
    PinningError,
    claim_variable,
)

POOL = frozenset(range(8))


def grant(claim, cpus=(), mems=(), pod="pod"):
    return Grant(
        claim=claim, consumers=frozenset([pod]), cpus=frozenset(cpus), mems=frozenset(mems)
    )


def container(name, *claims, pod="pod"):
    return Container(id=name, pod=pod, variables=frozenset(map(claim_variable, claims)))


def test_cpus_leave_the_pool_with_the_first_holder_and_return_with_the_last():
    pinning = Pinning(POOL, [grant("a", {2, 3}, {1})])
    assert pinning.create(container("sidecar")) == Cpuset(POOL)
    assert pinning.create(container("one", "a")) == Cpuset({2, 3}, {1})
    assert pinning.take_updates() == {"sidecar": Cpuset(POOL - {2, 3})}
    pinning.create(container("two", "a"))
    pinning.stop("one")
    assert pinning.take_updates() == {}
    pinning.stop("two")
    assert pinning.take_updates() == {"sidecar": Cpuset(POOL)}


def test_claims_add_up_and_one_may_bind_only_memory():
    pinning = Pinning(POOL, [grant("a", {1}, {0}), grant("b", {2}, {0}), grant("m", mems={1})])
    assert pinning.create(container("all", "a", "b", "m")) == Cpuset({1, 2}, {0, 1})
    assert pinning.create(container("memory", "m")) == Cpuset(POOL - {1, 2}, {1})


def test_naming_another_pods_claim_gains_nothing():
    pinning = Pinning(POOL, [grant("a", {2})])
    copier = container("copier", "a", pod="other")
    with pytest.raises(PinningError, match="not reserved for this pod"):
        pinning.create(copier)
    with pytest.raises(PinningError, match="MOORAGE_CLAIM_z names no claim"):
        pinning.create(container("lost", "z"))
    pinning.synchronize([copier, container("holder", "a")])
    assert pinning.take_updates() == {"copier": Cpuset(POOL - {2}), "holder": Cpuset({2})}


def test_a_container_that_outlives_its_claim_keeps_the_cpus_from_new_claims():
    pinning = Pinning(POOL, [grant("old", {2})])
    pinning.create(holder := container("holder", "old"))
    pinning.revoke("old")
    pinning.synchronize([holder])
    assert pinning.taken == {2}
    with pytest.raises(PinningError, match="CPUs 2 still belong to the claim old"):
        pinning.grant(grant("new", {2, 3}))
    pinning.stop("holder")
    pinning.grant(grant("new", {2, 3}))
    assert pinning.taken == {2, 3}


@pytest.mark.parametrize(("cpus", "message"), [({7, 8}, "CPUs 8 are not"), (POOL, "no CPU")])
def test_claims_that_cannot_be_enforced(cpus, message):
    with pytest.raises(PinningError, match=message):
        Pinning(POOL).grant(grant("a", cpus))


@pytest.mark.parametrize("seed", range(30))
def test_holders_are_alone_on_their_cpus_whatever_happens(seed):
    rng = random.Random(seed)
    pinning, granted, running, holds = Pinning(POOL), {}, {}, {}
    for step in map(str, range(150)):
        match rng.choice(["grant", "revoke", "create", "create", "stop", "restart"]):
            case "grant":
                with suppress(PinningError):
                    pinning.grant(new := grant(step, rng.sample(sorted(POOL), 2), pod=step))
                    granted[step] = new
            case "revoke" if unused := sorted(granted.keys() - holds.values()):
                pinning.revoke(granted.pop(rng.choice(unused)).claim)
            case "create":
                claim = holds[step] = rng.choice([None, *granted])
                new = container(step, claim, pod=claim) if claim else container(step)
                running[step] = replace(new, cpuset=pinning.create(new))
            case "stop" if running:
                pinning.stop(name := rng.choice(sorted(running)))
                del running[name], holds[name]
            case "restart":
                running[step], holds[step] = container(step), None  # made while we were away
                pinning = Pinning(POOL, granted.values())
                pinning.synchronize(running.values())
        for name, cpuset in pinning.take_updates().items():
            assert cpuset != running[name].cpuset
            running[name] = replace(running[name], cpuset=cpuset)
        shared = POOL.difference(*(granted[claim].cpus for claim in holds.values() if claim))
        for name, claim in holds.items():
            assert running[name].cpuset.cpus == (granted[claim].cpus if claim else shared)
