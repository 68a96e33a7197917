"""The record of a selection, which `select` returns and `report` and `export` read."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from pydantic import TypeAdapter

from shotcaller.report.names import ShortNames, short_names
from shotcaller.report.tables import is_in_points
from shotcaller.report.verdict import describe_gap
from shotcaller.selection.records import CLAIMS, Outcome, Standing, StopReason, Verdict
from shotcaller.store import schema
from shotcaller.store.scores import OUR_DRAW, LoggedScores
from shotcaller.store.settings import LoggedSelectorSettings
from shotcaller.wording import direction

_OF_TEST = ("test_mean", "test_worst", "test_interval", "test_run_id", "test_majority")
_OF_SLICES = ("slice_rows", "slices_scored", "slices_failed", "slices_reused")
_COUNTED_REPEATS = (
    "An earlier release made this verdict, and took each repeat of a row or a split for news. "
    "Run `shotcaller select` again for one that holds on new rows."
)


@dataclass(frozen=True)
class NextRun:
    """A run that the method wants. `how` is the command that starts it, or else its seeds."""

    candidate: str
    draw: int
    how: str


@dataclass(frozen=True)
class SelectionRecord:
    """A selection's verdict, the runs behind it, and the winner's Test score.

    Attributes:
        summary: The verdict as a sentence.
        verdict: All that the method concluded. `best`, `confidence`, `stop_reason` and
            `candidates` are short for its attributes.
        selector: The settings that it was made with.
        metric: The metric that was selected on.
        pair_by: The params that make a draw. Empty if the runs are not paired.
        run_ids: The MLflow run behind each whole run's outcome, by candidate and draw.
        slice_run_ids: The MLflow run that holds each candidate's slices, if it has any.
        stopped_run_ids: The run of each candidate that the screen stopped after an epoch. It was
            finished later if the candidate stayed in.
        slice_rows: How many rows of each task a slice has. None without slices.
        runs_left_out: How many logged runs gave no score, by reason.
        caveats: What to know before quoting the confidence.
        run_id: The selection's own MLflow run. None if it is not logged.
        runs_launched: How many runs it started. `runs_failed` of those failed.
        runs_reused: How many logged runs it used.
        slices_scored: How many slices it had scored. `slices_failed` of those failed.
        slices_reused: How many logged slices it used.
        next_runs: What to run next, if the logged runs ran out.
        best_run_id: The winner's run with the best Dev score.
        refitted: Whether that run's model was then fitted again, on all rows outside Test.
        test_mean: That run's Test score, from 0 to 1, if it has one.
        test_worst: The same, with each task's worst demonstrations.
        test_interval: The ends of its 95% interval over rows and demonstrations, on few tasks.
        test_majority: The score of always giving the commonest answer, if each task has one.
        test_run_id: The run that holds those Test scores: `best_run_id`, or an `eval` of it.
        findings: What the winner's runs found doubtful in their data and predictions, if it was
            just selected.
        spent: What served models newly charged this command, at the given prices.
        out_of_date: A sentence, if runs have been added or deleted since it was saved.
        report: Where the selection's report is, if one was just written.
    """

    summary: str
    verdict: Verdict = field(repr=False)
    selector: LoggedSelectorSettings = field(repr=False)
    metric: str
    pair_by: Sequence[str] = field(repr=False)
    run_ids: Mapping[tuple[str, int], str] = field(repr=False)
    runs_left_out: Mapping[str, int] = field(repr=False)
    caveats: Sequence[str]
    slice_run_ids: Mapping[str, str] = field(default_factory=dict, repr=False)
    stopped_run_ids: Mapping[str, str] = field(default_factory=dict, repr=False)
    slice_rows: int | None = field(default=None, repr=False)
    run_id: str | None = None
    runs_launched: int = 0
    runs_failed: int = field(default=0, repr=False)
    runs_reused: int = 0
    slices_scored: int = field(default=0, repr=False)
    slices_failed: int = field(default=0, repr=False)
    slices_reused: int = field(default=0, repr=False)
    next_runs: Sequence[NextRun] = field(default=(), repr=False)
    best_run_id: str | None = None
    refitted: bool = field(default=False, repr=False, kw_only=True)
    test_mean: float | None = None
    test_worst: float | None = field(default=None, repr=False)
    test_interval: Sequence[float] | None = field(default=None, repr=False)
    test_majority: float | None = field(default=None, repr=False)
    test_run_id: str | None = field(default=None, repr=False)
    out_of_date: str | None = field(default=None, repr=False)
    report: str | None = field(default=None, repr=False)
    findings: Sequence[str] = field(default=(), repr=False, kw_only=True)
    spent: float = field(default=0.0, repr=False, kw_only=True)
    # False if Test scores were not asked for, or another program logged the run.
    test_wanted: bool = field(default=False, repr=False)

    @property
    def best(self) -> str | None:
        """The leading candidate's name. None only if no candidate has a score."""
        return self.verdict.best

    @property
    def confidence(self) -> float | None:
        """As in the verdict, but None if `best` had no rival that could run."""
        return None if self.unopposed else self.verdict.confidence

    @property
    def unopposed(self) -> bool:
        """Whether nothing was compared, because there was one candidate or the others failed."""
        return self.best is not None and sum(not one.retired for one in self.candidates) < 2

    @property
    def stop_reason(self) -> StopReason:
        """Why the selection ended. It equals its text, such as "confident"."""
        return self.verdict.stop_reason

    @property
    def candidates(self) -> tuple[Standing, ...]:
        """Each candidate's runs, mean and gap to the leader, the leader first."""
        return self.verdict.candidates

    @property
    def settled(self) -> bool:
        """Whether the method still vouches for `best` against a rival. If not, it only leads."""
        return self.stop_reason in CLAIMS and not self.unopposed and not self.out_of_date

    @property
    def measure(self) -> str:
        """The metric, and how it was read, in words."""
        if self.slice_rows and not self.verdict.runs:
            better = direction(self.selector.maximize)
            return f"the mean Dev score on slices of {self.slice_rows} rows a task ({better})"
        step = "each run's best " if self.selector.reduce == "best" else ""
        words = "the fresh Dev score, " if self.metric == schema.FRESH_DEV and not step else ""
        return f"{words}{step}{self.metric} ({direction(self.selector.maximize)})"

    @property
    def leaders_draws(self) -> list[int]:
        """The draws on which `best` has a score, from its best score to its worst."""
        return self._draws_of(self.best)

    def _draws_of(self, name: str | None) -> list[int]:
        sign = -1 if self.selector.maximize else 1
        scores = {
            outcome.draw: sign * outcome.score
            for outcome in self.verdict.outcomes
            if outcome.candidate == name and outcome.is_run and outcome.score is not None
        }
        return sorted(sorted(scores), key=scores.__getitem__)

    def runs_of(self, name: str | None) -> dict[int, str]:
        """A candidate's MLflow runs by draw, from its best score to its worst."""
        places = ((name or "", draw) for draw in self._draws_of(name))
        return {place[1]: self.run_ids[place] for place in places if place in self.run_ids}

    def draws_to_test(self, scores: LoggedScores) -> list[int]:
        """The draws of `best` or, if it was raced on slices alone, those of its logged runs."""
        return self.leaders_draws or sorted(
            draw
            for (name, draw), run in scores.runs.items()
            if name == self.best and run.score(scores.metric) is not None
        )

    @property
    def used_run_ids(self) -> list[str]:
        """Every MLflow run that the verdict rests on."""
        by_kind = self.run_ids.values(), self.stopped_run_ids.values(), self.slice_run_ids.values()
        return list(dict.fromkeys(id for ids in by_kind for id in ids))

    def to_json(self) -> dict[str, Any]:
        """What result.json and selection.json hold."""
        rows = {"outcomes": {"__all__": {"rows"}}}  # which the runs hold
        verdict = TypeAdapter(Verdict).dump_python(self.verdict, mode="json", exclude=rows)
        work: dict[str, list[dict[str, Any]]] = {"runs": []}
        for outcome, entry in zip(self.verdict.outcomes, verdict.pop("outcomes"), strict=True):
            kind, run_id = self._kind_and_run(outcome)
            work.setdefault(kind, []).append({**entry, "run_id": run_id})
        del verdict["runs"], verdict["next_requests"]
        data = {
            "run_id": self.run_id,
            "verdict": self.summary,
            "metric": self.metric,
            "maximize": self.selector.maximize,
            "pair_by": list(self.pair_by),
            "runs_launched": self.runs_launched,
            "runs_failed": self.runs_failed,
            "runs_reused": self.runs_reused,
            "runs_left_out": dict(self.runs_left_out),
            "caveats": list(self.caveats),
            **verdict,
            "confidence": self.confidence,
            **work,
            "next": [asdict(run) for run in self.next_runs],
        }
        if self.spent:
            data["spent"] = self.spent
        if self.slice_rows:
            data |= {key: getattr(self, key) for key in _OF_SLICES}
        if self.best_run_id:
            data |= {"best_run_id": self.best_run_id, "refitted": self.refitted}
        if self.test_wanted:
            data |= {key: getattr(self, key) for key in _OF_TEST}
        return data

    def _kind_and_run(self, outcome: Outcome) -> tuple[str, str | None]:
        if outcome.is_slice:
            return "slices", self.slice_run_ids.get(outcome.candidate)
        if outcome.until_epoch:
            return "epochs", self.stopped_run_ids.get(outcome.candidate)
        return "runs", self.run_ids.get((outcome.candidate, outcome.draw))

    @classmethod
    def from_json(cls, data: Mapping[str, Any], selector: LoggedSelectorSettings) -> Self:
        """The inverse of `to_json`. Other data raises a ValueError, LookupError or TypeError."""
        runs, wanted = data["runs"], data["next"]
        epochs, slices = data.get("epochs", []), data.get("slices", [])
        outcomes = [*epochs, *runs, *slices]
        verdict = {**data, "runs": len(runs), "outcomes": outcomes, "next_requests": wanted}
        verdict["candidates"] = [_with_screening(standing) for standing in data["candidates"]]
        if verdict["confidence"] is None:
            verdict["confidence"] = 1.0  # an unopposed candidate's
        is_earlier = "about" not in data and data["confidence"] is not None
        return TypeAdapter(cls).validate_python(
            {
                # The earliest files do not say how their runs were paired.
                "pair_by": selector.pair_by or (() if selector.group_by else OUR_DRAW),
                **data,
                "summary": _on_one_scale(data["verdict"], selector, data["metric"]),
                "caveats": [*data["caveats"], *[_COUNTED_REPEATS] * is_earlier],
                "verdict": verdict,
                "selector": selector,
                "run_ids": {(r["candidate"], r["draw"]): r["run_id"] for r in runs if r["run_id"]},
                "slice_run_ids": {s["candidate"]: s["run_id"] for s in slices if s["run_id"]},
                "stopped_run_ids": {e["candidate"]: e["run_id"] for e in epochs if e["run_id"]},
                "next_runs": wanted,
                "test_wanted": "test_mean" in data,
            }
        )


