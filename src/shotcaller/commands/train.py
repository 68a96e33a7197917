"""`shotcaller train`."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from shotcaller.report.terminal import points, print_candidates
from shotcaller.runs.naming import disambiguate_names
from shotcaller.runs.orders import Done
from shotcaller.runs.plan import Plan
from shotcaller.runs.planner import Planner
from shotcaller.runs.reuse import run_with_test
from shotcaller.runs.review import review_logged_runs
from shotcaller.runs.settings import Job
from shotcaller.store import schema
from shotcaller.store.client import without_tracebacks
from shotcaller.study.sweeps import suite_overrides, sweep
from shotcaller.wording import listing
from shotcaller.workers.launching import Launcher
from shotcaller.workers.runner import check_store

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Run:
    """One candidate on one draw, trained and scored. Scores lie between 0 and 1.

    Attributes:
        id: Its MLflow run, which `model.run` and `export run=` take.
        candidate: The name of its settings, less the seeds.
        reused: Whether it was logged already, so that nothing was trained.
        best_epoch: The epoch that was kept, or 0 for an untuned model.
        dev_mean: That epoch's score on the Dev episode that chose it.
        dev_fresh: Its score on another Dev episode, which is the one to compare.
        test_mean: Its Test score, or None if the Test tasks were not scored.
        test_worst: The same, with each task's worst demonstrations.
        test_run_id: The run that holds the Test scores: this one, or an `eval` of it.
        fingerprint: Equal for the runs of one candidate under the same Test settings.
        missing_tasks: Tasks of the suite that were not there to score.
        findings: What is doubtful about its Test score, such as inputs that were cut.
        suite_overrides: Those that a sweep varied, as in `suite.shots=4`.
    """

    id: str
    candidate: str
    seed: int
    split_seed: int
    reused: bool
    best_epoch: int
    dev_mean: float
    dev_fresh: float
    test_mean: float | None
    test_worst: float | None = field(repr=False)
    test_run_id: str | None = field(repr=False)
    fingerprint: str = field(repr=False)
    missing_tasks: tuple[str, ...] = field(repr=False)
    findings: tuple[str, ...] = field(default=(), repr=False)
    suite_overrides: tuple[str, ...] = field(default=(), repr=False)

    @property
    def run_ids(self) -> list[str]:
        """`id` and, if that is another, `test_run_id`."""
        return list(dict.fromkeys(filter(None, (self.id, self.test_run_id))))

    def to_json(self) -> dict[str, Any]:
        """What result.json holds."""
        values = {k: list(v) if isinstance(v, tuple) else v for k, v in asdict(self).items()}
        return {"run_id": values.pop("id"), **values}


@without_tracebacks()
def train_jobs(
    jobs: Sequence[Job], launcher: Launcher | None = None, show: bool = False
) -> list[Run]:
    """Trains what is not logged yet. Raises `RunsFailed` at the end if any run failed."""
    check_store(jobs[0].settings)
    planner = Planner()
    plans = training_plans(planner, jobs)

    def record(plan: Plan, job: Job, done: Done, out: Path | None) -> Run:
        store = planner.store(plan.settings)
        run = store.run(done.run_id)
        tested = run_with_test(store, run, plan.measurement)
        test = tested.metrics if tested else {}
        found = tested.tags.get(f"{schema.FINDINGS}test", "") if tested else ""
        return Run(
            id=run.id,
            candidate=plan.name,
            seed=plan.settings.seed,
            split_seed=plan.settings.split_seed,
            reused=done.reused,
            best_epoch=int(run.metrics[schema.BEST_EPOCH]),
            dev_mean=run.metrics[schema.BEST_DEV],
            dev_fresh=run.metrics[schema.FRESH_DEV],
            test_mean=test.get(schema.TEST_MEAN),
            test_worst=test.get(schema.TEST_WORST),
            test_run_id=tested.id if tested else None,
            fingerprint=plan.fingerprint,
            missing_tasks=plan.suite.missing,
            findings=tuple(found.splitlines()),
            suite_overrides=suite_overrides(job),
        )

    return sweep("train", planner, plans, jobs, launcher, record, _print_runs if show else None)


def training_plans(planner: Planner, jobs: Sequence[Job]) -> list[Plan]:
    """Each job's plan, under a name that tells it from the others, checked against the store."""
    plans = [planner.training(job.settings) for job in jobs]
    # A candidate keeps its name on another data set, or with another number of shots.
    for suite in {plan.dev_suite for plan in plans}:
        rivals = [n for n, plan in enumerate(plans) if plan.dev_suite == suite]
        swept = [(plans[n].name, jobs[n].swept, plans[n].recipe) for n in rivals]
        for n, name in zip(rivals, disambiguate_names(swept), strict=True):
            plans[n] = replace(plans[n], name=name)
    review_logged_runs(planner, plans)
    return plans


def run_jobs(jobs: Sequence[Job], launcher: Launcher | None = None) -> None:
    """Print a table of the runs that ended well, even if others failed."""
    train_jobs(jobs, launcher, show=True)


def _print_runs(runs: Sequence[Run]) -> None:
    of_suites = any(run.suite_overrides for run in runs)
    rows = [
        {
            "Candidate": run.candidate,
            **({"Suite": " ".join(run.suite_overrides)} if of_suites else {}),
            "Run": run.id[:8],
            "Seed": str(run.seed),
            "Split": str(run.split_seed),
            "Epoch": str(run.best_epoch or "-"),
            "Dev": points(run.dev_mean),
            "Fresh": points(run.dev_fresh),
            "Test": points(run.test_mean),
        }
        for run in runs
    ]
    print_candidates(rows, numbers=("Seed", "Split", "Epoch", "Dev", "Fresh", "Test"))
    holders: dict[str, dict[str, None]] = {}
    for run in runs:
        for finding in run.findings:
            holders.setdefault(finding, {})[run.candidate] = None
    candidates = len({run.candidate for run in runs})
    for finding, names in holders.items():
        log.warning("%s%s", finding, f" ({listing(names)})" if len(names) < candidates else "")
