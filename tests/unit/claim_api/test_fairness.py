import anyio
import pytest

from moorage_claim_api.fairness.level import HAND, QUEUE_LENGTH, QUEUES, Level, Rejected, hand_of
from moorage_claim_api.fairness.shares import Demand, Share, adjust

pytestmark = pytest.mark.anyio


def levels():
    """Nominal 40 with 10 to lend, and 60 with 54."""
    return Share.of(100, 40, 100, 25), Share.of(100, 60, 100, 90)


def period(shares, *demands):
    for share, seats in zip(shares, demands, strict=True):
        demand = Demand(0)
        demand.change(0, seats)
        demand.end_period(10, share)
    adjust(shares, 100)
    return [share.limit for share in shares]


def test_a_new_level_has_no_demand_and_half_of_what_it_could_lend():
    assert [(share.nominal, share.limit, share.smooth) for share in levels()] == [
        (40, 35, 0),
        (60, 33, 0),
    ]


def test_an_idle_level_lends_and_has_its_seats_back_in_the_next_period():
    shares = levels()
    assert period(shares, 500, 0) == [94, 6]
    assert period(shares, 500, 20) == [80, 20]
    assert period(shares, 500, 60) == [40, 60]


def test_smoothed_demand_is_the_mean_and_a_deviation_and_halves_in_five_minutes():
    share, demand = levels()[0], Demand(0)
    demand.change(5, 8)
    demand.change(10, -8)
    demand.end_period(10, share)
    assert (share.smooth, share.peak) == (8, 8)
    for end in range(20, 320, 10):
        demand.end_period(end, share)
    assert (round(share.smooth), share.peak) == (4, 0)


def test_a_flow_is_dealt_distinct_queues():
    hands = [hand_of("level", f"user-{number}") for number in range(500)]
    assert all(len(set(hand)) == HAND for hand in hands)
    assert len({frozenset(hand) for hand in hands}) == 500
    assert {queue for hand in hands for queue in hand} == set(range(QUEUES))


async def test_a_flood_fills_its_own_queues_and_another_flow_goes_ahead_of_it():
    level, served, rejected = Level("level", Share(1, 1, 1)), [], []

    async def request(flow):
        try:
            seat = await level.enter(flow, 60)
        except Rejected as rejection:
            rejected.append((flow, rejection.reason))
        else:
            served.append(flow)
            await anyio.lowlevel.checkpoint()
            seat.release()

    first = await level.enter("flood", 60)
    async with anyio.create_task_group() as tasks:
        for flow in ["flood"] * (HAND * QUEUE_LENGTH + 5) + ["quiet"]:
            tasks.start_soon(request, flow)
        await anyio.wait_all_tasks_blocked()
        first.release()
    assert rejected == [("flood", "queue-full")] * 5
    assert served.index("quiet") <= HAND
    assert (level.running, level.demand.seats) == (0, 0)


async def test_a_request_that_waits_too_long_or_is_cancelled_leaves_no_trace():
    level = Level("level", Share(1, 1, 1))
    seat = await level.enter("a", 60)
    with pytest.raises(Rejected) as rejected:
        await level.enter("b", 0)
    assert (rejected.value.reason, rejected.value.retry_after) == ("time-out", 1)
    with anyio.move_on_after(0):
        await level.enter("b", 60)
    seat.release()
    assert (level.running, level.demand.seats) == (0, 0)


async def test_one_flow_leaves_half_of_the_seats_to_others():
    level = Level("level", Share(4, 4, 4))
    seats = [await level.enter("slow", 0) for _ in range(2)]
    with pytest.raises(Rejected):
        await level.enter("slow", 0)
    seats += [await level.enter("other", 0) for _ in range(2)]
    seats[0].release()
    await level.enter("slow", 0)
    assert level.running == 4
