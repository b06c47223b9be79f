"""Whether some pods fit on a fleet as it stands, or with nodes lost or added, or with moves."""

from bisect import bisect_left
from collections.abc import Callable, Collection, Sequence
from itertools import count
from typing import Literal, NamedTuple

from moorage_ledger.lifecycle import composites
from moorage_ledger.planning import copies, jobs, moves
from moorage_ledger.planning.report import Move
from moorage_ledger.planning.standing import Manifest
from moorage_ledger.planning.trial import Trial, scratch
from moorage_ledger.scheduling import placing
from moorage_ledger.state.state import State
from moorage_schemas.core import Pod
from moorage_schemas.events import Deleted
from moorage_schemas.meta import Key, condition
from moorage_solver.pods.standing import nominee_of, pod_group_of, priority_of

MOST_PODS = 100_000  # in all the copies that are counted

OnStep = Callable[[float], None]


def _unheard(done: float) -> None:
    pass


class Question(NamedTuple):
    """What is asked of a fleet."""

    manifests: Sequence[Manifest]  # the pods, and the claims and groups that are theirs alone
    drained: Collection[str] = ()  # nodes
    added: int | Literal["auto"] = 0  # nodes
    like: str = ""
    allows_moves: bool = False
    counts_copies: bool = False
    running: Sequence[Manifest] = ()  # pods that the fleet has already, and each copy needs too


class Answer(NamedTuple):
    """What came of a question. The state shows it too."""

    asked: list[Key]
    placed: list[Key]
    evicted: dict[Key, str]  # with why
    moves: list[Move]
    nodes_added: int = 0
    how_many: int | None = None
    has_more: bool = False  # the copies were not counted to the end
    is_hopeless: bool = False  # no number of such nodes would do
    obstacle: str = ""  # to one more copy, or to the question however many nodes are added

    @property
    def is_yes(self) -> bool:
        """Whether every pod that was asked about has a node."""
        return len(self.placed) == len(self.asked)


def answer(state: State, question: Question, on_step: OnStep = _unheard) -> Answer:
    """Answer a question, and leave the state as it would then be. Raises `BadManifests`.

    `on_step` hears which part of the pods is placed, unless the number of tries is not known.
    """
    if question.added != "auto":
        on_step = _unheard if question.counts_copies else on_step
        return _Attempt(state, question, question.added, on_step).to_the_end()

    def tried(nodes: int) -> Answer:
        attempt = _Attempt(state, question, nodes)
        obstacle = _obstacle(state, attempt.answer)
        attempt.trial.undo()
        return attempt.answer._replace(obstacle=obstacle)

    low, high, found = 0, 0, tried(0)
    most = len(found.asked)
    while not found.is_yes:
        if high >= most:  # so each pod could have had a node of its own
            as_it_is = _Attempt(state, question, 0).to_the_end()
            return as_it_is._replace(is_hopeless=True, obstacle=found.obstacle)
        low, high = high + 1, min(2 * high + 1, most)
        found = tried(high)
    fewest = bisect_left(range(high), True, low, key=lambda nodes: tried(nodes).is_yes)
    return _Attempt(state, question, fewest).to_the_end()


