"""A comparison in sentences and tables, for the terminal and the report alike."""

from collections.abc import Sequence

from shotcaller.report.tables import COUNT, POINTS, Cell, Column, Table
from shotcaller.scoring.comparing import Comparison, Means, NotedRow
from shotcaller.wording import counted, one_line

_LONGEST_TEXT = 200
_FEW_DRAWS = 3
_COVERS = {
    "rows": "It leaves out the luck of the demonstrations and of any training.",
    "rows and demonstrations": "It holds for these tasks, and leaves out the luck of any training.",
    "tasks": "It leaves out the luck of any training.",
    "draws": "A row counts once, however often it is scored, so it holds for new rows like these.",
    "seeds": "The draws share one split, so it leaves out the luck of other training rows.",
    "slices": "A row counts once, however often it is scored, so it holds for new rows like these.",
}
_COVERS_WITHOUT_DEMONSTRATIONS = _COVERS | {"rows": "It leaves out the luck of any training."}
_OF_THE_RACE = (
    "The interval is the race's own: a row counts once, a failed run counts against its candidate, "
    "and it allows for the choice of the leader and of when to stop."
)

Labels = Sequence[str]  # what to call each model within a sentence


def findings(comparison: Comparison, labels: Labels) -> list[str]:
    """The scores, their difference with its interval, and the count of disagreements or errors."""
    overall, slices = comparison.overall, comparison.on_slices
    bound = [comparison.bound] if comparison.bound else []
    if comparison.episode == "slices":
        return [
            _scores(f"On {counted(overall.pieces, 'slice')}", overall, labels),
            *bound,
            "Slices keep no predictions. To see tasks and rows, give each candidate a whole run "
            "with `shotcaller train`, and then run `shotcaller compare`.",
        ]
    noun = "Test task" if comparison.episode == "test" else "Dev task"
    draws = f" and {overall.pieces} draws" if overall.pieces > 1 else ""
    found = [_scores(f"On {counted(len(comparison.tasks), noun)}{draws}", overall, labels)]
    if slices:
        found.append(_scores(f"On {counted(slices.pieces, 'slice')}", slices, labels))
    return [*found, *bound, _counts(comparison, labels)]


def method(comparison: Comparison) -> str:
    """What the intervals cover, and what they must not be taken for."""
    overall, sentences = comparison.overall, []
    covers = _COVERS if comparison.has_demonstrations else _COVERS_WITHOUT_DEMONSTRATIONS
    if comparison.has_races_interval:
        sentences.append(_OF_THE_RACE)
    elif overall.estimate.low is not None:
        sentences.append(f"The interval is 95%, over {overall.over}. {covers[overall.over]}")
        if overall.over == "draws" and overall.pieces <= _FEW_DRAWS:
            sentences.append("So few draws make it wide.")
    spreads = {t.means.over for t in comparison.tasks if t.means.estimate.low is not None}
    if spreads and not (comparison.has_races_interval and len(comparison.tasks) == 1):
        sentences.append(
            f"A task's interval is over {max(spreads, key=len)}, and is not corrected for the "
            "number of tasks."
        )
    if comparison.episode == "test":
        sentences.append("A Test score that steers what you run next is no longer a fair result.")
    elif not comparison.has_races_interval:
        sentences.append("If these scores also chose a winner, they flatter it.")
    return " ".join(sentences)


def summary_tables(comparison: Comparison, labels: Labels, most: int) -> list[Table]:
    """The scores by task, and the `most` frequent confusions. Either may have no rows."""
    headers = _headers(labels)
    return [_by_task(comparison, headers), _confusions(comparison, headers, most)]


def rows_table(comparison: Comparison, labels: Labels, most: int) -> Table:
    """The `most` frequent disagreements of two models, or errors of one."""
    found, of_two = comparison.rows, len(labels) > 1
    repeated = any(row.of > 1 for row in found)
    columns = [Column("Row"), Column("Input"), Column("Answer")]
    columns += map(Column, _headers(labels) if of_two else ["Prediction"])
    columns += [Column("Times", COUNT), Column("Of", COUNT)]
    rows: list[list[Cell]] = [
        [
            _place(row),
            row.input and _cut(row.input),
            _cut(row.answers[0]),
            *map(_cut, row.predictions),
            *((row.times, row.of) if repeated else (None, None)),
        ]
        for row in found[:most]
    ]
    caption = "Rows on which they disagree" if of_two else "Rows that it gets wrong"
    caption += _part(len(rows), len(found))
    name = "disagreements" if of_two else "errors"
    return Table(name, caption, columns, rows, folded=True, verbatim=True).trimmed()


