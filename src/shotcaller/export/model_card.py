"""The README.md of an exported model."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from shotcaller.learners.base import CardText
from shotcaller.markdown import as_yaml, code, escaped, fenced
from shotcaller.report.terminal import points
from shotcaller.selection.records import StopReason
from shotcaller.study.record import SelectionRecord
from shotcaller.wording import counted, listing

_TASKS_NAMED = 10


@dataclass(frozen=True)
class Training:
    """What a model was trained on, and how."""

    tasks: Sequence[str]
    rows: int
    hub_data: Sequence[str]  # each as data set@commit
    epoch: int  # 0 if none was chosen
    recipe: Mapping[str, Any]
    earlier_runs: Sequence[str]
    warned: bool
    is_refit: bool = False  # on all rows outside Test, after its Dev scores


@dataclass(frozen=True)
class Card:
    """All that a model card tells."""

    name: str
    run_id: str
    base_model: str  # empty if it starts from none
    base_on_hub: bool
    base_revision: str | None
    training: Training | None
    scoring: Mapping[str, Any]  # the settings behind the Test score
    precision: str
    missing_tasks: Sequence[str]
    dev: float | None
    dev_fresh: float | None
    test: Mapping[str, Any] | None  # a SplitResult's summary
    test_run_id: str | None
    selection: SelectionRecord | None  # its summary and caveats are without local paths
    caveats: Sequence[str] = ()  # on the scores of a run that no selection chose
    findings: Sequence[str] = ()  # about the data and the predictions


def model_card(card: Card, text: CardText) -> str:
    """The card as Markdown, with the front matter that the Hugging Face Hub reads."""
    blocks = [*_opening(card, text), *_findings(card), "## How to use it", *text.usage]
    blocks += [block for part in (_test, _dev, _training, _limits) for block in part(card)]
    return "\n\n".join(blocks) + "\n"


def reservation(selection: SelectionRecord) -> str | None:
    """Why a selection's first candidate cannot be called its winner, if it cannot."""
    if selection.settled:
        return None
    if selection.out_of_date:
        return f"{selection.out_of_date} Another candidate may lead now."
    if selection.unopposed:
        return "The selection compared nothing, so this is no winner."
    if selection.stop_reason is StopReason.ROWS_EXHAUSTED:
        return "The rows were too few to name a winner, so this is the leader."
    return "The selection did not reach a confident verdict, so this is only its leader."


def _opening(card: Card, text: CardText) -> Iterator[str]:
    front = dict(text.front_matter)
    if card.base_on_hub:
        front["base_model"] = card.base_model
    if card.training and card.training.hub_data:
        front["datasets"] = sorted({name.partition("@")[0] for name in card.training.hub_data})
    yield f"---\n{as_yaml(front)}---"
    yield f"# {escaped(card.name)}"
    base = code(card.base_model) + ("" if card.base_on_hub else " (a local folder)")
    base += f" at revision {code(card.base_revision)}" if card.base_revision else ""
    summary = text.summary.replace("{base}", base)
    yield f"{summary} Shotcaller exported this folder from run `{card.run_id}`."


def _findings(card: Card) -> Iterator[str]:
    if card.findings:
        yield "**There is reason to doubt its scores:**"
        yield "\n".join(f"- {escaped(finding)}" for finding in card.findings)


def _test(card: Card) -> Iterator[str]:
    yield "## Test result"
    if not (test := card.test):
        yield "This run was not scored on its Test tasks."
    else:
        tasks = test["tasks"]
        has_worst = test["worst"] != test["mean"]  # that takes two sets of demonstrations
        at_worst = f", and {points(test['worst'])} with each task's worst demonstrations"
        yield (
            f"**{points(test['mean'])}** points of 100, the mean over {counted(len(tasks), 'task')}"
            f"{at_worst if has_worst else ''}. It is the score of one model, computed "
            f"{card.precision and f'in {card.precision} '}by run `{card.test_run_id}`."
        )
        if interval := test.get("interval"):
            yield (
                f"Its 95% interval over rows{' and demonstrations' if has_worst else ''} is "
                f"{points(interval[0])} to {points(interval[1])}."
            )
        keys = [
            key for key in ("score", "worst", "chance", "majority") if has_worst or key != "worst"
        ]
        header = " | ".join(key.title() for key in keys)
        lines = [f"| Task | Metric | {header} |", "|---|---|" + "---:|" * len(keys)]
        for name, task in tasks.items():
            scores = (points(task[key]) for key in keys)
            lines.append(f"| {escaped(name)} | `{task['metric']}` | {' | '.join(scores)} |")
        yield "\n".join(lines)
    yield from map(escaped, card.caveats)
    if card.missing_tasks:
        yield f"The suite lacked these tasks: {', '.join(map(code, card.missing_tasks))}."
    yield (
        "To score it, give `shotcaller eval model.name=path/to/this/folder` the `suite` and `eval` "
        "settings below. It takes all others from the folder."
    )
    yield fenced("yaml", as_yaml(card.scoring))


def _dev(card: Card) -> Iterator[str]:
    if card.dev is None:
        return
    yield "## How it was chosen"
    fresh = ""
    if card.training and card.training.epoch and card.dev_fresh is not None:
        fresh = f", and {points(card.dev_fresh)} on a second Dev episode"
    whose = "Its first fit's" if card.training and card.training.is_refit else "Its"
    yield (
        f"{whose} Dev score is {points(card.dev)}{fresh}. Dev scores are for choosing, which "
        "flatters them: do not quote them as the model's result."
    )
    if selection := card.selection:
        opening = f"**{escaped(doubt)}** " if (doubt := reservation(selection)) else ""
        which = "Of the leading candidate's runs, this one scored best in the selection."
        if not selection.leaders_draws:
            which = "It was chosen on slices, and this run was no part of the choice."
        yield (
            f"{opening}Selection `{selection.run_id}` had "
            f"{counted(len(selection.candidates), 'candidate')}. {escaped(selection.summary)} "
            f"{which}"
        )
        if selection.caveats:
            yield "\n".join(f"- {escaped(caveat)}" for caveat in selection.caveats)


def _training(card: Card) -> Iterator[str]:
    if not (training := card.training):
        return
    yield "## Training"
    tasks = training.tasks
    chosen = f" These are the weights after epoch {training.epoch}, which had the best Dev score."
    refit = " It was fitted with no rows held out for Dev." if training.is_refit else ""
    if refit:
        chosen = f" These are the weights after epoch {training.epoch}."
    yield (
        f"{counted(training.rows, 'row')} of {counted(len(tasks), 'task')}: "
        f"{listing(list(map(code, tasks)), _TASKS_NAMED)}.{refit}{chosen if training.epoch else ''}"
    )
    if training.hub_data:
        yield f"The data came from {', '.join(map(code, training.hub_data))}."
    if training.recipe["train_data"]["name"] == "metaicl":
        yield "MetaICL's data is published under CC BY-NC 4.0, which allows no commercial use."
    if training.earlier_runs:
        yield f"It continues the training of run {', '.join(map(code, training.earlier_runs))}."
    if training.warned:
        yield "The run's tag `shotcaller.warnings` has warnings about this data."
    yield fenced("yaml", as_yaml(training.recipe))


def _limits(card: Card) -> Iterator[str]:
    yield "## Limits"
    if not card.base_model:
        yield "The scores say nothing of other tasks. The terms of the training data apply."
        return
    yield (
        "The scores say nothing of other tasks, and what the base model saw in pre-training was "
        "not checked against the Test tasks. The base model's licence applies"
        f"{', as do the terms of the training data' if card.training else ''}."
    )
