"""The solver's time on each hard case, with CEL loaded and nothing cached. Target: 50 ms."""

import time
from pathlib import Path

from moorage_solver.pods.placement import Placement
from moorage_solver.search import eligibility, search
from moorage_solver.selectors import cel, selection
from tests.conformance import check
from tests.unit.solver import hard
from tests.unit.solver.world import World

RUNS = 5


def recorded(case):
    def make():
        world = World()
        for each in case["objects"]:
            fields = {field: each[field] for field in ("spec", "status") if field in each}
            world.put(each["kind"], each["metadata"]["name"], each["metadata"], **fields)
        views = {(key.kind, key.name): view for key, view in world.objects.items()}
        (pod,) = (view for (kind, _), view in views.items() if kind == "Pod")
        names = (entry.resource_claim_name for entry in pod.spec.resource_claims)
        return world, pod, [views["ResourceClaim", name] for name in names]

    return case["name"], make, case["verdict"] == "placed"


def made_up(name, build, fits):
    def make():
        world, specs = build()
        return world, *world.pod(*specs)

    return name, make, fits


def milliseconds(make, fits):
    world, pod, claims = make()
    for module in (cel, eligibility, search, selection):
        for each in vars(module).values():
            if hasattr(each, "cache_clear") and each not in (cel._runner, cel._checker):
                each.cache_clear()
    start = time.process_time()
    outcome = world.placer.place(pod, claims)
    spent = time.process_time() - start
    right = (
        isinstance(outcome, Placement) == fits and getattr(outcome, "category", "") != "undecided"
    )
    return 1000 * spent, right


def main():
    cases = map(recorded, check.load(Path(check.__file__).with_name("hard.jsonl.gz")))
    more = (made_up(name, *each) for name, each in hard.CASES.items())
    for title, group in (("Recorded", cases), ("Made up", more)):
        print(f"{title} (CPU time, median of {RUNS})")
        for name, make, fits in group:
            spent, right = sorted(milliseconds(make, fits) for _ in range(RUNS))[RUNS // 2]
            verdict = ("placed" if fits else "refused") if right else "WRONG OR UNDECIDED"
            print(f"  {name:<50} {spent:7.1f} ms  {verdict}")


if __name__ == "__main__":
    main()
