"""What would become of an order, and the time, the disk and the money that it would take."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from statistics import median
from typing import Literal

from shotcaller.learners.kinds import Metered
from shotcaller.roles import Role, role_of
from shotcaller.runs.orders import Order
from shotcaller.runs.plan import Plan
from shotcaller.runs.reuse import LACKS_TEST, NOT_LOGGED, Action, Decision, decide
from shotcaller.runs.review import why_not_logged
from shotcaller.runs.slicing import Slicer
from shotcaller.scoring.records import Usage
from shotcaller.spelling import flatten
from shotcaller.store import schema
from shotcaller.store.details import Details
from shotcaller.store.records import LoggedRun
from shotcaller.store.snapshot import Snapshot

_COST_NOTHING = ("optim.", "trainer.max_epochs")


@dataclass(frozen=True)
class Forecast:
    """One run, or some slices of one candidate. An estimate is None if no logged run suggests it.

    Attributes:
        run_id: The logged run that would be reused or taken further.
        slices: How many, if these are slices.
        seconds: Up to the Dev score.
        test_seconds: For the Test scores.
        bytes: What would stay on the disk.
        usage: Of a served model. Its `spent` is the bill, which leaves out cached answers.
    """

    action: Literal["reuse", "train", "continue", "score"]
    candidate: str
    why: str
    seed: int | None = None
    split_seed: int | None = None
    run_id: str | None = None
    slices: int = 0
    seconds: float | None = 0.0
    test_seconds: float | None = 0.0
    bytes: int | None = 0
    usage: Usage | None = None


class Forecaster:
    """Adds estimates to the decisions that a command would take on a snapshot of the store.

    An estimate goes only by complete runs of the same model on the same data, or else is None.
    """

    def __init__(self, store: Snapshot) -> None:
        self._store = store
        self._under_way = store.leases.work_under_way() if store.exists else set()
        self._foreseen = defaultdict[str, set[str]](set)  # the measurements of each work
        self._logged = [run for run in store.runs()[::-1] if run.is_ours and run.is_complete]
        self._summary = cache(lambda run_id, name: Details(store).json(run_id, name))
        self._size = cache(lambda run_id: sum(store.artifacts(run_id).sizes().values()))

    def of(self, plan: Plan, order: Order) -> Forecast:
        """Takes the command's orders in turn, since a later one may repeat an earlier one."""
        settings, decision = plan.settings, self._decide(order)
        action, run = decision.action, decision.run
        its = partial(
            Forecast,
            candidate=plan.name,
            why=why_not_logged(self._store, plan) if decision.why == NOT_LOGGED else decision.why,
            seed=settings.seed,
            split_seed=settings.split_seed,
            run_id=run.id if run and action is not Action.START else None,
        )
        if action is Action.REUSE:
            return its("reuse")
        steps = ("test",) if action is Action.ADD_TEST else order.steps
        its = partial(its, usage=usage_of_steps(plan, steps))
        if "test" in order.steps or (order.kind == "eval" and settings.eval.split == "test"):
            its = partial(its, test_seconds=self.scoring_seconds(plan, "test"))
        if order.kind == "eval" and settings.eval.split == "dev":
            return its("score", seconds=self.scoring_seconds(plan, "dev"))
        if order.kind == "eval" or action is Action.ADD_TEST:
            return its("score")

        its = partial(its, bytes=self.bytes(plan))
        if action is Action.SCORE_AGAIN:
            dev = self.scoring_seconds(plan, "dev")
            return its("score", seconds=dev and 2 * dev)  # Dev, and then fresh Dev
        epochs = order.until_epoch or settings.trainer.max_epochs
        if action is Action.REFIT:
            epochs = int(order.tags[schema.REFIT])
        if run and action is Action.CONTINUE:
            seconds = self.training_seconds(plan, epochs - run.epochs_done)
            return its("continue", seconds=seconds)
        seconds = self.training_seconds(plan, epochs)
        return its("train" if plan.training_data else "score", seconds=seconds)

    def _decide(self, order: Order) -> Decision:
        """The decision once the work under way, and the command's earlier orders, are done."""
        decision = decide(self._store, order)
        if decision.action is Action.REUSE:
            return decision
        if order.work in self._under_way:
            return Decision(Action.REUSE, "under way in another command")
        measured = self._foreseen[order.work] if order.settings.tracking.reuse else set()
        if order.measurement in measured:
            return Decision(Action.REUSE, "the same as another run of this command")
        if measured and decision.action is not Action.ADD_TEST:
            decision = Decision(Action.ADD_TEST, LACKS_TEST)
        measured.add(order.measurement)
        return decision

    def training_seconds(self, plan: Plan, epochs: int) -> float | None:
        """For so many epochs and their Dev scores or, if nothing is trained, for the one score."""
        # A run that took over a checkpoint has not paid for it.
        runs = [run for run in self._like(plan) if schema.CHECKPOINT_FROM not in run.tags]
        data = (Role.SUITE, Role.TRAINING_DATA) if plan.training_data else (Role.SUITE,)
        each = [
            _seconds(run) / max(int(run.params["trainer.max_epochs"]), 1)
            for run in _nearest(plan, runs, data)
        ]
        return median(each) * max(epochs, 1) if each else None

    def scoring_seconds(self, plan: Plan, split: str) -> float | None:
        """For scoring the split's tasks once."""
        runs = [run for run in self._of_its_model(plan) if f"{split}/mean" in run.metrics]
        rows = (Role.SUITE, Role.TEST) if split == "test" else (Role.SUITE,)
        for run in _nearest(plan, runs, rows)[:1]:
            summary = self._summary(run.id, f"scores/{split}.json") or {}
            return float(summary["scoring_seconds"]) if "scoring_seconds" in summary else None
        return None

    def bytes(self, plan: Plan) -> int | None:
        """Of a finished run, which is mostly its checkpoint."""
        whole = (run for run in self._like(plan) if not run.weights_removed)
        return next((self._size(run.id) for run in whole), None)

    def _of_its_model(self, plan: Plan) -> list[LoggedRun]:
        return [run for run in self._logged if plan.weights in run.start_hashes]

    def _like(self, plan: Plan) -> list[LoggedRun]:
        runs, is_trained = self._of_its_model(plan), plan.training_data is not None
        return [run for run in runs if run.kind == "train" and run.has_checkpoint == is_trained]


