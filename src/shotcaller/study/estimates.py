"""The time and the disk that logged runs suggest for a run that is yet to be made."""

from collections.abc import Collection, Mapping, Sequence
from functools import cache
from statistics import median

from shotcaller.roles import Role, role_of
from shotcaller.runs.plan import Plan
from shotcaller.store import schema
from shotcaller.store.details import Details
from shotcaller.store.records import LoggedRun
from shotcaller.store.store import Store

_COST_NOTHING = ("optim.", "trainer.max_epochs")


class Estimates:
    """Goes only by complete runs of the same model on the same data. Without any, it gives None."""

    def __init__(self, store: Store) -> None:
        self._logged = [run for run in store.runs()[::-1] if run.is_ours and run.is_complete]
        self._summary = cache(lambda run_id, name: Details(store).json(run_id, name))
        self._size = cache(lambda run_id: sum(store.artifacts(run_id).sizes().values()))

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


def _nearest(plan: Plan, runs: Sequence[LoggedRun], same: Collection[Role]) -> list[LoggedRun]:
    """Of those with the plan's settings in these roles, the ones that differ least in the rest."""
    params = schema.flatten(plan.settings.config())
    by_distance: dict[int, list[LoggedRun]] = {}
    for run in runs:
        roles = _differing_roles(params, run.params)
        if not any(role in same for role in roles):
            distance = roles.count(Role.PROMPT) + roles.count(Role.TRAINING)
            by_distance.setdefault(distance, []).append(run)
    return by_distance[min(by_distance)] if by_distance else []


def _differing_roles(params: Mapping[str, str], logged: Mapping[str, str]) -> list[Role | None]:
    differing = (key for key, value in params.items() if logged.get(key, value) != value)
    return [role_of(key) for key in differing if not key.startswith(_COST_NOTHING)]


def _seconds(run: LoggedRun) -> float:
    """The first release recorded no cost, so its runs go by the clock."""
    return (run.ended - run.started) / 1000 if run.seconds is None else run.seconds
