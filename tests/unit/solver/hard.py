"""Pods that defeat a plain backtracking search. Each verdict follows from its docstring."""

from tests.unit.solver.world import World, ask, claim, device

# An A100's partitions: their compute slices, memory slices, and where in memory they may start.
PROFILES = {
    "1g": (1, 1, range(7)),
    "1g2": (1, 2, (0, 2, 4, 6)),
    "2g": (2, 2, (0, 2, 4)),
    "3g": (3, 4, (0, 4)),
    "4g": (4, 4, (0,)),
    "7g": (7, 8, (0,)),
}
CASES = {}


def case(fits):
    def register(make):
        CASES[make.__name__.replace("_", "-")] = make, fits
        return make

    return register


def rooted(*sizes):
    devices = [
        device(f"d{root}-{i}", pcieRoot=f"pci{root}", numa=root // 4, index=i)
        for root, size in enumerate(sizes)
        for i in range(size)
    ]
    return World().node("n", devices)


def mig(gpus):
    devices = [
        device(
            f"gpu{gpu}-{name}-{start}",
            draws={f"gpu{gpu}": {"sm": 14 * sm} | {f"mem{start + i}": 1 for i in range(memory)}},
            profile=name,
            parent=f"uuid-{gpu}",
            pcieRoot=f"pci{gpu // 2}",
            numa=gpu // 4,
        )
        for gpu in range(gpus)
        for name, (sm, memory, starts) in PROFILES.items()
        for start in starts
    ]
    counters = {f"gpu{gpu}": {"sm": 98} | {f"mem{i}": 1 for i in range(8)} for gpu in range(gpus)}
    return World().node("n", devices, counters)


def partitions(counts, **constraints):
    asks = {f"p{name}": ask(n, f'a.profile == "{name}"') for name, n in counts.items() if n}
    return claim(**asks, **constraints)


def bins(*capacities):
    return World().node("n", [device(f"d{i}", {"m": each}) for i, each in enumerate(capacities)])


def shares(sizes):
    return [claim(r=ask(capacity={"m": size})) for size in sizes]


@case(fits=False)
def more_pairs_than_roots():
    """A root of 2 or 3 devices holds one pair, and there are 32 roots."""
    return rooted(*[2, 3] * 16), [claim(["pcieRoot"], r=ask(2))] * 33


@case(fits=True)
def claims_that_fill_their_roots():
    """Each root of 9 takes 4 + 3 + 2."""
    return rooted(*[9] * 12), [claim(["pcieRoot"], r=ask(n)) for n in (2, 3, 4) * 12]


@case(fits=False)
def claims_that_leave_gaps():
    """A root of 7 holds 3 + 3, 3 + 2 + 2 or 2 + 2 + 2, so ten threes leave room for 12 twos."""
    return rooted(*[7] * 8), [claim(["pcieRoot"], r=ask(n)) for n in [3] * 10 + [2] * 13]


@case(fits=False)
def more_distinct_claims_than_a_root_can_serve():
    """Each of 9 claims needs a device of every root, and one root has 8."""
    return rooted(*[16] * 7, 8), [claim(distinct=["pcieRoot"], r=ask(8))] * 9


@case(fits=True)
def two_crossing_distinct_attributes():
    """The diagonal."""
    return rooted(*range(16, 0, -1)), [claim(distinct=["pcieRoot", "index"], r=ask(16))]


@case(fits=False)
def two_crossing_distinct_attributes_one_short():
    """Two roots have only index 0."""
    return rooted(*[16] * 14, 1, 1), [claim(distinct=["pcieRoot", "index"], r=ask(16))]


@case(fits=True)
def eight_gpus_partitioned_to_the_brim():
    """Two each of 4g + 3g, 3g + 2g + 2g, 4g + 2g + 1g2 and 3g + 2g + 1g + 1g."""
    return mig(8), [partitions({"1g": 4, "1g2": 2, "2g": 8, "3g": 6, "4g": 4})]


@case(fits=False)
def eight_gpus_one_slice_over():
    """57 compute slices of 56."""
    return mig(8), [partitions({"1g": 7, "2g": 8, "3g": 6, "4g": 4})]


@case(fits=False)
def partitions_that_fit_by_amount_but_not_by_place():
    """Each 4g takes the first half, and the second half holds a 3g or one 2g: 4 + 5 is too many."""
    return mig(8), [partitions({"2g": 5, "3g": 4, "4g": 8})]


@case(fits=False)
def more_partitioned_claims_than_gpus():
    """A 4g can start only at slice 0, so no GPU holds two."""
    return mig(8), [partitions({"1g": 1, "4g": 1}, match=["parent"])] * 9


@case(fits=True)
def a_partitioned_claim_for_each_gpu():
    """NVIDIA's example, eight times."""
    return mig(8), [partitions({"1g": 2, "2g": 1, "3g": 1}, match=["parent"])] * 8


@case(fits=False)
def one_share_too_many():
    """A device of 100 holds two shares of 34 or more."""
    return bins(*[100] * 16), shares(range(34, 67))


@case(fits=True)
def shares_that_fill_every_device():
    """Each row adds up to 100."""
    rows = [(26, 33, 41), (27, 35, 38), (28, 29, 43), (30, 31, 39), (25, 36, 39), (26, 34, 40)]
    rows += [(32, 32, 36), (27, 28, 45)]
    return bins(*[100] * 8), shares(size for row in rows for size in row)


@case(fits=False)
def even_shares_of_odd_devices():
    """Even shares leave 1 of each 101 unused, and these add up to 802."""
    return bins(*[101] * 8), shares([*range(10, 56, 2), 66])


@case(fits=True)
def thirty_two_requests_of_eight_alternatives():
    """Each index has 4 devices, and any request may take any index."""
    asks = {
        f"r{r}": [ask(1, f"a.index == {(r // 8 + i) % 8}") for i in range(8)] for r in range(32)
    }
    return rooted(*[8] * 4), [claim(**asks)]


@case(fits=False)
def thirty_two_requests_for_thirty_one_devices():
    """Whatever they choose."""
    asks = {f"r{r}": [ask(1, f"a.index == {(r + i) % 8}") for i in range(8)] for r in range(32)}
    return rooted(8, 8, 8, 7), [claim(**asks)]


@case(fits=False)
def alternatives_of_different_sizes():
    """The 13 devices of each index serve 13 + 6 + 4 + 3 requests, and there are 27."""
    each = claim(r=[ask(i + 1, f"a.index == {i}") for i in range(4)])
    return rooted(*[4] * 13), [each] * 27


@case(fits=True)
def more_devices_than_python_has_stack():
    """1,280 of 1,280, each claim with one device of each root."""
    return rooted(*[40] * 32), [claim(distinct=["pcieRoot"], r=ask(32))] * 40
