"""One pod's node: a ranking of node classes, met with what each node has free of CPU and memory.

A class's score assumes that there is plenty. The classes are visited best first and their nodes
are scored as they really are, until no class promises better. In a small fleet all are scored.
In a large one where CPU or memory is scarce, `pack` may so miss a node that it would like a little
more. Whether the pod fits, its alternatives and its alignment never depend on that.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import chain, filterfalse, groupby, islice
from operator import attrgetter
from typing import NamedTuple

from moorage_solver.categories import Category
from moorage_solver.ranking.node_classes import NodeClass
from moorage_solver.ranking.node_fit import Fit, NodeFitter, too_little
from moorage_solver.ranking.ranking import Ranking
from moorage_solver.ranking.shortages import Shortages
from moorage_solver.search.diagnosis import Miss
from moorage_solver.search.search import Option, Pick

SMALL_FLEET = 32  # nodes
# In place of a number of rivals: the caller named the node, or the nodes were not counted.
GIVEN, UNCOUNTED = -1, -2
_MOST_SCORED = 128  # nodes, after which only classes that tie with the last are visited
_MOST_LISTED = 128  # nodes that are each scored as they are, when all are asked for
_MOST_ADMITTED = 4  # nodes that a kubelet would admit the pod to, and that are compared
_MOST_LOOKED_AT = 1024  # nodes, before those are judged class by class instead
_MOST_RACKS = 16  # that are tried for an idle node
_FEW = 16  # under one node in so many, it is quicker to look at each

_INCONCLUSIVE = (Category.UNDECIDED, Category.SELECTOR)

_Members = dict[NodeClass, list[str]]  # each list in the policy's order


class Choice(NamedTuple):
    """The best node for a pod."""

    node: str
    fit: Fit
    rivals: int  # nodes that fit, with this one; 0 if no other was allowed


class Missed(NamedTuple):
    """Some nodes that fail in the same way."""

    miss: Miss
    nodes: int
    example: str
    shortage: Miss | None = None  # of CPU or memory, on nodes that lack the devices too


class _NodeFilter(NamedTuple):
    """The nodes that may be used, by naming those or the others, whichever are fewer."""

    names: set[str]
    keeps: bool

    def sift(self, names: list[str]) -> list[str]:
        if self.keeps:
            return list(filter(self.names.__contains__, names))
        return list(filterfalse(self.names.__contains__, names)) if self.names else names


class NodeChooser:
    """Finds one pod's best node. It is invalid once the fleet changes."""

    def __init__(
        self,
        ranking: Ranking,
        fitter: NodeFitter,
        shortages: Shortages,
        among: Collection[str] | None,
    ) -> None:
        ranking.catch_up()
        self._ranking, self._class_index, self._fitter = ranking, ranking.class_index, fitter
        self._shortages, self._among = shortages, among
        self._short, nodes = shortages.nodes(fitter.demand), self._class_index.class_of
        if among is None:
            self._node_filter = _NodeFilter(self._short, keeps=False)
        elif 2 * len(among) < len(nodes):
            self._node_filter = _NodeFilter(set(among) - self._short, keeps=True)
        else:
            self._node_filter = _NodeFilter(self._short.union(nodes.keys() - among), keeps=False)

    def best(self) -> Choice | None:
        """Return the best node that fits, or None."""
        if self._ranking.is_plain and not self._is_among_few() and (choice := self._best_known()):
            return choice
        members = self._members()
        verdicts = self._ranking.verdicts(members, one_will_do=True)
        if any(map(_is_broken, verdicts.values())):
            return None
        fits = [(node_class, fit) for node_class, fit in verdicts.items() if isinstance(fit, Fit)]
        fits.sort(key=lambda each: each[1].score)
        best = self._pick((node_class, fit, members[node_class]) for node_class, fit in fits)
        return best and Choice(*best, sum(len(members[node_class]) for node_class, _ in fits))

    def best_admitted(self) -> Choice | None:
        """Return a node for a pod that a kubelet pins, from a ranking by its devices alone.

        The kubelet is asked only about the best candidates, but about enough of them that no other
        node gives better alternatives or alignment. None means only that this has not settled it.
        """
        ranking, fitter, seen = self._ranking, self._fitter, self._class_index.seen
        best: tuple[tuple[int, ...], str, Fit] | None = None
        looked, admitted, last = 0, 0, None
        for node_class in ranking.fitting() if ranking.is_plain else ():
            promise = ranking.quick[node_class]
            assert isinstance(promise, Fit)
            rank = promise.found.rank
            if best and best[0][: len(rank) + 1] <= (*rank, 1) and promise.score != last:
                aim = (*rank, 1, *promise.score[len(rank) :][:1])
                if admitted >= _MOST_ADMITTED or best[0][: len(aim)] <= aim:
                    break
            last = promise.score
            for name in self._node_filter.sift(node_class.names):
                if (looked := looked + 1) > _MOST_LOOKED_AT:
                    return None
                if (fit := fitter.admitted(seen[name].state, promise)) is None:
                    continue
                admitted += 1
                if best is None or (fit.score, name) < best[:2]:
                    best = fit.score, name, fit
                if fit.score[len(rank)] == 1:  # on one zone
                    break
        if best is None:
            return None
        name, fit = self._in_fullest_rack(*best[1:])
        return Choice(name, _unfolded(fit, seen[name].devices), UNCOUNTED)

    def missed(self) -> list[Missed]:
        """Return why the nodes that have enough CPU and memory do not fit."""
        members = self._members()
        verdicts = self._ranking.verdicts(members, one_will_do=True).items()
        missed = [
            Missed(miss, len(members[node_class]), min(members[node_class]))
            for node_class, miss in verdicts
            if isinstance(miss, Miss)
        ]
        broken = [each for each in missed if _is_broken(each.miss)]
        return broken or missed

    def uses_network(self, node: str) -> bool:
        """Tell whether the verdict on a node assumed a like set of network-attached devices."""
        return self._ranking.uses_network(self._class_index.class_of[node].state.network_devices)

    def verdicts(self, *, one_will_do: bool) -> list[tuple[Fit | Miss, list[str]]]:
        """Judge the nodes that have enough CPU and memory. If they are many, plenty is assumed."""
        members, seen = self._members(), self._class_index.seen
        verdicts = self._ranking.verdicts(members, one_will_do=one_will_do)
        is_few = sum(map(len, members.values())) <= _MOST_LISTED
        judged: list[tuple[Fit | Miss, list[str]]] = []
        for node_class, verdict in verdicts.items():
            if is_few and isinstance(verdict, Fit) and not node_class.is_exact:
                for _, alike in groupby(members[node_class], lambda name: seen[name].state.free):
                    names = list(alike)
                    judged.append((self._fitter.rescored(seen[names[0]].state, verdict), names))
            else:
                judged.append((verdict, members[node_class]))
        return judged

    def lacking(self, by_devices: Callable[[], Ranking]) -> list[Missed]:
        """Return why the nodes that are short of CPU or memory do not fit.

        `by_devices` gives the ranking of the same demand without those. It tells which of the nodes
        would fail even so, since more CPU would not help there.
        """
        untold = self._short if self._among is None else self._short.intersection(self._among)
        if not (untold := untold.intersection(self._class_index.class_of)):
            return []
        (ranking := by_devices()).catch_up()
        class_of, missed = ranking.class_index.class_of, []
        for resource, amount, lacking in self._shortages.by_resource(self._fitter.demand):
            members: _Members = {}
            free = {name: left for left, name in lacking if name in untold}
            for name in free:
                members.setdefault(class_of[name], []).append(name)
            untold.difference_update(free)
            for node_class, verdict in ranking.verdicts(members, one_will_do=True).items():
                names = members[node_class]  # the least free first
                nearest = next(name for name in names if free[name] == free[names[-1]])
                shortage = too_little(resource, amount, free[nearest])
                if barrier := self._fitter.barrier(node_class.state):
                    missed.append(Missed(barrier, len(names), min(names)))
                elif isinstance(verdict, Miss) and verdict.category not in _INCONCLUSIVE:
                    missed.append(Missed(verdict, len(names), nearest, shortage))
                else:
                    missed.append(Missed(shortage, len(names), nearest))
        return missed

    def _is_among_few(self) -> bool:
        return self._among is not None and len(self._among) * _FEW < len(self._class_index.class_of)

    def _best_known(self) -> Choice | None:
        """Return the best node by quick verdicts, and look no further down the ranking."""
        ranking, node_filter = self._ranking, self._node_filter

        def candidates() -> Iterator[tuple[NodeClass, Fit, list[str]]]:
            for node_class in ranking.fitting():
                fit, names = ranking.quick[node_class], node_filter.sift(node_class.names)
                if names and isinstance(fit, Fit):
                    yield node_class, fit, names

        if (best := self._pick(candidates())) is None:
            return None
        fitting = set(ranking.fitting()) if node_filter.names else frozenset()
        named = sum(
            map(fitting.__contains__, map(self._class_index.class_of.get, node_filter.names))
        )
        return Choice(*best, named if node_filter.keeps else ranking.fitting_nodes() - named)

    def _members(self) -> _Members:
        class_index = self._class_index
        if not self._is_among_few():
            left = (
                (node_class, self._node_filter.sift(node_class.names))
                for node_class in class_index.node_classes.values()
            )
            return {node_class: names for node_class, names in left if names}
        members: _Members = {}
        for name in sorted(
            class_index.class_of.keys() & self._node_filter.names, key=class_index.order_of
        ):
            members.setdefault(class_index.class_of[name], []).append(name)
        return members

    def _pick(
        self, candidates: Iterable[tuple[NodeClass, Fit, list[str]]]
    ) -> tuple[str, Fit] | None:
        """Return the best node of some classes, which come best first, and how it fits."""
        best: tuple[tuple[int, ...], str, Fit] | None = None
        scored, last, is_small = 0, None, self._class_index.fleet_size <= SMALL_FLEET
        for node_class, promise, names in candidates:
            is_enough = best and (scored >= _MOST_SCORED or promise.score > best[0])
            if is_enough and promise.score != last and not is_small:
                break
            last = promise.score
            for name in names if is_small else _strides(names):
                fit, scored = promise, scored + 1
                if not node_class.is_exact:
                    fit = self._fitter.rescored(self._class_index.seen[name].state, promise)
                if best is None or (fit.score, name) < best[:2]:
                    best = fit.score, name, fit
                if not (is_small or self._fitter.is_let_down(promise, fit)):
                    break
        if best is None:
            return None
        name, fit = self._in_fullest_rack(*best[1:])
        return name, _unfolded(fit, self._class_index.seen[name].devices)

    def _in_fullest_rack(self, name: str, fit: Fit) -> tuple[str, Fit]:
        """Return a node that is as good as an idle one, and breaks into no whole rack if it can."""
        index, fitter = self._class_index, self._fitter
        if not (fitter.keeps_racks and len((node_class := index.class_of[name]).racks) > 1):
            return name, fit
        is_few = self._is_among_few()  # as for a gang, which has chosen its domain
        for names in () if is_few else islice(index.by_rack(node_class), _MOST_RACKS):
            if name in names:
                break
            for other in self._node_filter.sift(names)[-1:]:  # the one with the most free
                own = fit if node_class.is_exact else fitter.admitted(index.seen[other].state, fit)
                if own and not fitter.is_let_down(fit, own):
                    return other, own
        return name, fit


def _unfolded(fit: Fit, devices: tuple[int, ...] | None) -> Fit:
    """Return a class's fit with the node's real devices in its option."""
    if devices is None:
        return fit
    picks = [Pick(p.claim, p.subrequest, devices[p.device], p.charge) for p in fit.option.picks]
    runs = (sorted(run, key=attrgetter("device")) for _, run in groupby(picks, lambda p: p[:2]))
    return Fit(fit.score, Option(tuple(chain(*runs)), fit.option.after), fit.found, fit.pinned)


def _strides(names: list[str]) -> Iterator[str]:
    """Yield the first name, then others at doubling distances, and then the last."""
    at = 0
    while at < len(names) - 1:
        yield names[at]
        at = 2 * at + 1
    yield names[-1]


def _is_broken(verdict: Fit | Miss) -> bool:
    return isinstance(verdict, Miss) and verdict.category is Category.SELECTOR
