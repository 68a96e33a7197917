"""Making sense of other programs' runs, which keep to none of our conventions.

They may be nested, log a metric at several steps, or differ in params that nobody has named.
"""

import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from statistics import fmean

from shotcaller.errors import ShotcallerError
from shotcaller.store import schema
from shotcaller.store.client import explained
from shotcaller.store.records import LoggedRun, is_finite
from shotcaller.store.scores import LoggedScores
from shotcaller.store.settings import LoggedSelectorSettings
from shotcaller.store.store import Store
from shotcaller.wording import listing, words_of

# Each history is a request of its own, and a caveat is not worth thousands.
_MOST_COMPARED = 400

# The words by which a param's name tells a draw, or a mere label, from a setting.
_DRAWS = {"seed", "fold", "rep", "repeat", "repetition", "replicate", "trial", "run"}
_NUMBERS = {"id", "idx", "index", "num", "number"}
_COUNTS = {"n", "num", "max", "per"}
_NUMBERED = re.compile(r"[^\W\d]*-?\d[\w-]*(\.0)?")
_LABELS = {"dir", "path", "file", "output", "name", "id", "uuid", "time", "timestamp", "date"}


def unnested(
    store: Store, found: Sequence[LoggedRun], metric: str, filtered: bool
) -> list[LoggedRun]:
    """One run for each measurement among the `found` runs, with its ancestors' params.

    The deepest runs that have the metric count, since a parent's value sums up its children's.
    A filter that passes a parent and none of its children stands for all of them. Shotcaller's
    own runs stay as they are.
    """
    known = {run.id: run for run in found}
    if filtered and not all(run.is_ours for run in found):
        known |= {run.id: run for run in store.runs(f"tags.`{schema.PARENT}` != ''", metric)}
    theirs = [run for run in known.values() if not run.is_ours]
    ancestors = {run.id: list(_ancestors(store, run, known, metric)) for run in theirs}

    passed = {run.id for run in found}
    narrowed = {older.id for id in passed for older in ancestors.get(id, ())}
    whole = passed - narrowed
    passed |= {id for id, line in ancestors.items() if any(older.id in whole for older in line)}
    parents = {older.id for line in ancestors.values() for older in line}
    summaries = {a.id for run in theirs if metric in run.metrics for a in ancestors[run.id]}

    def counts(run: LoggedRun) -> bool:
        if metric in run.metrics:
            return run.id not in summaries
        # Without the metric, it is a run that failed to give one, or else a mere step of another.
        measured = (a for a in ancestors[run.id] if metric in a.metrics and a.id not in summaries)
        return run.id not in parents and not any(measured)

    kept = [run for run in found if run.is_ours]
    kept += [_inheriting(r, ancestors[r.id]) for r in theirs if r.id in passed and counts(r)]
    return sorted(kept, key=lambda run: run.started)


def _ancestors(
    store: Store, run: LoggedRun, known: dict[str, LoggedRun], metric: str
) -> Iterator[LoggedRun]:
    """The parent first. One that was deleted or filtered out is fetched, and added to `known`."""
    seen = {run.id}
    while (parent := run.tags.get(schema.PARENT)) and parent not in seen:
        seen.add(parent)
        if parent not in known:
            with suppress(ShotcallerError):
                known[parent] = store.run(parent, metric)
        if parent not in known or known[parent].is_ours:
            return
        yield (run := known[parent])


def _inheriting(run: LoggedRun, ancestors: Sequence[LoggedRun]) -> LoggedRun:
    params: Mapping[str, str] = run.params
    for ancestor in ancestors:
        params = {**ancestor.params, **params}
    return replace(run, params=params)


def at_best_step(store: Store, run: LoggedRun, metric: str, maximize: bool) -> LoggedRun:
    """The run, with the metric's best finite value in place of its last."""
    if not run.is_complete or metric not in run.metrics:
        return run
    with explained(store.location):
        history = store.client.get_metric_history(run.id, metric)
    values = [point.value for point in history if is_finite(point.value)]
    best = (max if maximize else min)(values, default=run.metrics[metric])
    return replace(run, metrics={**run.metrics, metric: best})


