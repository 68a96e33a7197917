"""The one place that asks whether a task's data can be what its user means.

A finding's `check`, which result.json shows, is one of these:

    one_label        Every scored row has the same answer.
    one_place        Every right option is in the same place, and the demonstrations' are not.
    missing_labels   A stand-in such as -1 is among the labels.
    unscored_labels  Macro-F1 leaves out labels that no scored row has.
    marked_option    A space, a capital or a mark singles out the right option.
    answer_in_input  The inputs name their right option and no other, or end with their answer.
    worked_answers, long_answers
                     The answers need an `answer_pattern`, and there is none.
    pattern_misses   `answer_pattern` finds nothing in an answer of several words.
    inputs_cut       Some inputs lost their end, as the model cannot take them whole.
    empty_predictions, equal_predictions
                     The model gives every row no answer, or the same one.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import regex

from shotcaller.data.records import Doubt, EvalTask, Example, labels_of
from shotcaller.errors import ShotcallerError
from shotcaller.plugins import find
from shotcaller.wording import listing

# On fewer rows, honest data shows these patterns by chance.
_LEAST_ROWS, _PLENTY_OF_ROWS = 4, 16
_LEAST_ROWS_FOR_EQUAL_PREDICTIONS = 8
_NEARLY_ALL = 0.95
_RARE = 0.05
_NO_LABEL = re.compile(r"-(?:1|100)(?:\.0)?|[-?_]+|nan|null|n/a|<?(?:hidden|unlabell?ed)>?", re.I)
# How worked answers announce their result, and the pattern that picks it.
_RESULT_PATTERNS = (
    r"#### *(.+)",
    r"\\boxed\{((?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})+)\}",  # up to the brace that closes it
    r"(?i)\banswer(?: is:?|:) *(.+)",
    r"<answer>(.+)</answer>",
)
_WORKED_WORDS = 25
_WORD = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}]|[^\W\p{Han}\p{Hiragana}\p{Katakana}]+")
# Features of an option that say nothing of its meaning.
_MARKS: dict[str, Callable[[str], bool]] = {
    "a leading space": lambda option: option[:1].isspace(),
    "a trailing space": lambda option: option[-1:].isspace(),
    "a capital first letter": lambda option: option.strip()[:1].isupper(),
    "a mark at its start": lambda option: not option.strip()[:1].isalnum(),
    "a mark at its end": lambda option: not option.strip()[-1:].isalnum(),
}


@dataclass(frozen=True)
class Finding:
    """A reason to doubt a task's score. `check` is a short name, and `message` one sentence."""

    task: str
    check: str
    message: str


def require_scorable(task: EvalTask) -> None:
    """Raises if no score of this task could mean anything."""
    try:
        find("metric", task.metric)
    except ShotcallerError as error:
        raise ShotcallerError(f"task {task.name}: {error}") from None
    _refuse_hidden_labels(task)


def check_task(task: EvalTask) -> list[Finding]:
    """What is doubtful about a task's rows."""
    checks = (
        _one_answer,
        _one_place,
        _missing_labels,
        _unscored_labels,
        _marked_option,
        _answer_in_input,
        _worked_answers,
    )
    doubts = [*task.doubts, *(doubt for check in checks for doubt in check(task))]
    return [Finding(task.name, *doubt) for doubt in doubts]


def check_predictions(
    task: str, rows: Sequence[Example], by_episode: Sequence[Sequence[str]]
) -> list[Finding]:
    """What is doubtful about a model's predictions for these rows, in each episode."""
    distinct = [{text.strip() for text in predictions} for predictions in by_episode]
    if all(texts == {""} for texts in distinct):
        message = (
            "every prediction is empty, so the score says nothing about the model's answers. "
            "See the prompt with `shotcaller tasks`, or try another prompt or model."
        )
        return [Finding(task, "empty_predictions", message)]
    varied = len(rows) >= _LEAST_ROWS_FOR_EQUAL_PREDICTIONS and len(_answers(rows)) > 1
    if varied and all(len(texts) == 1 for texts in distinct):
        message = (
            "every row got the same prediction, so the score reflects how common that answer is, "
            "and not the inputs. Try another model, prompt or more rows to learn from."
        )
        return [Finding(task, "equal_predictions", message)]
    return []


