"""Bipartite matching on masks: each taker needs so many of its candidates, and none is shared."""

from collections.abc import Sequence

from moorage_solver.masks import first
from moorage_solver.search.problem import Budget


def match(
    counts: Sequence[int],
    masks: Sequence[int],
    budget: Budget,
    tiers: Sequence[int] = (-1,),
    spare: int = 0,
) -> list[int] | None:
    """Return the mask that each taker gets, or None if more than `spare` needs go unmet."""
    held: list[int] = []
    free = -1
    budget.spend(2 * len(counts) + sum(counts) // 4)
    for taker, (count, mask) in enumerate(zip(counts, masks, strict=True)):
        held.append(first(mask & free, count, tiers))
        free &= ~held[taker]
        for missing in range(count - held[taker].bit_count(), 0, -1):
            if not (gained := _augment(taker, masks, held, free, budget, tiers)):
                if (spare := spare - missing) < 0:
                    return None
                break
            free &= ~gained
    return held


def _augment(
    taker: int,
    masks: Sequence[int],
    held: list[int],
    free: int,
    budget: Budget,
    tiers: Sequence[int],
) -> int:
    """Give the taker one more by a chain of swaps. Returns the free one that the chain ends in."""
    asked_by = {taker: taker}
    queue = [taker]
    for current in queue:
        if gained := first(masks[current] & free, 1, tiers):
            passed = gained
            while current != taker:
                asker = asked_by[current]
                given = first(held[current] & masks[asker], 1, (-1,))
                held[current] ^= given | passed
                current, passed = asker, given
            held[taker] |= passed
            return gained
        budget.spend(1 + len(held) // 8)
        for other, theirs in enumerate(held):
            if theirs & masks[current] and other not in asked_by:
                asked_by[other] = current
                queue.append(other)
    return 0
