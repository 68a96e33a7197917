"""What a reader should know before quoting a selection's confidence or its Test score."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from shotcaller.selection.records import Outcome, StopReason, Verdict
from shotcaller.store import schema
from shotcaller.store.details import Details
from shotcaller.store.records import LoggedRun
from shotcaller.store.scores import OUR_DRAW, LoggedScores
from shotcaller.store.settings import LoggedSelectorSettings
from shotcaller.wording import counted, listing

_ONE_DATA_SET = (
    "Every draw takes its Dev rows from the same data set, so the confidence is about those rows. "
    "On new rows a small lead can vanish, however many draws confirmed it."
)


def caveats(
    verdict: Verdict,
    scores: LoggedScores,
    selector: LoggedSelectorSettings,
    slice_tags: Mapping[str, str],
) -> list[str]:
    """Each as a sentence or two. `slice_tags` describe the verdict's slices, if it has any."""
    scored = [o for o in verdict.outcomes if o.is_run and o.score is not None]
    runs = [scores.runs[outcome.candidate, outcome.draw] for outcome in scored]
    found = [*scores.caveats, *_of_the_metric(runs, scores.metric, selector)]
    found += _of_the_slices(verdict, slice_tags)
    if selector.policy.claims_by == "betting":
        found += _of_rare_differences(verdict)
    if retired := [standing.name for standing in verdict.candidates if standing.retired]:
        found.append(f"Nothing is known of {listing(retired)}, whose runs kept failing.")
    elif len(verdict.candidates) == 1:
        found.append(
            "There is one candidate, so this is no evidence that it is better than another."
        )
    is_single = any(schema.HELD_OUT in tags for tags in (slice_tags, *(run.tags for run in runs)))
    if is_single and len(verdict.candidates) > 1:
        found.append(_ONE_DATA_SET)
    found += _of_the_shots(runs, slice_tags)
    if not selector.fixed_split:
        found += _of_constant_scores(scored)
        found += _of_the_splits(runs) if scores.pair_by == OUR_DRAW else ()
    precisions = {run.tags[schema.PRECISION] for run in runs if schema.PRECISION in run.tags}
    if len(precisions) > 1:
        found.append(
            f"Some runs computed in {' and some in '.join(sorted(precisions))}, "
            "which can move scores."
        )
    return found


def _of_the_shots(runs: Sequence[LoggedRun], slice_tags: Mapping[str, str]) -> Iterator[str]:
    if shots := (runs[0].tags if runs else slice_tags).get(schema.SHOTS):
        chose = any(run.metrics.get(schema.BEST_EPOCH, 0) > 0 for run in runs)
        on_dev = " Those with epochs also chose theirs on labelled Dev rows." if chose else ""
        rows = counted(int(shots), "row")
        yield f"The candidates learned from at most {rows} of each label.{on_dev}"


def _of_the_slices(verdict: Verdict, tags: Mapping[str, str]) -> Iterator[str]:
    if metrics := tags.get(schema.BIASED_METRICS):
        yield (
            f"The verdict is about slices of {tags[schema.SLICE_ROWS]} rows a task. A score by "
            f"{metrics} can be biased on so few, and more for one candidate than for another: a "
            "higher selector.slice_rows brings it closer to that of a whole run."
        )
    wants_slices = any(request.is_slice for request in verdict.next_requests)
    if wants_slices and verdict.stop_reason is StopReason.OUT_OF_LOGGED_RUNS:
        yield "The race wants more slices, which `select` scores when the candidates are swept."


