"""A training source of the user's own: a registered function that gives rows."""

from collections.abc import Iterator
from dataclasses import dataclass

from pydantic import TypeAdapter, ValidationError

from shotcaller.data.records import Example, TrainTask
from shotcaller.data.settings import SourceSettings
from shotcaller.errors import ShotcallerError
from shotcaller.plugins import Plugin, describe_fault


@dataclass(frozen=True)
class _GivenRow:
    input: str
    output: str
    task: str | None = None
    options: tuple[str, ...] = ()


_GIVEN_ROW = TypeAdapter(_GivenRow)


def read_user_source(plugin: Plugin, settings: SourceSettings) -> list[TrainTask]:
    """Calls the function with `train_data.arguments`, and with `path` if that is set."""
    tasks: dict[str, list[Example]] = {}
    for number, given in enumerate(_rows(plugin, settings), start=1):
        where = f"row {number} of the source {plugin.name}"
        try:
            row = _GIVEN_ROW.validate_python(given)
        except ValidationError as error:
            problem = error.errors()[0]
            raise ShotcallerError(
                f"{where} is unusable ({'.'.join(map(str, problem['loc'])) or 'the row'}: "
                f"{problem['msg']}): give dicts with text as input and output, and perhaps a "
                "task and a list of options"
            ) from None
        if row.options and row.output not in row.options:
            raise ShotcallerError(f"the output of {where} is not among its options: add it to them")
        example = Example(row.input, row.output, row.options)
        tasks.setdefault(row.task or plugin.name, []).append(example)
    return [TrainTask(name, rows, plugin.name) for name, rows in tasks.items()]


def _rows(plugin: Plugin, settings: SourceSettings) -> Iterator[object]:
    path = {"path": settings.path} if settings.path else {}
    try:
        yield from plugin.code(**path, **settings.arguments or {})
    except Exception as error:
        raise ShotcallerError(
            f"the source {plugin.name} failed ({describe_fault(error)}): "
            "mend it, or its train_data.path or train_data.arguments"
        ) from error
