"""Going through the store before any run starts, to say what must be trained again and why."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cache

from shotcaller.roles import BASELINE, Role, role_of, without_automatic
from shotcaller.runs.first_release import adopt_runs
from shotcaller.runs.orders import order_for, steps_of
from shotcaller.runs.plan import Plan
from shotcaller.runs.planner import Planner
from shotcaller.runs.reuse import NOT_LOGGED, Action, decide
from shotcaller.spelling import flatten, spell
from shotcaller.store import schema
from shotcaller.store.other_programs import varying
from shotcaller.store.records import LoggedRun
from shotcaller.store.scores import OUR_DRAW
from shotcaller.store.store import Store
from shotcaller.wording import counted, listing

log = logging.getLogger(__name__)

# MLflow's filters have no `or`. The second finds the runs of learners without epochs.
_TRAINED = (
    f"metrics.`{schema.BEST_EPOCH}` > 0",
    f"metrics.`{schema.BEST_EPOCH}` = 0 and tags.`{schema.FITTED}` = 'true'",
)
_FREED = f"tags.`{schema.WEIGHTS_REMOVED}` = 'true'"
# The settings of these roles matter only by the content that they lead to.
_CONTENT = {
    Role.MODEL: (schema.WEIGHTS, "the content of the model's files"),
    Role.TRAINING_DATA: (schema.TRAINING_DATA, "the content of the training data"),
    Role.SUITE: (schema.DEV_SUITE, "the content of the Dev tasks"),
}
_LONGEST_VALUE = 60
_PATH, _JOINED_ROWS = "shotcaller.suite.path", "shotcaller.suite.joined_rows"


def review_logged_runs(planner: Planner, plans: Sequence[Plan], any_draw: bool = False) -> None:
    """Refuses a logged run that saw the plans' Test rows, and says what must be trained again.

    With `any_draw` the plans are a selection's candidates, which stand for all logged draws.
    """
    by_store: dict[Store, list[Plan]] = {}
    for plan in plans:
        if plan.settings.tracking.reuse:
            by_store.setdefault(planner.store(plan.settings), []).append(plan)
    for store, reusing in by_store.items():
        adopt_runs(planner, store, reusing)
        _check_for_leaks(store, reusing, any_draw)
        _announce_cross_validation(store, reusing[0])
        _announce_joined_rows(store, reusing[0])
        _announce_retraining(store, [plan for plan in reusing if plan.training_data], any_draw)


def why_not_logged(store: Store, plan: Plan) -> str:
    """What parts a plan that has no run from the most similar logged one. It reads all runs."""
    if any(run.is_complete for run in store.runs_of(plan.recipe)):
        return f"{NOT_LOGGED} with these seeds"
    trained = _by_draw(_trained(store.runs) if plan.training_data else ())
    if twins := _of_its_learner(plan, trained.get(_draw_of(plan), ())):
        return f"the nearest logged run differs in {listing(_nearest(plan, twins), most=2)}"
    return NOT_LOGGED


def _check_for_leaks(store: Store, plans: Sequence[Plan], any_draw: bool) -> None:
    """A run was screened against the Test tasks of its time, and these may be others."""
    by_candidate: dict[str, list[Plan]] = {}
    for plan in plans:
        by_candidate.setdefault(plan.fingerprint, []).append(plan)
    for fingerprint, (plan, *others) in by_candidate.items():
        if plan.training_data is None:
            continue
        wanted = {one.checkpoint for one in (plan, *others)}
        for run in store.runs_of(plan.recipe):
            is_reused = run.params and (any_draw or run.tags.get(schema.CHECKPOINT) in wanted)
            if is_reused and run.tags[schema.FINGERPRINT] != fingerprint:
                plan.training_data.sample_digest(int(run.params["split_seed"]))


def _announce_cross_validation(store: Store, plan: Plan) -> None:
    """Says why a file's runs are done again, until it has a cross-validated one."""
    if not plan.suite.folds or store.latest(f"tags.`{schema.DEV_SUITE}` = '{plan.dev_suite}'"):
        return
    shares = Counter(
        share
        for run in store.runs(
            "params.`suite.name` = 'single' and params.`suite.dev_share` != 'null'"
        )
        if run.is_complete and run.kind != "eval"
        if run.tags.get(schema.HELD_OUT) == plan.tags[schema.HELD_OUT]
        if (share := run.params["suite.dev_share"])
    )
    for share, count in shares.most_common(1):
        log.warning(
            "This file is cross-validated, which scores other rows than %s of it did, so the work "
            "is done again. suite.dev_share=%s divides it as they did.",
            counted(count, "logged run"),
            share,
        )


def _announce_joined_rows(store: Store, plan: Plan) -> None:
    """The same, for a file whose logged runs parted its near copies or its groups."""
    single = plan.suite.single
    if not (single and single.joined_rows):
        return
    if store.latest(f"tags.`{schema.DEV_SUITE}` = '{plan.dev_suite}'"):
        return
    parted = [
        run
        for run in store.runs("params.`suite.name` = 'single'")
        if run.is_complete and run.kind != "eval" and _JOINED_ROWS not in run.tags
        if run.tags.get(_PATH) == plan.tags[_PATH]
    ]
    if parted:
        log.warning(
            "%s of this file are near copies or in groups, which stay on one side of every split. "
            "%s did not keep them so, and the work is done again.",
            counted(single.joined_rows, "row"),
            counted(len(parted), "logged run"),
        )


