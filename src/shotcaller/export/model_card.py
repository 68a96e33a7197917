"""The README.md of an exported model."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from shotcaller.learners.base import CardText
from shotcaller.markdown import as_yaml, code, escaped, fenced
from shotcaller.report.tables import is_in_points
from shotcaller.report.terminal import points
from shotcaller.scoring.calibration import Calibration
from shotcaller.selection.records import StopReason
from shotcaller.study.record import SelectionRecord
from shotcaller.wording import counted, listing

_TASKS_NAMED = 10
_LABELS_NAMED = 20
_FEW_ROWS = 200
_FOLDER = "path/to/this/folder"


@dataclass(frozen=True)
class Use:
    """What a model takes and gives. See `Manifest` and `Bundle`."""

    labels: Sequence[str]
    input: str | None
    columns: Sequence[str]
    needs_demonstrations: bool
    demonstrations: int  # in the folder
    demo_seed: int
    needs_code: bool
    modules: Sequence[str]  # the user's, in the folder
    temperature: float
    confidence: Calibration | None

    @property
    def lacks_demonstrations(self) -> bool:
        return self.needs_demonstrations and not self.demonstrations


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
    use: Use
    can_be_scored: bool  # false for a run of slices
    base_licence: str | None
    data_licences: Mapping[str, str]  # those that are known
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
    blocks = [*_opening(card, text), *_findings(card), *_contents(card, text), *_usage(card, text)]
    parts = (_test, _confidence, _dev, _training, _licences, _limits)
    blocks += [block for part in parts for block in part(card)]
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


def about_confidence(held: Calibration) -> str:
    """A sentence on how a model's confidence held on Test."""
    by_chance = ", much of which is chance on so few rows" * (held.rows < _FEW_ROWS)
    return (
        f"On Test it was {held.confidence:.0%} sure on average, and right in {held.accuracy:.0%} "
        f"of {counted(held.rows, 'answer')}. Its calibration error is {points(held.error)} points"
        f"{by_chance}."
    )


def _opening(card: Card, text: CardText) -> Iterator[str]:
    front = dict(text.front_matter)
    if card.base_on_hub:
        front["base_model"] = card.base_model
    if card.training and card.training.hub_data:
        front["datasets"] = sorted({name.partition("@")[0] for name in card.training.hub_data})
    yield f"---\n{as_yaml(front)}---"
    yield f"# {escaped(card.name)}"
    use, labels = card.use, [*map(code, card.use.labels)]
    if labels:
        more = " `shotcaller.json` lists them all." * (len(labels) > _LABELS_NAMED)
        named = listing(labels, _LABELS_NAMED)
        yield f"This model gives a text one of {counted(len(labels), 'label')}: {named}.{more}"
    elif use.lacks_demonstrations:
        yield "This model answers a text in the way of the demonstrations that it is given."
    else:
        yield "This model answers a text. It has no labels of its own."
    yield _headline(card)
    asked = _row(use) if use.columns else '"A text."'
    shown = ""
    if use.lacks_demonstrations:
        answer = _literal(use.labels[0] if use.labels else "its answer")
        pair = (
            f'{_row(use)[:-1]}, "output": {answer}}}'
            if use.columns
            else f'("An example.", {answer})'
        )
        shown = f", demonstrations=[{pair}]"
    if not use.labels and text.front_matter.get("pipeline_tag") == "zero-shot-classification":
        shown += ', options=["one label", "another"]'
    lines = ["import shotcaller", f'predictor = shotcaller.Predictor("{_FOLDER}")']
    yield fenced("python", "\n".join([*lines, f"print(predictor.predict([{asked}]{shown}))\n"]))