def leaders_by_step(store: Store, last: LoggedScores, maximize: bool) -> tuple[str, str] | None:
    """Who has the best mean by the runs' last steps and by their best, if those are two."""
    metric, runs = last.metric, defaultdict[str, list[LoggedRun]](list)
    for (name, _), run in sorted(last.runs.items()):
        if run.score(metric) is not None:
            runs[name].append(run)
    if len(runs) < 2:
        return None
    depth = max(_MOST_COMPARED // len(runs), 1)

    def mean(some: Sequence[LoggedRun]) -> float:
        return (1 if maximize else -1) * fmean(run.metrics[metric] for run in some)

    def at_best(name: str) -> float:
        """The mean of all its runs, plus what a sample of them gains."""
        sample = runs[name][:depth]
        gain = mean([at_best_step(store, run, metric, maximize) for run in sample]) - mean(sample)
        return mean(runs[name]) + gain

    leaders = max(runs, key=lambda name: mean(runs[name])), max(runs, key=at_best)
    return leaders if leaders[0] != leaders[1] else None


def varying(params: Iterable[Mapping[str, str]]) -> list[str]:
    """The keys that do not have one value in all of these runs."""
    params = list(params)
    counts = Counter(item for run in params for item in run.items())
    return sorted({key for (key, _), count in counts.items() if count < len(params)})


def check_pooling(
    runs: Sequence[LoggedRun],
    name_of: Callable[[LoggedRun], str | None],
    pair_by: Sequence[str],
    selector: LoggedSelectorSettings,
) -> list[str]:
    """Refuses to pool or drop runs that differ in a setting which the user has not named.

    Returns the params in which pooled runs differ, and which were taken for mere labels.
    """

    def draw_of(run: LoggedRun) -> Hashable:
        return tuple(map(run.params.get, pair_by)) if pair_by else run.id

    unnamed = _varying_within(runs, name_of) - {*pair_by, *selector.ignore}
    labels = {key for key in unnamed if _is_label(key, runs)}
    # Of two runs of a candidate on one draw only the later counts, so they must be true repeats.
    dropping = _varying_within(runs, lambda run: (name_of(run), draw_of(run)))
    draws = {key for key in unnamed if _names_a_draw(key) and _is_numbered(key, runs)}
    renamed = {key for key in unnamed if pair_by and _mirrors(key, runs, draw_of)}
    if settings := sorted(unnamed - labels - draws - renamed):
        as_draws = _override("pair_by", pair_by, [*settings, *sorted(draws)])
        raise _refusal(
            settings,
            runs,
            f"add {_override('group_by', selector.group_by, settings)} if that is a setting, "
            f"{as_draws} if it names a seed or a fold, or "
            f"{_override('ignore', selector.ignore, settings)} if it has no bearing on the scores",
        )
    if lost := sorted(draws & dropping):
        raise _refusal(
            lost, runs, f"tell their draws apart with {_override('pair_by', pair_by, lost)}"
        )
    return sorted(labels - draws - renamed)


def tags_like_settings(
    runs: Sequence[LoggedRun], name_of: Callable[[LoggedRun], str | None]
) -> list[str]:
    """Some programs keep settings in tags: those that differ between runs of one candidate."""
    as_params = [
        replace(run, params={k: v for k, v in run.tags.items() if not k.startswith("mlflow.")})
        for run in runs
    ]
    by_id = {run.id: run for run in runs}
    differing = _varying_within(as_params, lambda run: name_of(by_id[run.id]))
    return sorted(key for key in differing if not (_names_a_draw(key) or _is_label(key, as_params)))


def _varying_within(
    runs: Sequence[LoggedRun], group_of: Callable[[LoggedRun], Hashable]
) -> set[str]:
    groups = defaultdict(list)
    for run in runs:
        groups[group_of(run)].append(run.params)
    return {key for group in groups.values() for key in varying(group)}


def _names_a_draw(key: str) -> bool:
    """`data_seed`, `fold_id` and `split` do; `n_fold` and `min_samples_split` do not."""
    words = words_of(key.rpartition(".")[2])
    if len(words) > 1 and words[-1] in _NUMBERS:
        words.pop()
    if not words or _COUNTS.intersection(words):
        return False
    return words[-1] in _DRAWS or words == ["split"] or words[-2:] == ["random", "state"]


def _is_numbered(key: str, runs: Sequence[LoggedRun]) -> bool:
    """`split=3` and `split=fold3` are draws; `split=test`, `split=0.8` and `dry_run=True` not."""
    return all(_NUMBERED.fullmatch(run.params[key]) for run in runs if key in run.params)


def _is_label(key: str, runs: Sequence[LoggedRun]) -> bool:
    """Such as `output_dir`: named like one, and different in every run."""
    is_unique = len({run.params.get(key) for run in runs}) == len(runs)
    return is_unique and not _LABELS.isdisjoint(words_of(key)[-1:])


def _mirrors(key: str, runs: Sequence[LoggedRun], draw_of: Callable[[LoggedRun], Hashable]) -> bool:
    """Such as `train_file=fold3.csv`: each draw has a value of its own, for all candidates."""
    pairs = {(draw_of(run), run.params.get(key)) for run in runs}
    draws, values = map(set, zip(*pairs, strict=True))
    return len(pairs) == len(draws) == len(values)


def _refusal(keys: Sequence[str], runs: Sequence[LoggedRun], remedy: str) -> ShotcallerError:
    values = [dict.fromkeys(run.params.get(key, "unset") for run in runs) for key in keys]
    differences = [f"{key} ({listing(some, 3)})" for key, some in zip(keys, values, strict=True)]
    return ShotcallerError(
        f"runs of one candidate differ in {listing(differences)}, so they are not pooled: {remedy}"
    )


def _override(setting: str, given: Sequence[str], more: Sequence[str]) -> str:
    keys = (key if key.replace(".", "_").isidentifier() else f'"{key}"' for key in (*given, *more))
    return shlex.quote(f"selector.{setting}=[{','.join(keys)}]")
