"""The solver against one that tries everything, on small random nodes."""

import os
from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import combinations, product
from random import Random

import pytest

from moorage_solver.pods.placement import Placement
from moorage_solver.ranking.policies import POLICIES
from tests.unit.solver import world as w

CASES = int(os.environ.get("MOORAGE_TEST_CASES", "600"))
LEVELS = ["single-device", "pcie-root", "numa", "package", "node", "unknown"]


@dataclass(frozen=True)
class Device:
    name: str
    kind: int
    root: int | None  # two to a NUMA node, and two of those to a package
    colours: tuple = ()
    shade: tuple = ()
    capacity: int | None = None
    draws: tuple = ()  # (counter set, counter, amount)
    tainted: bool = False
    held: int = 0  # the amount, or 1 for a whole device

    def values(self, attribute):
        if attribute == "pcieRoot":
            return set() if self.root is None else {self.root}
        return set(getattr(self, attribute))


@dataclass(frozen=True)
class Ask:
    kinds: tuple
    count: int | None
    amount: int | None = None
    admin: bool = False
    tolerant: bool = False


@dataclass
class Case:
    devices: list
    claims: list  # of (requests, constraints); a request is a list of asks
    align: str = "prefer"
    counters: dict = field(default_factory=dict)


def takes(ask, device):
    return device.capacity if ask.amount is None else ask.amount


def suits(ask, device):
    if device.kind not in ask.kinds or device.capacity is None:
        return device.kind in ask.kinds and ask.amount is None
    return takes(ask, device) <= device.capacity


def is_valid(case, picks):
    """Picks are (claim, request, ask, device). Adding to them never makes them valid."""
    for *_, ask, device in picks:
        busy = device.held and device.capacity is None and not ask.admin
        if busy or (device.tainted and not ask.tolerant):
            return False
    for (claim, *_, device), (later, _, ask, other) in combinations(picks, 2):
        if device is other and device.capacity is None and (claim == later or not ask.admin):
            return False
    shares = Counter()
    for *_, ask, device in picks:
        if device.capacity is not None:
            shares[device] += takes(ask, device)
    if any(amount + device.held > device.capacity for device, amount in shares.items()):
        return False
    drawn = Counter()
    for device in {d for *_, a, d in picks if not a.admin} | {d for d in case.devices if d.held}:
        for *counter, amount in device.draws:
            drawn[tuple(counter)] += amount
    if any(amount > case.counters[name][counter] for (name, counter), amount in drawn.items()):
        return False
    for index, (_, constraints) in enumerate(case.claims):
        for distinct, attribute, scope in constraints:
            sets = [d.values(attribute) for c, r, _, d in picks if c == index and r in scope]
            if not all(sets) or (sets and not distinct and not set.intersection(*sets)):
                return False
            if distinct and any(one & other for one, other in combinations(sets, 2)):
                return False
    return True


