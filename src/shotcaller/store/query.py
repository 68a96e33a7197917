"""An experiment's runs, ours or not, as the scores that a selection compares."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from shotcaller.errors import ShotcallerError
from shotcaller.roles import CANDIDATE_ROLES, Role, role_of
from shotcaller.store import schema
from shotcaller.store.other_programs import (
    at_best_step,
    check_pooling,
    leaders_by_step,
    tags_like_settings,
    unnested,
    varying,
)
from shotcaller.store.records import LoggedRun
from shotcaller.store.scores import OUR_DRAW, LoggedScores, tabulate
from shotcaller.store.settings import LoggedSelectorSettings, TrackingSettings
from shotcaller.store.store import Store
from shotcaller.wording import counted, listing

_DEV_METRICS = (schema.FRESH_DEV, schema.BEST_DEV, schema.DEV_MEAN)


def read_scores(
    tracking: TrackingSettings,
    selector: LoggedSelectorSettings,
    split_seed: int | None = None,
    outdated: Callable[[Sequence[LoggedRun]], Collection[str]] = lambda runs: (),
) -> LoggedScores:
    """Reads the experiment once. A `split_seed` keeps only our runs on that split.

    `outdated` gives the ids of those runs whose scores a correction has outdated.
    """
    store = Store(tracking, create=False)
    found = _measurements(store, selector)
    runs = _on_split(_comparable(found, selector), split_seed)
    if not runs:
        narrowed = ["selector.filter"] if selector.filter else []
        if split_seed is not None:
            narrowed.append(f"selector.fixed_split at split_seed={split_seed}")
        raise ShotcallerError(
            f"experiment {tracking.experiment} has no runs to select from"
            f"{' that pass ' + ' and '.join(narrowed) if narrowed else ''}: "
            "run `shotcaller train -m`, or give `select` values to sweep, as in optim.lr=2e-5,1e-4"
        )

    seen = frozenset(run.id for run in runs if run.is_complete)
    others = [run for run in found if not run.is_ours and run.is_complete and run.id not in seen]
    runs = _without_rescored(runs)
    stale = {*outdated(runs)}
    stale |= _under_older_rules([run for run in runs if run.id not in stale])
    runs, left_out = [r for r in runs if r.id not in stale], [r for r in runs if r.id in stale]
    metric, maximize = _metric(store, runs, selector), bool(selector.maximize)
    if selector.reduce == "best":
        runs = [at_best_step(store, run, metric, maximize) for run in runs]
    name_of = _namer(runs, selector)
    scored = [run for run in runs if run.score(metric) is not None and name_of(run)]
    require_one_dev_suite([(run.tags.get(schema.DEV_SUITE), run.params) for run in scored])
    _require_one_recipe(scored, name_of, metric, selector.filter)
    pair_by = selector.pair_by or (OUR_DRAW if all(run.is_ours for run in runs) else ())
    _require_params(runs, pair_by, "pair_by")
    theirs = [r for r in scored if not r.is_ours and all(key in r.params for key in pair_by)]
    labels = check_pooling(theirs, name_of, pair_by, selector)
    scores = tabulate(runs, name_of, metric, pair_by)

    caveats = []
    if left_out:
        scores.left_out["outdated"] += len(left_out)
        names = dict.fromkeys(run.tags.get(schema.CANDIDATE, run.id) for run in left_out)
        caveats.append(
            f"Left out, because a correction has outdated their scores: "
            f"{counted(len(left_out), 'run')} of {listing(names)}. Run the `train` or `select` "
            "command that made them again, which measures them anew."
        )
    if others:
        caveats.append(
            f"Left out: {counted(len(others), 'run')} of `shotcaller.select`, the sweeper or "
            "another program. To select among those, name their metric in selector.metric, which "
            "is `score` for the first two."
        )
    if labels:
        caveats.append(
            f"Pooled runs differ in {listing(labels)}, which was taken for a mere label. If it is "
            "a setting, add it to selector.group_by."
        )
    if tags := tags_like_settings(theirs, name_of):
        caveats.append(
            f"Runs of one candidate differ in their tags ({listing(tags)}). If that is a setting, "
            f"choose one value of it with selector.filter."
        )
    if theirs and selector.reduce == "last" and (two := leaders_by_step(store, scores, maximize)):
        caveats.append(
            f"By each run's last {metric} {two[0]} leads, but by its best {two[1]} does. If you "
            "would keep a run's best step, give selector.reduce=best."
        )
    return replace(scores, seen=seen, caveats=caveats)


def candidate_runs(
    store: Store, selector: LoggedSelectorSettings, split_seed: int | None
) -> list[LoggedRun]:
    """The runs that a selection with nothing swept would look at, scored or not."""
    return _on_split(_comparable(_measurements(store, selector), selector), split_seed)


def _measurements(store: Store, selector: LoggedSelectorSettings) -> list[LoggedRun]:
    metric = selector.metric or schema.FRESH_DEV
    found = store.runs(selector.filter or "", metric)
    return unnested(store, found, metric, filtered=bool(selector.filter))


def _on_split(runs: list[LoggedRun], split_seed: int | None) -> list[LoggedRun]:
    if split_seed is None:
        return runs
    return [r for r in runs if not r.is_ours or r.params.get("split_seed") == str(split_seed)]


def require_one_dev_suite(suites: Sequence[tuple[str | None, Mapping[str, str]]]) -> None:
    """Takes each run's Dev suite hash and its params."""
    examples = {suite: params for suite, params in suites if suite}
    if len(examples) > 1:
        differences = _differences(examples.values(), (Role.SUITE, Role.TEST))
        if "suite.files.input" in differences or "suite.files.labels" in differences:
            differences += " (to compare wordings, sweep prompt.template or prompt.labels instead)"
        if "suite.shots" in differences:
            differences += " (for each number of shots, make one selection)"
        latest = [suite for suite, _ in suites if suite][-1]
        raise ShotcallerError(
            "scores from different Dev suites cannot be compared, and these differ in "
            f"{differences or 'the content of their Dev tasks'}: select within one suite "
            "(among logged runs, the latest run's suite is kept by "
            f"\"selector.filter=tags.{schema.DEV_SUITE} = '{latest}'\")"
        )


