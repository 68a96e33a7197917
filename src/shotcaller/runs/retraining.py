"""Saying, before anything starts, which logged runs cannot be reused and why."""

import logging
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence

from shotcaller.roles import BASELINE, Role, role_of
from shotcaller.runs.plan import Plan
from shotcaller.store import schema
from shotcaller.store.records import LoggedRun
from shotcaller.store.scores import OUR_DRAW
from shotcaller.store.store import Store
from shotcaller.wording import counted, listing

log = logging.getLogger(__name__)

_TRAINED = f"metrics.`{schema.BEST_EPOCH}` > 0"
# The settings of these roles matter only by the content that they lead to.
_CONTENT = {
    Role.MODEL: (schema.WEIGHTS, "the content of the model's files"),
    Role.TRAINING_DATA: (schema.TRAINING_DATA, "the content of the training data"),
    Role.SUITE: (schema.DEV_SUITE, "the content of the Dev tasks"),
}
_LONGEST_VALUE = 60


def announce_retraining(store: Store, plans: Sequence[Plan], any_draw: bool = False) -> None:
    """Logs how many of the plans have a logged twin that cannot be reused, and the cause.

    With `any_draw` the plans are a selection's candidates, which stand for all logged draws.
    """
    trained = [plan for plan in plans if plan.training_data]
    # A large store is slow to read, so all of it is read only if its latest runs give a cause.
    if not trained or not _causes(store, trained, store.latest(_TRAINED), any_draw):
        return
    logged = [run for run in store.runs(_TRAINED)[::-1] if run.is_complete]
    for cause, count in _causes(store, trained, logged, any_draw).items():
        log.warning(
            "%s%s must be trained again: the logged %s in %s.",
            "Up to " if any_draw else "",
            counted(count, "run"),
            "one differs" if count == 1 else "ones differ",
            cause,
        )


def nearest_difference(store: Store, plan: Plan) -> str | None:
    """How the most similar trained run on the plan's draw differs from it, if there is one."""
    params, tags = schema.flatten(plan.settings.config()), plan.tags
    twins = [
        run
        for run in (store.runs(_TRAINED) if plan.training_data else ())
        if run.is_complete and all(run.params.get(key) == params[key] for key in OUR_DRAW)
    ]
    differences = min((_differences(run, params, tags) for run in twins), key=len, default=None)
    return listing(differences, most=2) if differences else None


def _causes(
    store: Store, plans: Sequence[Plan], logged: Sequence[LoggedRun], any_draw: bool
) -> Counter[str]:
    """How many runs must be trained again, by cause."""
    by_draw: dict[tuple[str, str], list[LoggedRun]] = defaultdict(list)
    for run in logged:
        by_draw[run.params.get("seed", ""), run.params.get("split_seed", "")].append(run)
    causes: Counter[str] = Counter()
    for (seed, split_seed), runs in by_draw.items():
        wanted = [
            plan.on_draw(int(seed), int(split_seed)) if any_draw else plan
            for plan in plans
            if (any_draw and seed.isdigit() and split_seed.isdigit())
            or (seed, split_seed) == (str(plan.settings.seed), str(plan.settings.split_seed))
        ]
        causes.update(_causes_on_one_draw(store, wanted, runs))
    return causes


def _causes_on_one_draw(
    store: Store, plans: Sequence[Plan], runs: Sequence[LoggedRun]
) -> list[str]:
    """A plan's twin is the nearest run that the command does not reuse."""
    wanted = {plan.checkpoint: plan for plan in plans}
    unused = [run for run in runs if run.tags.get(schema.CHECKPOINT) not in wanted]
    causes = []
    for checkpoint, plan in wanted.items() if unused else ():
        if not any(run.is_complete for run in store.runs_tagged(schema.CHECKPOINT, checkpoint)):
            params, tags = schema.flatten(plan.settings.config()), plan.tags
            nearest = min((_differences(run, params, tags) for run in unused), key=len)
            causes.append(listing(nearest, most=4))
    return causes


def _differences(run: LoggedRun, params: Mapping[str, str], tags: Mapping[str, str]) -> list[str]:
    """How a logged run's checkpoint differs from that of a plan with these params and tags."""
    logged = {key: schema.spell(value) for key, value in BASELINE.items()} | dict(run.params)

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
        return ["the rows that train_data.on_leak=drop takes out for these Test tasks"]
    return ["the content of the training data or of the Test tasks, which format 1 hashed as one"]


def _brief(value: str) -> str:
    return value if len(value) <= _LONGEST_VALUE else f"{value[:_LONGEST_VALUE]}..."
