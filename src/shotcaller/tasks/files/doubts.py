"""What a file's rows may mean other than what they were read as."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations, islice
from string import ascii_uppercase

from shotcaller.tasks.files.settings import FileSettings
from shotcaller.tasks.records import Doubt, Example

_SPREADSHEET_ERRORS = {"#N/A", "#REF!", "#VALUE!", "#DIV/0!", "#NAME?", "#NUM!", "#NULL!"}
_MOST_TAGS = 200


def doubts_about(rows: Sequence[Example], settings: FileSettings) -> tuple[Doubt, ...]:
    """The doubts about one task's rows."""
    places = _places(rows) if settings.output_as == "text" and not settings.labels else ()
    return (*places, *_tags(rows), *_spreadsheet_errors(rows))


def place_names(style: str, count: int) -> list[str]:
    """How the first `count` options are named under a value of `output_as`."""
    if style == "letter":
        return list(ascii_uppercase[:count])
    return [str(index + (style == "one_based")) for index in range(count)]


def _places(rows: Sequence[Example]) -> Iterator[Doubt]:
    """Where options are numbers or letters, an answer can be both an option and another's place."""
    styles = [
        style
        for style in ("zero_based", "one_based", "letter")
        if all(row.output in place_names(style, len(row.options)) for row in rows)
    ]
    varied = bool(styles) and len({row.options for row in rows}) > 1
    if varied and not any(all(_is_own_place(row, style) for row in rows) for style in styles):
        yield Doubt(
            "answers_may_be_places",
            "the answers are read as the options' text, but each could also be a place among "
            f"them. If they are places, set `output_as` to {' or '.join(styles)}.",
        )


def _is_own_place(row: Example, style: str) -> bool:
    return place_names(style, len(row.options)).index(row.output) == row.options.index(row.output)


def _tags(rows: Sequence[Example]) -> Iterator[Doubt]:
    """Spellings of one answer keep the same company. Tags are few, and recur in other company."""
    lists = [frozenset(row.answers) for row in rows if row.other_answers]
    company = defaultdict[str, set[frozenset[str]]](set)
    for answers in lists:
        for answer in answers:
            company[answer].add(answers)
    if not 0 < len(company) <= _MOST_TAGS or len({row.options for row in rows}) > 1:
        return
    pairs = (pair for found in company.values() for pair in combinations(islice(found, 20), 2))
    if sum(map(len, lists)) >= 1.5 * len(company) and any(a - b and b - a for a, b in pairs):
        example = next(row.answers for row in rows if row.other_answers)
        yield Doubt(
            "tag_lists",
            f"lists such as {list(example)!r:.60} look like tags, but are read as alternative "
            "answers, of which any one counts as right. Give each row one label, or make a yes/no "
            "task for each tag.",
        )


def _spreadsheet_errors(rows: Sequence[Example]) -> Iterator[Doubt]:
    for row in rows:
        if errors := _SPREADSHEET_ERRORS.intersection((row.input, row.output)):
            yield Doubt(
                "spreadsheet_errors",
                f"{row.source} holds {min(errors)}, which is read as text but looks like a failed "
                "formula. Mend or remove such rows.",
            )
            return