def _announce_retraining(store: Store, plans: Sequence[Plan], any_draw: bool) -> None:
    if not plans:
        return
    recipes = {plan.recipe for plan in plans}
    freed = [run for run in store.runs(_FREED) if run.tags.get(schema.RECIPE) in recipes]
    # A large store is slow to read, so all of it is read only if these runs give a cause.
    if not list(_causes(store, plans, [*_trained(store.latest), *freed], any_draw)):
        return
    causes = Counter(_causes(store, plans, _trained(store.runs)[::-1], any_draw))
    for cause, count in causes.items():
        if cause is None:
            log.warning(
                "%s must be trained again, for scores that are missing or outdated: "
                "`clean` or selector.keep_leaders removed the weights.",
                counted(count, "run"),
            )
        else:
            log.warning(
                "%s%s must be trained again: the logged %s in %s.",
                "Up to " if any_draw else "",
                counted(count, "run"),
                "one differs" if count == 1 else "ones differ",
                cause,
            )


def _causes(
    store: Store, plans: Sequence[Plan], logged: Sequence[LoggedRun], any_draw: bool
) -> Iterator[str | None]:
    """For each run that starts anew beside a logged twin, how they differ.

    Its twin is the nearest run of its learner and on its draw that the command has no use for.
    None stands for a twin that differs in nothing, but whose weights were removed. A run that
    differs only in what the command sweeps is a new candidate, and so gives no cause.
    """
    swept = cache(lambda: varying(flatten(plan.settings.config()) for plan in plans))
    for draw, runs in _by_draw(logged).items():
        on_draw = (plan.on_draw(*draw) for plan in plans if any_draw or _draw_of(plan) == draw)
        wanted = {plan.checkpoint: plan for plan in on_draw}
        unused = [run for run in runs if run.tags.get(schema.CHECKPOINT) not in wanted]
        freed = {run.tags.get(schema.CHECKPOINT) for run in runs if run.weights_removed}
        for plan in wanted.values():
            twins, is_freed = _of_its_learner(plan, unused), plan.checkpoint in freed
            # A selection scores only its winner on Test.
            steps = ("train",) if any_draw else steps_of("train", plan)
            if (twins or is_freed) and decide(store, order_for(plan, steps)).action is Action.START:
                if is_freed:
                    yield None
                    continue
                differences = _nearest(plan, twins)
                if not all(one.split()[0] in swept() for one in differences):
                    yield listing(differences, most=4)


def _trained(search: Callable[[str], list[LoggedRun]]) -> list[LoggedRun]:
    """The runs of `train` that stored a model."""
    return [run for where in _TRAINED for run in search(where) if run.kind == "train"]


def _of_its_learner(plan: Plan, runs: Sequence[LoggedRun]) -> list[LoggedRun]:
    """Runs from before the tag are all of language models."""
    return [run for run in runs if run.tags.get(schema.LEARNER, "lm") == plan.settings.model.kind]


def _by_draw(runs: Collection[LoggedRun]) -> dict[tuple[int, int], list[LoggedRun]]:
    """The complete ones, by their seed and split seed."""
    by_draw = defaultdict(list)
    for run in runs:
        seed, split_seed = (run.params.get(key, "") for key in OUR_DRAW)
        if run.is_complete and seed.isdecimal() and split_seed.isdecimal():
            by_draw[int(seed), int(split_seed)].append(run)
    return by_draw


def _draw_of(plan: Plan) -> tuple[int, int]:
    return plan.settings.seed, plan.settings.split_seed


def _nearest(plan: Plan, runs: Sequence[LoggedRun]) -> list[str]:
    """How the plan differs from the most similar of these runs. A setting's key comes first."""
    config = without_automatic(flatten(plan.settings.config()))
    params = {k: v for k, v in config.items() if plan.learner.reads(k)}
    tags = plan.tags
    return min((_differences(run, params, tags) for run in runs), key=len)


def _differences(run: LoggedRun, params: Mapping[str, str], tags: Mapping[str, str]) -> list[str]:
    """How a logged run's checkpoint differs from that of a plan with these params and tags."""
    logged = {key: spell(value) for key, value in BASELINE.items()} | dict(run.params)
    # The config has only those of a learner's arguments that were given.
    unset = {key: "not set" for key in (*logged, *params) if key.startswith("model.arguments.")}
    logged, params = unset | logged, unset | dict(params)
    params.pop("model.arguments", None)

    def changed(roles: Collection[Role]) -> list[str]:
        return [
            f"{key} (was {_brief(logged[key])}, now {_brief(value)})"
            for key, value in params.items()
            if role_of(key) in roles and logged.get(key, value) != value
        ]

    found = changed((Role.PROMPT, Role.TRAINING))
    for role, (tag, content) in _CONTENT.items():
        logged_as = run.start_hashes if role is Role.MODEL else {run.tags.get(tag)}
        if tags.get(tag) not in logged_as:
            found += changed([role]) or ([content] if tag in run.tags else [])
    influences = sorted(key for key in {*tags, *run.tags} if key.startswith(schema.INFLUENCE))
    found += [
        key.removeprefix(schema.INFLUENCE)
        for key in influences
        if tags.get(key) != run.tags.get(key)
    ]
    if found:
        return found
    if schema.RECIPE in run.tags:
        if params.get("train_data.on_leak") != "drop":
            return ["the near copies of Dev rows, which are no longer trained on"]
        return ["the rows that train_data.on_leak=drop takes out for these Test tasks"]
    return ["the content of the training data or of the Test tasks, which format 1 hashed as one"]


def _brief(value: str) -> str:
    return value if len(value) <= _LONGEST_VALUE else f"{value[:_LONGEST_VALUE]}..."
