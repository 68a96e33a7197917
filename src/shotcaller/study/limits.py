"""Stopping a selection while its time and its money still suffice to test the winner."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence

from shotcaller.errors import ShotcallerError
from shotcaller.runs.plan import Plan
from shotcaller.selection.records import StopReason
from shotcaller.study.field import Field
from shotcaller.study.forecast import usage_of_steps

log = logging.getLogger(__name__)

_OVERHEAD = 3.0  # seconds that starting and logging add to a run's own


class Limits:
    """Goes by what each candidate's work has cost so far. Before any, its price is foreseen."""

    def __init__(self, field: Field, plans: Mapping[str, Plan]) -> None:
        self._field, self._plans = field, plans
        self._rows: dict[tuple[str, bool], int] = {}
        for name, plan in plans.items() if field.selector.max_cost is not None else ():
            if plan.settings.model.base_url and plan.settings.model.input_price is None:
                raise ShotcallerError(
                    f"selector.max_cost needs the prices of {name}: set model.input_price and "
                    "model.output_price"
                )

    def reason_to_stop(self, still_in: Sequence[str], seconds_left: float) -> StopReason | None:
        """Whether the rest of this round, and then any of these as the winner, would pass one."""
        field, sliceable = self._field, self._field.allowed.sliceable
        runs = Counter(name for name, _ in field.scores.runs)

        def due(names: Sequence[str]) -> list[str]:
            return [name for name in names if runs[name] == min(runs[other] for other in names)]

        if field.selector.max_cost is not None:
            on_runs = [] if sliceable.issuperset(still_in) else due(still_in)
            shares = {n: 1 / field.allowed.slices_per_run for n in still_in if n in sliceable}
            shares |= dict.fromkeys(on_runs, 1.0)
            price = sum(share * self._price(name, on_test=False) for name, share in shares.items())
            if not self.affords(price):
                log.info(
                    "The next round would cost about %.2g, and %.2g is spent.", price, field.spent
                )
                return StopReason.COST_LIMIT
        # However short the time, each candidate has its turn, and the same command gets further.
        next_up = due([name for name in still_in if runs[name] or name not in sliceable])
        has_begun = all(runs[name] for name in next_up) and (field.launched or field.slices_scored)
        if field.selector.max_hours and has_begun:
            at_once = min(field.selector.batch_size, len(next_up) or 1)
            round_ = sum(map(self._run_seconds, next_up)) / at_once
            if round_ + max(map(self._finish_seconds, still_in), default=0) > seconds_left:
                return StopReason.BUDGET_SPENT
        return None

    def wants_timing(self, name: str) -> bool:
        """Whether the candidate's next work is to measure its model. A server's is not."""
        settings = self._plans[name].settings
        suits = settings.suite.name == "single" and settings.trainer.devices == 1
        return suits and not settings.model.base_url and "bytes" not in self._field.footprint(name)

    def affords(self, price: float) -> bool:
        """Whether that much more may be spent."""
        cap = self._field.selector.max_cost
        return cap is None or self._field.spent + price <= cap

    def price_of_finish(self, name: str, needs_run: bool) -> float:
        """Of the winner's Test score and, if it has had only slices, of its whole run."""
        if self._field.selector.max_cost is None:
            return 0.0
        return self._price(name, on_test=True) + needs_run * self._price(name, on_test=False)

    def _price(self, name: str, on_test: bool) -> float:
        if each := self._field.footprint(name).get("cost_per_1000_rows"):
            return each * self._predictions(name, on_test) / 1000
        plan = self._plans[name]
        is_wanted = plan.settings.eval.score_test or not on_test
        usage = usage_of_steps(plan, ["test" if on_test else "train"]) if is_wanted else None
        return (usage and usage.spent) or 0.0

    def _run_seconds(self, name: str) -> float:
        """The latest, since a first run also fills the caches."""
        runs = [(at, run) for (its, at), run in self._field.scores.runs.items() if its == name]
        return _OVERHEAD + (max(runs, key=lambda one: one[0])[1].seconds or 0) if runs else 0.0

    def _finish_seconds(self, name: str) -> float:
        """A refit has a third more rows than a run, but no Dev scores to wait for."""
        refit = self._run_seconds(name) if self._plans[name].can_refit else _OVERHEAD
        each = self._field.footprint(name).get("ms_per_row")
        return refit + (each * self._predictions(name, on_test=True) / 1000 if each else 0)

    def _predictions(self, name: str, on_test: bool) -> int:
        plan = self._plans[name]
        if on_test and not plan.settings.eval.score_test:
            return 0
        if (name, on_test) not in self._rows:
            episodes = plan.fixed_episodes("test") if on_test else plan.dev_episodes(fresh=True)
            self._rows[name, on_test] = sum(len(episode.rows) for episode in episodes)
        return self._rows[name, on_test]
