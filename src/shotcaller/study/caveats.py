"""What a reader should know before quoting a selection's confidence or its Test score."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from shotcaller.selection.records import Outcome, StopReason, Verdict
from shotcaller.store import schema
from shotcaller.store.details import Details
from shotcaller.store.records import LoggedRun
from shotcaller.store.scores import LoggedScores
from shotcaller.store.settings import LoggedSelectorSettings
from shotcaller.store.store import Store
from shotcaller.wording import counted, listing

LOOKED = "been scored on these Test rows before. If that steered you, the Test score is flattered."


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
    found += [
        f"{standing.unanswered:.0%} of the replies of {standing.name} gave no answer that could be "
        "used, and count as wrong."
        for standing in verdict.candidates
        if (standing.unanswered or 0) >= 0.005
    ]
    wants_slices = any(request.is_slice for request in verdict.next_requests)
    if wants_slices and verdict.stop_reason is StopReason.OUT_OF_LOGGED_RUNS:
        found.append("The race wants more slices, which `select` scores when candidates are swept.")
    if retired := [standing.name for standing in verdict.candidates if standing.retired]:
        found.append(f"Nothing is known of {listing(retired)}, whose runs kept failing.")
    elif len(verdict.candidates) == 1:
        found.append(
            "There is one candidate, so this is no evidence that it is better than another."
        )
    is_ours = bool(slice_tags) or any(run.is_ours for run in runs)
    if is_ours and verdict.about != "rows" and verdict.gap_bound is not None:
        found.append(
            "The rows behind some scores are not known, so the confidence holds for the scored "
            "rows alone. Their predictions are gone, or their metric needs its plugins=[...]."
        )
    found += _of_the_shots(runs, slice_tags)
    if not selector.fixed_split:
        found += _of_constant_scores(scored) if verdict.about != "rows" else ()
        found += _of_the_splits(verdict, selector)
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


def _of_the_splits(verdict: Verdict, selector: LoggedSelectorSettings) -> Iterator[str]:
    draws = {o.draw: o.split for o in verdict.outcomes if o.is_run and o.split is not None}
    if (splits := len(set(draws.values()))) == len(draws):
        return
    few = f"The {len(draws)} draws have only {counted(splits, 'split')} between them"
    if selector.policy.claims_by != "bounds":
        yield f"{few}, so the confidence holds for those, and overstates what is known of others."
    elif splits < selector.min_runs:
        yield f"{few}, and each counts once. For a claim about one, set selector.fixed_split=true."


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


def earlier_looks(store: Store, tested: str | None) -> list[str]:
    """A caveat, if other runs were scored on these Test rows of one data set before that run."""
    run = store.run(tested) if tested else None
    if not run or not (rows := run.tags.get(schema.HELD_OUT)):
        return []
    others = store.runs(f"metrics.`{schema.TEST_MEAN}` >= 0")
    count = sum(one.tags.get(schema.HELD_OUT) == rows and one.ended < run.ended for one in others)
    return [f"{counted(count, 'other run')} had {LOOKED}"] if count else []


def logged_findings(
    details: Details, dev_run_ids: Iterable[str], test_run_id: str | None = None
) -> list[str]:
    """A sentence for each, from the Dev episodes of some runs and the Test episode of one."""
    dev = details.runs(dev_run_ids).values()
    episodes = [(run, name) for run in dev for name in ("dev", "dev_fresh")]
    episodes += [(tested, "test")] if (tested := details.run(test_run_id)) else []
    texts = (run.tags.get(f"{schema.FINDINGS}{name}", "") for run, name in episodes)
    lines = (line for text in texts for line in text.splitlines())
    # Episodes differ in their cut inputs and missed answers, and one count for each task is enough.
    counts = r"\d+ of \d+ inputs \w+ cut|[\d,]+ of [\d,]+ replies gave no answer.*"
    return list({re.sub(counts, "", line): line for line in lines}.values())