def _comparable(runs: list[LoggedRun], selector: LoggedSelectorSettings) -> list[LoggedRun]:
    """Our training runs, or failing those our Dev evaluations; with `group_by`, others' too.

    A metric that only others' runs have stands for those.
    """
    ours = [run for run in runs if run.is_ours and run.kind == "train"] or [
        run for run in runs if run.kind == "eval" and run.params.get("eval.split") == "dev"
    ]
    if not selector.group_by and (metric := selector.metric):
        theirs = [run for run in runs if not run.is_ours and metric in run.metrics]
        if theirs and not any(metric in run.metrics for run in ours):
            ours = []
    kept = {run.id for run in ours}
    return [r for r in runs if r.id in kept or (not r.is_ours and (selector.group_by or not ours))]


def _metric(store: Store, runs: Sequence[LoggedRun], selector: LoggedSelectorSettings) -> str:
    for metric in [selector.metric] if selector.metric else _DEV_METRICS:
        if any(metric in run.metrics and (run.is_complete or selector.metric) for run in runs):
            return metric
    if selector.metric is None and all(run.is_ours for run in runs):
        return schema.FRESH_DEV
    problem = f"no run has {selector.metric}" if selector.metric else "the metric is not named"
    raise ShotcallerError(
        f"{problem}: set selector.metric to one of {listing(store.metric_names(), most=12)}"
    )


def _namer(
    runs: Sequence[LoggedRun], selector: LoggedSelectorSettings
) -> Callable[[LoggedRun], str | None]:
    keys = selector.group_by
    if keys:
        _require_params(runs, keys, "group_by")
        return lambda run: (
            " ".join((f"{key}=" if len(keys) > 1 else "") + run.params[key] for key in keys)
            if all(key in run.params for key in keys)
            else None
        )
    if not any(schema.CANDIDATE in run.tags for run in runs):
        raise ShotcallerError(
            "these runs do not name their candidates: set selector.group_by=[...] to the params "
            f"that do, of {listing(varying(run.params for run in runs), most=12)}"
        )
    names = defaultdict(set)
    for run in runs:
        if schema.RECIPE in run.tags and schema.CANDIDATE in run.tags:
            names[run.tags[schema.RECIPE]].add(run.tags[schema.CANDIDATE])
    return lambda run: _fullest(
        run.tags.get(schema.CANDIDATE), names[run.tags.get(schema.RECIPE, "")]
    )