def names_in(record: SelectionRecord) -> ShortNames:
    """What its candidates are called in tables and verdicts."""
    return short_names(standing.name for standing in record.candidates)


def leaders_runs(record: SelectionRecord) -> list[str]:
    """The leader's first run, and its best, which is the one to be tested and exported."""
    runs = record.runs_of(record.best)
    ids = [runs[min(runs)], next(iter(runs.values()))] if runs else []
    return [*ids, record.best_run_id] if record.best_run_id else ids


def _with_screening(standing: Mapping[str, Any]) -> Mapping[str, Any]:
    """Earlier releases stored the screen's reason only as a sentence."""
    sentence = standing.get("screened") or ""
    said = re.fullmatch(r"(\S+) behind after (?:epoch (\d+)|its first run)", sentence)
    return {"screening": {"gap": said[1], "epoch": said[2]}, **standing} if said else standing


def _on_one_scale(summary: str, selector: LoggedSelectorSettings, metric: str) -> str:
    """Earlier releases gave the tolerance in logged units, even where scores are in points."""
    margin = describe_gap(selector.accepted_gap, selector, is_in_points(metric))
    for sentence in ("is within {} of the best", "leads by {} or more"):
        summary = summary.replace(
            sentence.format(f"{selector.accepted_gap:g}"), sentence.format(margin)
        )
    return summary
