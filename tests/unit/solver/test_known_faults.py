"""Kinds of fault that kube-scheduler has shipped, each with its report's number."""

from tests.unit.solver.world import World, ask, claim, device, devices_of

ONE = {"set": {"c": 1}}


def plain(count):
    return World().node("n", [device(f"d{i}") for i in range(count)])


def test_of_two_claims_for_one_device_one_waits():  # 136269
    world = plain(1)
    assert devices_of(world.run(claim(r=ask()))) == ["d0"]
    assert world.run(claim(r=ask())).category == "devices-busy"


def test_thirty_two_of_thirty_one_is_refused_without_a_search():  # 131730
    assert "needs 32; has 31" in plain(31).ask(claim(r=ask(32))).explanation


def test_all_needs_at_least_one_match():  # 129560
    assert plain(2).ask(claim(r=ask(None, "false"))).category == "no-devices"


def test_all_works_in_a_later_alternative():  # 137347
    world = World().node("n", [device("b", model="B")])
    outcome = world.ask(claim(r=[ask(None, 'a.model == "A"'), ask(None, 'a.model == "B"')]))
    assert [(r.request, r.device) for r in outcome.allocations[0].devices.results] == [
        ("r/s1", "b")
    ]


def test_all_takes_a_device_that_draws_a_counter():  # 138885
    world = World().node("n", [device("d", draws=ONE)], ONE)
    assert devices_of(world.ask(claim(r=ask(None)))) == ["d"]


def test_distinct_holds_among_all_of_a_requests_devices():  # 140438
    colours = enumerate(["red", "blue", "red"])
    world = World().node("n", [device(f"d{i}", colour=colour) for i, colour in colours])
    assert world.ask(claim(distinct=["colour"], r=ask(3))).category == "constraint"


def test_a_tainted_device_that_is_passed_over_draws_no_counter():  # 140436
    taints = {"taints": [{"key": "ill", "effect": "NoSchedule"}]}
    world = World().node("n", [device("ill", draws=ONE, spec=taints), device("ok", draws=ONE)], ONE)
    assert devices_of(world.ask(claim(r=ask()))) == ["ok"]


def test_a_shareable_device_draws_its_counters_once():  # 134100
    world = World().node("n", [device("d", {"m": 9}, {"set": {"c": 3}})], {"set": {"c": 4}})
    share = ask(capacity={"m": 1})
    assert devices_of(world.run(claim(one=share, two=share))) == ["d", "d"]
    assert devices_of(world.run(claim(three=share))) == ["d"]


def test_a_shared_partition_keeps_its_counter_from_another():  # 139034
    world = World().node("n", [device(f"p{i}", {"m": 9}, ONE, id=i) for i in range(2)], ONE)
    assert devices_of(world.run(claim(r=ask(1, "a.id == 0", {"m": 1})))) == ["p0"]
    assert "lack shared counters" in world.run(claim(r=ask(1, "a.id == 1", {"m": 1}))).explanation


def test_two_admin_requests_in_one_claim_get_different_devices():  # 131269
    admin = ask(adminAccess=True)
    assert sorted(devices_of(plain(2).ask(claim(one=admin, two=admin)))) == ["d0", "d1"]


def test_admin_access_to_a_partition_in_use_draws_no_counter():  # 140729
    world = World().node("n", [device(f"p{i}", draws=ONE, id=i) for i in range(2)], ONE)
    world.hold("n", "p0")
    assert devices_of(world.run(claim(r=ask(1, "a.id == 0", adminAccess=True)))) == ["p0"]
    world.store("ResourceClaim", "holds-n-p0", None)
    assert devices_of(world.run(claim(r=ask(1, "a.id == 1")))) == ["p1"]