def _scores(where: str, means: Means, labels: Labels) -> str:
    estimate = means.estimate
    if len(labels) == 1:
        return f"{where}, {labels[0]} scores {POINTS.estimate(estimate)} points."
    first, second = map(POINTS.number, means.scores)
    sentence = (
        f"{where}, {labels[0]} scores {first} and {labels[1]} {second}: a paired difference of "
        f"{POINTS.estimate(estimate, signed=True)} points."
    )
    if estimate.low is None:
        return f"{sentence} The {means.over} give it no interval."
    return sentence if estimate.excludes_zero else f"{sentence} That interval includes zero."


def _counts(comparison: Comparison, labels: Labels) -> str:
    asked = counted(sum(task.predictions for task in comparison.tasks), "prediction")
    if len(labels) == 1:
        return f"It is wrong in {sum(task.wrong[0] for task in comparison.tasks):,} of {asked}."
    if not (differing := sum(task.disagreements for task in comparison.tasks)):
        return f"They agree in all of their {asked}."
    first, second = (sum(task.only_right[side] for task in comparison.tasks) for side in (0, 1))
    neither = differing - first - second
    return (
        f"They disagree in {differing:,} of {asked}: {labels[0]} is right in {first:,} of those, "
        + (f"{labels[1]} in {second:,}, and neither in {neither:,}." if neither else "")
        + ("" if neither else f"and {labels[1]} in {second:,}.")
    )


def _by_task(comparison: Comparison, headers: Labels) -> Table:
    columns = [Column("Task"), Column("Metric")]
    rows: list[list[Cell]]
    if len(headers) == 1:
        columns += [Column("Score", POINTS), Column("Wrong", COUNT)]
        rows = [
            [t.name, t.metric, t.means.estimate, *t.wrong, t.predictions] for t in comparison.tasks
        ]
    else:
        columns = [Column("Task"), *(Column(header, POINTS) for header in headers)]
        columns += [Column("Difference", POINTS, signed=True), Column("Disagree", COUNT)]
        rows = [
            [t.name, *t.means.scores, t.means.estimate, t.disagreements, t.predictions]
            for t in comparison.tasks
        ]
    columns.append(Column("Of", COUNT))
    caption = "Score by task (points), with 95% intervals"
    return Table("compared_tasks", caption, columns, rows, folded=len(rows) > 12, verbatim=True)


def _confusions(comparison: Comparison, headers: Labels, most: int) -> Table:
    columns = [Column("Task"), Column("Answer"), Column("Taken for")]
    columns += [Column(header, COUNT) for header in (headers if headers[1:] else ["Times"])]
    rows: list[list[Cell]] = [
        [one.task, _cut(one.answer), _cut(one.prediction), *one.times, one.of]
        for one in comparison.confusions[:most]
    ]
    caption = f"Confusions{_part(len(rows), len(comparison.confusions))}"
    wrong = sum(sum(task.wrong) for task in comparison.tasks)
    if lone := wrong - sum(sum(one.times) for one in comparison.confusions):
        caption += f" (without {counted(lone, 'error')} where no other row has that answer)"
    return Table("confusions", caption, [*columns, Column("Of", COUNT)], rows, True, verbatim=True)


def _place(row: NotedRow) -> str:
    """As an editor counts the lines of its file, or else as predictions.jsonl counts rows."""
    return f"{row.task}, line {row.source.line}" if row.source else f"{row.task}, row {row.row}"


def _part(shown: int, total: int) -> str:
    return f": the first {shown:,} of {total:,}" if shown < total else ""


def _cut(text: str) -> str:
    """A long input keeps both ends, since its question may stand at either."""
    text, kept = one_line(text), _LONGEST_TEXT // 2
    return text if len(text) <= _LONGEST_TEXT + 5 else f"{text[:kept]} ... {text[-kept:]}"


def _headers(labels: Labels) -> list[str]:
    return [label.removeprefix("the ").capitalize() for label in labels]