def usage_of_steps(plan: Plan, steps: Collection[str]) -> Usage | None:
    """About what a served model would take for those steps of a run."""
    if not isinstance(plan.learner, Metered):
        return None
    evaluation, episodes = plan.settings.eval, []
    if "train" in steps:
        episodes += plan.dev_episodes(fresh=True)
    if "test" in steps or ("eval" in steps and evaluation.split == "test"):
        episodes += plan.fixed_episodes("test")
    elif "eval" in steps:
        published = evaluation.demo_seeds is not None
        episodes += plan.fixed_episodes("dev") if published else plan.dev_episodes(whole=True)
    return plan.learner.expected_usage(episodes)


def usage_of_slices(plan: Plan, numbers: Iterable[int]) -> Usage | None:
    """The same for the slices of those numbers."""
    if not isinstance(plan.learner, Metered):
        return None
    slicer, shown = Slicer(plan.suite, plan.settings), plan.learner.demonstrations
    return plan.learner.expected_usage([e for n in numbers for e in slicer.episodes(n, *shown)])


def _nearest(plan: Plan, runs: Sequence[LoggedRun], same: Collection[Role]) -> list[LoggedRun]:
    """Of those with the plan's settings in these roles, the ones that differ least in the rest."""
    params = flatten(plan.settings.config())
    by_distance: dict[int, list[LoggedRun]] = {}
    for run in runs:
        differing = (key for key, value in params.items() if run.params.get(key, value) != value)
        roles = [role_of(key) for key in differing if not key.startswith(_COST_NOTHING)]
        if not any(role in same for role in roles):
            distance = roles.count(Role.PROMPT) + roles.count(Role.TRAINING)
            by_distance.setdefault(distance, []).append(run)
    return by_distance[min(by_distance)] if by_distance else []


def _seconds(run: LoggedRun) -> float:
    """The first release recorded no cost, so its runs go by the clock."""
    return (run.ended - run.started) / 1000 if run.seconds is None else run.seconds