def sentences(findings: Iterable[Finding]) -> list[str]:
    """One line for each message, with the tasks that it holds for."""
    tasks = defaultdict[str, dict[str, None]](dict)
    for finding in findings:
        tasks[finding.message][finding.task] = None
    return [f"In {listing(names)}: {message}" for message, names in tasks.items()]


def _refuse_hidden_labels(task: EvalTask) -> None:
    """Published Test files often hold one stand-in for every answer."""
    answer, *others = _answers(task.rows)
    known = _answers(task.pool)
    is_new_label = task.kind == "classification" and len(known) > 1 and answer not in known
    # Where -1 is a common label among others, it means something, such as "negative".
    is_real = len(known) > 1 and known[answer] >= _RARE * known.total()
    is_stand_in = _NO_LABEL.fullmatch(answer) and not is_real
    if not others and len(task.rows) > 1 and (is_stand_in or (is_new_label and _enough(task.rows))):
        place = task.rows[0].source
        raise ShotcallerError(
            f"every scored row of {task.name}{f' ({place.file})' if place else ''} has the answer "
            f"{answer[:40]!r}, so its labels seem hidden: take those rows or that file away, and "
            "score rows that have labels."
        )


def _one_answer(task: EvalTask) -> Iterator[Doubt]:
    answer, *others = _answers(task.rows)
    if not others and (_enough(task.rows) or list(_answers(task.pool)) == [answer]):
        yield Doubt(
            "one_label",
            f"every scored row has the answer {answer[:40]!r}, so always giving it scores 100. "
            "Add rows with other answers, or set `output` to the right column.",
        )


def _one_place(task: EvalTask) -> Iterator[Doubt]:
    """In multiple choice, the stand-in for a hidden label is the same place on every row."""
    if task.kind != "multi-choice" or len(task.rows) < _PLENTY_OF_ROWS:
        return
    scored, shown = (
        {row.options.index(row.output) for row in rows if row.output in row.options}
        for rows in (task.rows, task.pool)
    )
    if len(scored) == 1 and len(shown) > 1:
        yield Doubt(
            "one_place",
            f"option {min(scored) + 1} is the answer of every scored row, but not of every "
            "demonstration, so the labels may be hidden. If they are, score rows that have labels.",
        )


def _missing_labels(task: EvalTask) -> Iterator[Doubt]:
    counts, shown = _answers([*task.rows, *task.pool]), _answers(task.pool)
    if task.kind != "classification" or len(counts) < 3:
        return
    for label in filter(_NO_LABEL.fullmatch, counts):
        is_rare = counts[label] < _RARE * counts.total()
        is_never_shown = shown.total() >= _PLENTY_OF_ROWS and label not in shown
        if is_rare or is_never_shown or not _may_be_a_class(label, counts):
            yield Doubt(
                "missing_labels",
                f"the label {label!r} counts as a class, but may mean that a row has none. "
                "To leave such rows out, give `labels` for the others and set `bad_rows` to skip.",
            )


def _unscored_labels(task: EvalTask) -> Iterator[Doubt]:
    scored = _answers(task.rows)
    if task.metric != "macro_f1" or task.kind != "classification" or task.published:
        return
    labels = labels_of(task.rows)
    if len(scored) > 1 and (absent := [label for label in labels if label not in scored]):
        yield Doubt(
            "unscored_labels",
            f"macro-F1 covers {len(scored)} of the {len(labels)} labels, since no scored row has "
            f"{listing(absent, 20)}. Add rows of those.",
        )


def _may_be_a_class(stand_in: str, labels: Counter[str]) -> bool:
    """-1 belongs to the scale -1, 0, 1, and not to the classes 0, 1, 2."""
    if stand_in in ("-1", "-1.0"):
        return "2" not in labels or "-2" in labels
    return stand_in.lower() in ("-", "n/a")