class _Attempt:
    """One try of a question, with so many nodes added."""

    def __init__(
        self, state: State, question: Question, nodes: int, on_step: OnStep = _unheard
    ) -> None:
        self._state, self._question, self._on_step = state, question, on_step
        self._asked: set[Key] = set()  # in all copies
        self._mover: moves.Mover | None = None
        self.trial = Trial(state)
        if nodes:
            template = copies.NodeTemplate(state, question.like)
            for manifest in (each for number in range(nodes) for each in template.copy(number + 1)):
                self.trial.load(manifest)
        displaced = self._drain(lost := set(question.drained))
        self._manifests = copies.with_daemons(question.manifests, lost, question.like, nodes)
        self.answer = self._ask(displaced, self._manifests)._replace(nodes_added=nodes)

    def to_the_end(self) -> Answer:
        """Return the answer, with the number of copies that fit if that is asked."""
        first, manifests = self.answer, self._manifests
        pods = sum(key.kind == "Pod" for key, *_ in manifests)
        if not (self._question.counts_copies and pods):
            return first
        if not first.is_yes:
            return first._replace(how_many=0)
        manifests = [*manifests, *self._question.running]
        pods += len(self._question.running)
        for fitting in count(1):
            if (fitting + 1) * pods > MOST_PODS:
                return first._replace(how_many=fitting, has_more=True)
            self.trial = Trial(self._state)
            more = self._ask([], copies.of_question(manifests, fitting + 1))
            if not (more.is_yes and self._asked.isdisjoint(more.evicted)):
                first = first._replace(obstacle=_obstacle(self._state, more))
                self.trial.undo()
                break
            first.evicted.update(more.evicted)
            first.moves.extend(more.moves)
        return first._replace(how_many=fitting)

    def _drain(self, nodes: set[str]) -> list[Key]:
        """Take away some nodes. Return their pods that need another, in the order of the queue."""
        state, on = self._state, self._state.fleet.placed_pods.on
        pods = {key: pod for node in sorted(nodes) for key, pod in on.get(node, {}).items()}
        ending = [key for key, pod in pods.items() if _ends_with_its_node(pod)]
        displaced = sorted(
            pods.keys() - ending,
            key=lambda key: (-priority_of(pods[key]), pods[key].metadata.creation_timestamp, key),
        )
        own = [Key(kind, "", node) for node in sorted(nodes) for kind in copies.NAMED_LIKE_NODE]
        with self.trial.editing() as draft:
            jobs.unplace(draft, dict.fromkeys(displaced))
            for key in (*ending, *own, *(copies.slices_of(state, nodes) if nodes else ())):
                if key in state.objects:
                    draft.put(Deleted, key, draft.document(key))
        return displaced

    def _ask(self, displaced: list[Key], manifests: Sequence[Manifest]) -> Answer:
        asked = [*displaced, *(key for key, *_ in manifests if key.kind == "Pod")]
        self._asked.update(asked)
        for manifest in manifests:
            self.trial.load(manifest)
        made = self._with_moves(asked) if self._question.allows_moves else []
        self.trial.run(lambda placed: self._on_step(placed / max(1, placed, len(asked))))
        pods = self._state.fleet.placed_pods.pods
        placed = [key for key in asked if key in pods and not pods[key].metadata.deletion_timestamp]
        return Answer(asked, placed, dict(self.trial.evicted), made)

    def _with_moves(self, asked: list[Key]) -> list[Move]:
        """Make room for all of the pods at once, or else for each job, the most urgent first."""
        state, trial = self._state, self.trial
        with trial.editing() as draft:
            for key in asked:
                pod = None if draft.has_changed(key) else draft.view(key, Pod)
                if pod and (group := pod_group_of(pod)):
                    composites.adopt(draft, group)
        views = (state.objects[key].view for key in asked)
        pods = sorted((pod for pod in views if isinstance(pod, Pod)), key=priority_of, reverse=True)
        nominees = dict.fromkeys(map(nominee_of, pods))
        with trial.editing() as draft:
            waiting = {key: job for key in nominees if (job := jobs.waiting(draft, key))}
        self._mover = mover = self._mover or moves.Mover(state, self._asked)
        if waiting and (found := mover.room_for(jobs.together(list(waiting.values())))):
            return self._carry_out(found)
        if len(waiting) < 2:
            return []
        made, failed = [], set[object]()
        for key in waiting:
            if (job := jobs.waiting(scratch(state), key)) is None:
                continue
            demands = (state.placer.demand(m.pod, list(m.claims.values())) for m in job.members)
            if (shape := (*demands, job.constraints.require)) not in failed:
                if found := mover.room_for(job):
                    made += self._carry_out(found)
                else:
                    failed.add(shape)
        return made

    def _carry_out(self, found: moves.Moves) -> list[Move]:
        assert self._mover
        listed = moves.listed(self._state, found)
        self._mover.note(found)
        with self.trial.editing() as draft:
            jobs.unplace(draft, found.pods)
        with self.trial.editing() as draft:
            pods = jobs.pending(draft, found.placements)
            placing.place(draft, list(zip(pods, found.placements.values(), strict=True)))
        return listed


def _obstacle(state: State, found: Answer) -> str:
    """Return why the first pod that was left without a node waits, or ""."""
    views = (state.objects[key].view for key in found.asked if key in state.objects)
    pods = (each for each in views if isinstance(each, Pod) and each.waiting)
    told = (condition(pod.status.conditions, "PodScheduled") for pod in pods)
    return next((each.message for each in told if each), "")


def _ends_with_its_node(pod: Pod) -> bool:
    return jobs.is_tied_to_node(pod) or bool(pod.metadata.deletion_timestamp)