def _fullest(name: str | None, names_of_recipe: Iterable[str]) -> str | None:
    """A sweep adds overrides to a name that two recipes share. A later run of one has none."""
    fuller = (
        other
        for other in names_of_recipe
        if other.startswith(f"{name} ") and "=" in other.removeprefix(f"{name} ")
    )
    return max(sorted(fuller), key=len, default=name)


def _require_params(runs: Sequence[LoggedRun], keys: Sequence[str], setting: str) -> None:
    for key in keys:
        if not any(key in run.params for run in runs):
            differing = listing(varying(run.params for run in runs), most=12)
            raise ShotcallerError(
                f"selector.{setting}: no run has a param {key}; these vary: {differing}"
            )


def _without_rescored(runs: list[LoggedRun]) -> list[LoggedRun]:
    """Leaves out a run whose checkpoint a later run has scored again, by corrected rules."""
    latest_rules = {
        run.tags[schema.CHECKPOINT]: run.tags.get(schema.DEV_RULES)
        for run in runs
        if run.is_complete and run.kind == "train" and schema.CHECKPOINT in run.tags
    }
    return [
        run
        for run in runs
        if (checkpoint := run.tags.get(schema.CHECKPOINT, "")) not in latest_rules
        or latest_rules[checkpoint] == run.tags.get(schema.DEV_RULES)
    ]


def _under_older_rules(runs: Sequence[LoggedRun]) -> set[str]:
    """The ids of those that missed a correction which another run on their Dev tasks has had."""

    def raised(run: LoggedRun) -> int:
        rules = run.tags.get(schema.DEV_RULES, "")
        return sum(int(version) - 1 for version in re.findall(r"=(\d+)", rules))

    ours = [run for run in runs if run.is_ours and run.is_complete]
    most = {run.tags.get(schema.DEV_SUITE): raised(run) for run in sorted(ours, key=raised)}
    return {run.id for run in ours if raised(run) < most[run.tags.get(schema.DEV_SUITE)]}


def _require_one_recipe(
    runs: Sequence[LoggedRun],
    name_of: Callable[[LoggedRun], str | None],
    metric: str,
    narrowed: str | None,
) -> None:
    """Test settings may differ, unless it is a Test score that is pooled."""
    on_test = metric.startswith("test/")
    # The first release's runs have a fingerprint alone.
    recipes = {
        r.tags[schema.FINGERPRINT]: r.tags[schema.RECIPE] for r in runs if schema.RECIPE in r.tags
    }
    examples: dict[str | None, dict[str | None, Mapping[str, str]]] = defaultdict(dict)
    identities, latest = {}, {}
    for run in runs:
        if fingerprint := run.tags.get(schema.FINGERPRINT):
            identity = run.measurement if on_test else recipes.get(fingerprint, fingerprint)
            examples[name_of(run)][identity] = run.params
            identities[fingerprint] = latest[name_of(run)] = identity
    for name, by_identity in examples.items():
        if len(by_identity) > 1:
            differences = _differences(
                by_identity.values(), (*CANDIDATE_ROLES, Role.SUITE, Role.TEST)
            )
            named = [run for run in runs if name_of(run) == name]
            influences = [
                key.removeprefix(schema.INFLUENCE)
                for key in varying(run.tags for run in named)
                if key.startswith(schema.INFLUENCE)
            ]
            content = listing(influences) if influences else "the content of their weights or data"
            older = [key for key, identity in identities.items() if identity not in latest.values()]
            terms = [narrowed, *(f"tags.{schema.FINGERPRINT} != '{key}'" for key in older)]
            raise ShotcallerError(
                f"the runs called {name} have different fingerprints and cannot be pooled; they "
                f"differ in {differences or content}: "
                f"{'tell them apart with selector.group_by, or ' if differences else ''}"
                "keep the latest version of each candidate with "
                f'"selector.filter={" and ".join(filter(None, terms))}"'
            )


def _differences(params: Iterable[Mapping[str, str]], roles: Collection[Role]) -> str:
    params = list(params)
    return "; ".join(
        f"{key} ({' or '.join(dict.fromkeys(run.get(key, 'unset') for run in params))})"
        for key in varying(params)
        if role_of(key) in roles
    )