def _marked_option(task: EvalTask) -> Iterator[Doubt]:
    """Options that every row shares cannot tell the rows apart, whatever they look like."""
    rows = _telling_rows(task)
    if len(set(map(frozenset, (row.options for row in rows)))) < 2:
        return
    for (mark, has), present in product(_MARKS.items(), (True, False)):
        right = wrong = 0
        for row in rows:
            marked = [option.strip() for option in row.options if has(option) == present]
            if len(marked) == 1:
                right += marked[0] == row.output.strip()
                wrong += marked[0] != row.output.strip()
        if right >= max(_LEAST_ROWS, len(rows) / 2, _NEARLY_ALL * (right + wrong)):
            yield Doubt(
                "marked_option",
                f"only the right option {'has' if present else 'lacks'} {mark}, which gives the "
                "answer away. Write all options alike.",
            )
            return


def _answer_in_input(task: EvalTask) -> Iterator[Doubt]:
    rows = _telling_rows(task)
    if not _enough(rows) or len(_answers(rows)) < 2:
        return
    spare = (1 - _NEARLY_ALL) * len(rows)
    for row in rows:
        spare -= not _shows_answer(row)
        if spare < 0:
            return
    yield Doubt(
        "answer_in_input",
        "the inputs spell out their own answers. Unless copying is the task, take the answer out "
        "of `input`.",
    )


def _shows_answer(row: Example) -> bool:
    """An input may well contain a free-form answer or list the options, but not add the answer."""
    text, answer = _spaced_words(row.input), _spaced_words(row.output)
    before = text.removesuffix(answer) + " "
    if text.endswith(answer) and all(_spaced_words(option) in before for option in row.options):
        return True
    named = [option for option in row.options if _spaced_words(option) in text]
    # "not spam" names "spam" too.
    return row.output in named and all(_spaced_words(option) in answer for option in named)


def _worked_answers(task: EvalTask) -> Iterator[Doubt]:
    answers = [row.output for row in _telling_rows(task) if not row.options]
    if pattern := task.answer_pattern:
        # An answer of one word may be the bare result, and the pattern meant for predictions.
        missed = [
            text for text in answers if len(text.split()) > 1 and not re.search(pattern, text)
        ]
        if missed:
            yield Doubt(
                "pattern_misses",
                f"`answer_pattern` finds nothing in {len(missed):,} of {len(answers):,} answers, "
                f"such as {missed[0][-40:]!r}, so those are compared whole. Mend the pattern.",
            )
        return
    for pattern in _RESULT_PATTERNS:
        if 2 * sum(bool(re.search(pattern, text)) for text in answers) > len(answers):
            yield Doubt(
                "worked_answers",
                "the answers work towards a result, but are compared whole, so hardly any "
                f"prediction will match. Set `answer_pattern` to '{pattern}'.",
            )
            return
    long = sum(len(text.split()) >= _WORKED_WORDS for text in answers)
    if task.metric in ("exact_match", "accuracy") and 2 * long > len(answers):
        yield Doubt(
            "long_answers",
            f"most answers have {_WORKED_WORDS} words or more, and hardly any prediction will "
            "match one whole. Set `answer_pattern` to pick the result, or `metric` to token_f1.",
        )


def _telling_rows(task: EvalTask) -> Sequence[Example]:
    """The scored rows and, if those are too few to show a pattern, the demonstrations too."""
    return task.rows if len(task.rows) >= _PLENTY_OF_ROWS else [*task.rows, *task.pool]


def _answers(rows: Iterable[Example]) -> Counter[str]:
    return Counter(row.output.strip() for row in rows)


def _enough(rows: Sequence[Example]) -> bool:
    return len(rows) >= _LEAST_ROWS


def _spaced_words(text: str) -> str:
    return " {} ".format(" ".join(_WORD.findall(text.casefold())) or text)


def said_once(warnings: Iterable[str]) -> list[str]:
    """What was found alike in several tasks, such as a file's Dev and Test rows, is said once."""
    places: dict[str, list[str]] = {}
    for warning in dict.fromkeys(warnings):
        found = re.fullmatch("In (.+?): (.+)", warning)
        places.setdefault(found[2] if found else warning, []).extend([found[1]] if found else [])
    return [f"In {', '.join(its)}: {text}" if its else text for text, its in places.items()]
