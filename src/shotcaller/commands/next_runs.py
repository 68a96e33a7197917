"""The runs that a selection or a comparison still wants, as the commands that start them."""

import shlex
from collections.abc import Sequence
from contextlib import suppress

from shotcaller.commands.config.overrides import override_key
from shotcaller.commands.config.repeating import repeating_command
from shotcaller.errors import GoneError
from shotcaller.redaction import without_credentials
from shotcaller.selection.records import Request
from shotcaller.store import schema
from shotcaller.store.scores import OUR_DRAW
from shotcaller.study.field import Field, seeds_of
from shotcaller.study.record import NextRun
from shotcaller.study.sides import Side

_NO_TEST = "eval.score_test=false"
_NOT_FOR_TRAIN = ("seed", "split_seed", "out", "eval.score_test")


def next_run(field: Field, request: Request) -> NextRun:
    """The command that starts the run. Another program's run is only described."""
    scores = field.scores
    name, draw = request.candidate, request.draw
    values: Sequence[object] = scores.draws[draw] if draw < len(scores.draws) else ()
    is_our_draw = scores.pair_by == OUR_DRAW and all(v.isdigit() for d in scores.draws for v in d)
    if is_our_draw:
        values = seeds_of(scores, draw, field.settings)
    seeds = [f"{key}={value}" for key, value in zip(scores.pair_by, values, strict=False)]
    if job := field.jobs.get(name):
        kept = [text for text in job.overrides if _is_for_train(override_key(text))]
        words = ["shotcaller", "train", *kept, *seeds, _NO_TEST]
        return NextRun(name, draw, shlex.join(map(without_credentials, words)))
    placed = (*scores.runs.items(), *scores.unfinished.items())
    logged = [*((of, run) for (of, _), run in placed), *field.partial.slice_runs.items()]
    ours = [run for of, run in logged if of == name and run.is_ours]
    if ours and is_our_draw:
        latest = max(ours, key=lambda run: (run.is_complete, run.started))
        with suppress(GoneError):
            return NextRun(name, draw, repeating_command(field.store, latest, [*seeds, _NO_TEST]))
    return NextRun(name, draw, f"{name} with {' '.join(seeds) or 'new seeds'}")


def whole_run_commands(sides: Sequence[Side]) -> list[str]:
    """A `train` command for each side that has only slices, on the seeds of the other's run."""
    trained = [run for side in sides for run in side.runs if run.kind == "train"]
    params = (trained or sides[0].runs)[-1].params
    seeds = [f"{key}={params[key]}" for key in OUR_DRAW if key in params]
    commands = []
    for side in sides:
        if all(run.kind == schema.SLICES for run in side.runs):
            with suppress(GoneError):
                commands.append(repeating_command(side.store, side.runs[-1], [*seeds, _NO_TEST]))
    return commands


def _is_for_train(key: str) -> bool:
    return key not in _NOT_FOR_TRAIN and key.partition(".")[0] != "selector"