def _of_rare_differences(verdict: Verdict) -> Iterator[str]:
    """Differences that are mostly 0 are far from symmetric about any other mean."""
    scores: dict[str | None, dict[tuple[bool, int], float]] = defaultdict(dict)
    for outcome in verdict.outcomes:
        if outcome.score is not None and not outcome.until_epoch:
            scores[outcome.candidate][outcome.is_slice, outcome.draw] = outcome.score
    leader = scores[verdict.best]
    alike = [
        rival
        for rival in verdict.not_ruled_out[1:]
        if 2 * len(leader.items() & scores[rival].items()) > len(leader.keys() & scores[rival])
    ]
    if alike and verdict.gap_bound is not None:
        yield (
            f"The leader mostly scored exactly the same as {listing(alike)}. Rare differences are "
            "not symmetric, so the guarantee can miss a lead on a few rows: score more rows at a "
            "time, with a higher selector.slice_rows or eval.max_dev_rows."
        )


def _of_the_splits(runs: Sequence[LoggedRun]) -> Iterator[str]:
    draws = {(run.params["seed"], run.params["split_seed"]) for run in runs}
    splits = len({split for _, split in draws})
    if splits < len(draws):
        yield (
            f"The {len(draws)} draws have only {counted(splits, 'split_seed')} between "
            "them, so the confidence holds for those, and overstates what is known of other splits."
        )


def _of_constant_scores(scored: Sequence[Outcome]) -> Iterator[str]:
    by_candidate = defaultdict(list)
    for outcome in scored:
        by_candidate[outcome.candidate].append(outcome.score)
    constant = [
        n for n, scores in by_candidate.items() if len(scores) > 2 and len(set(scores)) == 1
    ]
    if constant:
        yield (
            f"Every draw gave the same score for {listing(constant)}. If the draws change nothing, "
            "that is one measurement, and the confidence holds for its rows and prompts alone."
        )


def _of_the_metric(
    runs: Sequence[LoggedRun], metric: str, selector: LoggedSelectorSettings
) -> Iterator[str]:
    # A learner without epochs stores a model too, but no Dev score chose it.
    with_epochs = [run for run in runs if run.metrics.get(schema.BEST_EPOCH, 0) > 0]
    overlap = max((float(run.tags.get(schema.FRESH_OVERLAP, 0)) for run in with_epochs), default=0)
    if metric == schema.FRESH_DEV and overlap:
        yield (
            f"{overlap:.0%} of the rows behind {metric} also chose the checkpoint, which favours "
            "training a little. A lower eval.max_dev_rows keeps the two apart."
        )
    if metric == schema.BEST_DEV and with_epochs:
        yield f"{metric} is a best of several epochs, which flatters training."
    if selector.reduce == "best":
        yield f"A run's best {metric} flatters it, the more so with many or noisy steps."
    elif metric.startswith("dev/") and with_epochs:
        yield f"{metric} is the last epoch's score, and the checkpoint may be another epoch's."
    if selector.allow_test_metric:
        yield "A Test metric that was selected on is no longer a fair result."


def earlier_looks(details: Details, selection_id: str | None, tested: str | None) -> Counter[str]:
    """The other runs with Test scores, by candidate. `tested` holds those that are reported.

    What was scored after both that run and the selection had ended cannot have steered either.
    """
    ends = details.runs(filter(None, (selection_id, tested))).values()
    is_over = selection_id is not None and all(run.is_complete for run in ends)
    last = max((run.ended for run in ends), default=0)
    return Counter(
        run.tags.get(schema.CANDIDATE, "")
        for run in details.store.runs(f"metrics.`{schema.TEST_MEAN}` >= 0")
        if run.is_ours and run.id != tested and (not is_over or run.ended <= last)
    )


def logged_findings(
    details: Details, dev_run_ids: Iterable[str], test_run_id: str | None = None
) -> list[str]:
    """A sentence for each, from the Dev episodes of some runs and the Test episode of one."""
    dev = details.runs(dev_run_ids).values()
    episodes = [(run, name) for run in dev for name in ("dev", "dev_fresh")]
    episodes += [(tested, "test")] if (tested := details.run(test_run_id)) else []
    texts = (run.tags.get(f"{schema.FINDINGS}{name}", "") for run, name in episodes)
    return list(dict.fromkeys(line for text in texts for line in text.splitlines()))