def _headline(card: Card) -> str:
    if not (test := card.test):
        return "It has no Test result."
    [first, *others] = test["tasks"].values()
    measure = f"over {len(others) + 1} tasks" if others else f"of {code(first['metric'])}"
    facts = [f"Its Test result is **{points(test['mean'])}** points {measure}"]
    if not others and (rows := first.get("rows", 0) // (len(first.get("by_demo_seed", ())) or 1)):
        facts[0] += f" on {counted(rows, 'row')}"
    if interval := test.get("interval"):
        facts.append(f"with a 95% interval of {points(interval[0])} to {points(interval[1])}")
    if not others and first["majority"] is not None:
        facts.append(f"against {points(first['majority'])} for always giving the commonest answer")
    doubt = card.selection and reservation(card.selection)
    return ", ".join(facts) + "." + (f" {escaped(doubt)}" if doubt else "")


def _row(use: Use) -> str:
    return _literal({"input": "A text.", **dict.fromkeys(use.columns, "...")})


def _literal(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _contents(card: Card, text: CardText) -> Iterator[str]:
    yield "## What the folder holds"
    base = code(card.base_model) + ("" if card.base_on_hub else " (a local folder)")
    base += f" at revision {code(card.base_revision)}" if card.base_revision else ""
    summary, use = text.summary.replace("{base}", base), card.use
    yield f"{summary} Shotcaller exported this folder from run `{card.run_id}`."
    if use.demonstrations:
        yield (
            f"**`demonstrations.json` holds {counted(use.demonstrations, 'training row')}**, with "
            "their answers."
        )
    elif use.needs_demonstrations:
        yield (
            "It was scored with demonstrations, which are not here, so it refuses to predict until "
            "it is given some. Its score with yours may differ."
        )
    yield (
        "`shotcaller.json` has the names of its tasks, columns and labels, and short hashes of any "
        "rows that trained it, by which whoever guesses a whole row can confirm it."
        + " Weights that were trained on rows may give parts of them away."
        * bool(card.training)
    )
    if use.modules:
        yield f"`code` holds the source of {listing([*map(code, use.modules)])}, for MLflow."
    if use.needs_code:
        yield "Import the module that registers its learner before `Predictor` loads it."


def _usage(card: Card, text: CardText) -> Iterator[str]:
    use = card.use
    yield "## How to use it"
    whose = f" It takes each text from {code(use.input)}." if use.input else ""
    yield f"This labels a file.{whose}"
    given = " demonstrations=labelled.csv" * use.lacks_demonstrations
    yield fenced(
        "sh", f"shotcaller predict model.name={_FOLDER} path=new.csv out=labelled{given}\n"
    )
    params = ", with the params `demonstration_inputs` and `demonstration_outputs`"
    yield (
        "`mlflow.pyfunc.load_model` and `mlflow models serve` take the folder too, with the "
        f"packages in `requirements.txt`. Give them rows like {code(_row(use))}"
        f"{params * use.lacks_demonstrations}, for a `prediction` and a `confidence`."
    )
    yield from text.usage


def _confidence(card: Card) -> Iterator[str]:
    if held := card.use.confidence:
        yield "## Confidence"
        fitted = (
            f" Its probabilities have a temperature of {card.use.temperature:.3g}, fitted on Dev."
        )
        yield about_confidence(held) + fitted * (card.use.temperature != 1)


def _licences(card: Card) -> Iterator[str]:
    yield "## Licences"
    lines = []
    if card.base_model:
        stated = escaped(card.base_licence or "not known, so look it up")
        lines.append(f"The base model, {code(card.base_model)}: {stated}")
    lines += [f"{escaped(name)}: {escaped(terms)}" for name, terms in card.data_licences.items()]
    if not card.data_licences and (card.training or card.use.demonstrations):
        lines.append("The data: not known, but its terms apply")
    yield "\n".join(f"- {line}." for line in lines) or "It has no base model, and learned no rows."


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
        if card.use.demonstrations and has_worst:
            [task] = tasks.values()
            yield (
                f"That is the mean over {len(task['by_demo_seed'])} sets of demonstrations. The "
                f"folder has the first, which scored "
                f"{points(task['by_demo_seed'][str(card.use.demo_seed)])}."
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
    fit = "Its first fit" if card.training and card.training.is_refit else "This run"
    mean, selection = "", card.selection
    if selection and len(selection.leaders_draws) > 1 and is_in_points(selection.metric):
        mean = (
            f"Over its {len(selection.leaders_draws)} runs, this candidate's mean Dev score is "
            f"{points(selection.candidates[0].mean)}. {fit} was the luckiest. "
        )
    yield (
        f"{mean}{fit}'s Dev score is {points(card.dev)}{fresh}. Dev scores are for choosing, which "
        "flatters them: do not quote them as the model's result."
    )
    if selection:
        opening = f"**{escaped(doubt)}** " if (doubt := reservation(selection)) else ""
        sliced = " It was chosen on slices, and this run was no part of the choice."
        yield (
            f"{opening}Selection `{selection.run_id}` had "
            f"{counted(len(selection.candidates), 'candidate')}. {escaped(selection.summary)}"
            f"{'' if selection.leaders_draws else sliced}"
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
    if training.earlier_runs:
        yield f"It continues the training of run {', '.join(map(code, training.earlier_runs))}."
    if training.warned:
        yield "The run's tag `shotcaller.warnings` has warnings about this data."
    yield fenced("yaml", as_yaml(training.recipe))


def _limits(card: Card) -> Iterator[str]:
    yield "## Limits"
    unchecked = " What the base model saw in pre-training was not checked against the Test tasks."
    yield "The scores say nothing of other tasks." + unchecked * bool(card.base_model)