def tightness(picks):
    roots = [device.root for *_, ask, device in picks if not ask.admin]
    if len(roots) < 2:
        return 0, 0
    if None in roots:
        return 5, 0
    spans = [len({root // size for root in roots}) for size in (1, 2, 4)]
    return (spans.index(1) + 1 if 1 in spans else 4), spans[1]


def allocations(case, asks, picks=()):
    if not asks:
        yield picks
        return
    (claim, request, ask), *rest = asks
    candidates = [device for device in case.devices if suits(ask, device)]
    for devices in combinations(candidates, ask.count or max(1, len(candidates))):
        more = (*picks, *((claim, request, ask, device) for device in devices))
        if is_valid(case, more):
            yield from allocations(case, rest, more)


def best(case):
    """The alternatives, and the tightest alignment that they allow. None if nothing is valid."""
    requests = [(c, r, each) for c, (rs, _) in enumerate(case.claims) for r, each in enumerate(rs)]
    loosest = LEVELS.index(case.align) if case.align in LEVELS else 5
    for ranks in product(*(range(len(each)) for *_, each in requests)):
        asks = [(c, r, each[rank]) for (c, r, each), rank in zip(requests, ranks, strict=True)]
        found = (t for t in map(tightness, allocations(case, asks)) if t[0] <= loosest)
        if tightest := next(found, None) if case.align == "none" else min(found, default=None):
            return ranks, tightest
    return None


def mixed(rng):
    """Every feature at once."""
    chance = lambda percent: rng.randrange(100) < percent  # noqa: E731
    shares, counted, unlocated = chance(40), chance(40), chance(20)
    counters = {name: {"a0": rng.randint(1, 3), "a1": rng.randint(1, 3), "b": 4} for name in "xy"}
    roots = rng.choice([2, 4, 8])
    devices = []
    for index in range(rng.randint(3, 9)):
        capacity = rng.choice([4, 6]) if shares and chance(60) else None
        sets = rng.sample("xy", rng.choice([0, 1, 1, 1, 2])) if counted else []
        devices.append(
            Device(
                f"d{index}",
                rng.randrange(3),
                None if unlocated and chance(30) else rng.randrange(roots),
                tuple(rng.sample(range(4), rng.choice([0, 1, 1, 1, 1, 1, 2]))),
                (rng.randrange(3),),
                capacity,
                tuple((s, c, 1) for s in sets for c in rng.sample(["a0", "a1", "b"], 2)),
                chance(8),
                rng.randint(1, capacity or 1) if chance(15) and not sets else 0,
            )
        )

    def ask(may_be_admin):
        kinds = tuple(rng.sample(range(3), rng.choice([1, 2, 3, 3])))
        amount = rng.randint(1, 4) if shares and chance(50) else None
        count = rng.choice([1, 1, 1, 2, 2, 3]) if chance(94) else None
        return Ask(kinds, count, amount, may_be_admin and chance(10), chance(30))

    claims = []
    for size in rng.choice([[1], [2], [3], [1, 1], [2, 1], [1, 2], [1, 1, 1]]):
        requests = [
            [ask(False) for _ in range(rng.randint(2, 3))] if chance(30) else [ask(True)]
            for _ in range(size)
        ]
        constraints = [
            (
                chance(50),
                rng.choice(["colours", "shade"]),
                rng.sample(range(size), rng.randint(1, size)),
            )
            for _ in range(rng.choice([0, 0, 1, 1, 2]))
        ]
        claims.append((requests, constraints))
    return Case(devices, claims, rng.choice(["prefer"] * 4 + ["none", *LEVELS[1:4]]), counters)


def repetitive(rng):
    """Like blocks and like claims, nearly full, where shortcuts by symmetry could go wrong."""
    style = rng.choice(["plain", "shares", "counters"])
    block = []
    for _ in range(rng.randint(1, 2) if style == "shares" else rng.randint(2, 4)):
        draws = [(c, rng.randint(1, 2)) for c in rng.sample(["a0", "a1", "b"], rng.randint(1, 2))]
        capacity = rng.choice([6, 7]) if style == "shares" else None
        block.append((rng.randrange(2), rng.randrange(3), capacity, draws * (style == "counters")))
    devices = [
        Device(f"d{b}-{i}", kind, b, (colour,), (), capacity, tuple((f"s{b}", *d) for d in draws))
        for b in range(rng.randint(2, 3))
        for i, (kind, colour, capacity, draws) in enumerate(block)
    ]
    if rng.random() < 0.4:
        odd = rng.randrange(len(devices))
        devices[odd] = replace(devices[odd], **rng.choice([{"held": 1}, {"colours": (3,)}]))

    def claim():
        size = rng.randint(1, 2)
        amounts = range(2, 6) if style == "shares" else [None]
        kinds = [(0,), (1,), (0, 1), (0, 1)]
        requests = [
            [
                Ask(rng.choice(kinds), rng.choice([1, 1, 2]), rng.choice(amounts))
                for _ in range(rng.choice([1, 1, 1, 2]))
            ]
            for _ in range(size)
        ]
        rules = [(False, "pcieRoot"), (False, "colours"), (True, "pcieRoot"), (True, "colours")]
        return requests, [
            (*rule, range(size)) for rule in rng.sample(rules, rng.choice([0, 1, 1, 2]))
        ]

    sorts = [claim(), claim()]
    claims = [rng.choice(sorts) for _ in range(rng.randint(2, 4))]
    while sum(len(requests) for requests, _ in claims) > 5:
        claims.pop()
    counters = {f"s{b}": {"a0": 2, "a1": 2, "b": 3} for b in range(3)}
    return Case(devices, claims, "none", counters)


def solve(case, policy):
    world = w.World(policy=policy)
    published = []
    for each in case.devices:
        draws = {}
        for name, counter, amount in each.draws:
            draws.setdefault(name, {})[counter] = amount
        places = {}
        if each.root is not None:
            places = {
                "pcieRoot": f"pci{each.root}",
                "numa": each.root // 2,
                "socket": each.root // 4,
            }
        published.append(
            w.device(
                each.name,
                None if each.capacity is None else {"m": each.capacity},
                draws,
                {"taints": [{"key": "ill", "effect": "NoSchedule"}] * each.tainted},
                kind=each.kind,
                colours=list(each.colours) or None,
                shade=each.shade[0] if each.shade else None,
                **places,
            )
        )
    world.node("n", published, case.counters)
    for each in case.devices:
        if each.held:
            world.hold("n", each.name, **({"m": each.held} if each.capacity else {}))

    def spelled(ask):
        more = {"tolerations": [{"operator": "Exists"}] * ask.tolerant}
        more |= {"adminAccess": True} if ask.admin else {}
        where = f"a.kind in {sorted(ask.kinds)}"
        return w.ask(ask.count, where, ask.amount and {"m": ask.amount}, **more)

    specs = []
    for requests, constraints in case.claims:
        rules = [
            (distinct, (name, [f"r{r}" for r in scope])) for distinct, name, scope in constraints
        ]
        asks = {
            f"r{r}": [*map(spelled, e)] if e[1:] else spelled(e[0]) for r, e in enumerate(requests)
        }
        specs.append(w.claim([r for d, r in rules if not d], [r for d, r in rules if d], **asks))
    pod, claims = world.pod(*specs, align=case.align)
    outcome = world.placer.place(pod, claims)
    if isinstance(outcome, Placement):
        assert isinstance(world.placer.check(pod, claims, "n", outcome.allocations), Placement)
    return outcome


def read_back(case, placement):
    devices = {device.name: device for device in case.devices}
    picks, ranks = [], {}
    for claim, allocation in enumerate(placement.allocations):
        for result in allocation.devices.results:
            request, _, alternative = result.request[1:].partition("/s")
            rank = ranks[claim, int(request)] = int(alternative or 0)
            ask = case.claims[claim][0][int(request)][rank]
            picks.append((claim, int(request), ask, devices[result.device]))
    for (*_, ask), count in Counter(pick[:3] for pick in picks).items():
        assert count == (ask.count or sum(suits(ask, device) for device in case.devices))
    assert len(set(picks)) == len(picks)
    assert all(suits(ask, device) for *_, ask, device in picks)
    return tuple(ranks.values()), picks


@pytest.mark.parametrize("greedy", [True, False], ids=["as-shipped", "without-the-greedy-shortcut"])
@pytest.mark.parametrize("make", [mixed, repetitive])
def test_verdict_alternatives_and_alignment_are_those_of_brute_force(make, greedy, monkeypatch):
    if not greedy:
        monkeypatch.setattr("moorage_solver.search.backtracking.Solver._greedy", lambda *_: None)
    verdicts = Counter()
    for seed in range(CASES * greedy, CASES * greedy + CASES):
        case = make(Random(seed))
        expected, outcome = best(case), solve(case, list(POLICIES)[seed % 3])
        verdicts[expected is None] += 1
        if expected is None:
            assert not isinstance(outcome, Placement), seed
            assert outcome.category != "undecided", seed
            continue
        assert isinstance(outcome, Placement), (seed, outcome.explanation)
        ranks, picks = read_back(case, outcome)
        assert is_valid(case, picks), seed
        assert ranks == expected[0], seed
        assert outcome.aligned == LEVELS[tightness(picks)[0]], seed
        assert case.align == "none" or tightness(picks) == expected[1], seed
    assert min(verdicts[True], verdicts[False]) > CASES // 5
