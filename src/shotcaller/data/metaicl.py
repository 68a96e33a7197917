"""Tasks in MetaICL's layout, from a folder or from the Hub.

<task>/<task>_16_<seed>_train.jsonl    demonstrations
<task>/<task>_16_<seed>_test.jsonl     evaluation rows, the same for every seed
<task>/<task>_16384_100_train.jsonl    rows for fine-tuning

Each line has `input`, `output` and `options`. UnpredicTable's files have the same lines.
"""

import filecmp
import json
import logging
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from shotcaller.data.catalogue import DEMONSTRATION_SEEDS, KINDS
from shotcaller.data.files.origins import list_folder
from shotcaller.data.formats.json_values import stream_json
from shotcaller.data.formats.text import whole_characters
from shotcaller.data.hub import HubDataset, open_hub_dataset
from shotcaller.data.records import DEFAULT_METRICS, EvalTask, Example, Kind, Place
from shotcaller.errors import ShotcallerError
from shotcaller.wording import listing

logger = logging.getLogger(__name__)

HUB_ID = "allenai/metaicl-data"
_FILE = re.compile(
    r"(?P<task>[^/]+)/(?P=task)_(?:16_(?P<seed>\d+)_(?P<part>train|test)|16384_100_train)\.jsonl"
)


class MetaiclData:
    """The tasks in a folder or a Hub data set. `files` maps names in the layout to names there."""

    def __init__(self, origin: Path | HubDataset, files: Mapping[str, str]) -> None:
        self._origin = origin
        self.place = str(origin)
        self.provenance = {"path" if isinstance(origin, Path) else "hub": self.place}
        self._training: dict[str, str] = {}
        self._demonstrations: dict[str, dict[int, str]] = defaultdict(dict)
        self._evaluation: dict[str, dict[int, str]] = defaultdict(dict)
        for match in filter(None, map(_FILE.fullmatch, sorted(files))):
            if match["seed"] is None:
                self._training[match["task"]] = files[match[0]]
            else:
                by_task = self._evaluation if match["part"] == "test" else self._demonstrations
                by_task[match["task"]][int(match["seed"])] = files[match[0]]
        self.eval_names, self.train_names = list(self._evaluation), list(self._training)
        self.has_tasks = bool(self.eval_names or self.train_names)

    @classmethod
    def in_folder(cls, root: Path) -> "MetaiclData":
        """Read a folder of tasks, a clone that has them under data/, or one task's folder."""
        for pattern in ("*/*.jsonl", "data/*/*.jsonl", "*.jsonl"):
            files = {
                f"{path.absolute().parent.name}/{path.name}": str(path.relative_to(root))
                for path in root.glob(pattern)
            }
            if any(map(_FILE.fullmatch, files)):
                return cls(root, files)
        return cls(root, {})

    @classmethod
    def among_files(cls, path: Path) -> "MetaiclData | None":
        """The user's folder, if it has this layout. Task files outside it are then named."""
        data = cls.in_folder(path) if path.is_dir() else None
        if data is None or not data.has_tasks:
            return None
        tasks = {*data.eval_names, *data.train_names}
        files = (file for file in list_folder(path) if file.absolute().parent.name not in tasks)
        if others := [str(file.relative_to(path)) for file in files]:
            logger.warning(
                "%s: not read, being outside MetaICL's layout: %s.", path, listing(others)
            )
        return data

    @classmethod
    def open(cls, root: Path | None, revision: str, key: str) -> "MetaiclData":
        """The folder that the setting `key` gives, or the Hub's copy when it gives none."""
        if root is None:
            hub = open_hub_dataset(HUB_ID, revision, f"set {key} to a folder in MetaICL's layout")
            return cls(hub, {name.removeprefix("data/"): name for name in hub.files})
        if not root.is_dir():
            raise ShotcallerError(f"{key}={root} is not a folder.")
        data = cls.in_folder(root)
        if not data.has_tasks:
            raise ShotcallerError(
                f"{key}={root} has no files like <task>/<task>_16_100_test.jsonl; for other "
                f"layouts use {key.partition('.')[0]}=files."
            )
        return data

    def training_files(self, names: Collection[str]) -> dict[str, Path]:
        self._prefetch(self._training[name] for name in names)
        return {name: self._fetch(self._training[name]) for name in names}

    def eval_tasks(self, names: Collection[str]) -> list[EvalTask]:
        self._prefetch(
            [next(iter(_in_seed_order(self._evaluation[name]).values())) for name in names]
            + [file for name in names for file in self._demonstrations[name].values()]
        )
        return [self.eval_task(name) for name in names]

    def eval_task(self, name: str) -> EvalTask:
        first, *others = _in_seed_order(self._evaluation[name]).values()
        path = self._fetch(first)
        rows = read_rows(path)
        if isinstance(self._origin, Path):
            _warn_of_other_rows(path, rows, map(self._fetch, others))
        published = {
            seed: read_rows(self._fetch(file))
            for seed, file in _in_seed_order(self._demonstrations[name]).items()
        }
        pool = tuple(dict.fromkeys(row for demos in published.values() for row in demos))
        kind = _kind(name, rows)
        return EvalTask(name, kind, DEFAULT_METRICS[kind], rows, pool, published)

    def _prefetch(self, files: Iterable[str]) -> None:
        if isinstance(self._origin, HubDataset):
            self._origin.prefetch(files)

    def _fetch(self, file: str) -> Path:
        return self._origin / file if isinstance(self._origin, Path) else self._origin.fetch(file)


def read_rows(path: Path) -> tuple[Example, ...]:
    """The rows of one file, exactly as they are."""
    rows = []
    for row, _ in read_lines(path):
        if row.options and row.output.strip() not in map(str.strip, row.options):
            raise ShotcallerError(
                f"{row.source}: the output {row.output[:60]!r} is not among the row's "
                "options; add it to them, or mend its spelling."
            )
        rows.append(row)
    if not rows:
        raise ShotcallerError(f"{path} has no rows; restore the file, or leave its task out.")
    return tuple(rows)


def _in_seed_order(files: Mapping[int, str]) -> dict[int, str]:
    seeds = (*DEMONSTRATION_SEEDS, *sorted(files))
    return {seed: files[seed] for seed in seeds if seed in files}


def _warn_of_other_rows(path: Path, rows: Sequence[Example], others: Iterable[Path]) -> None:
    for other in others:
        if not filecmp.cmp(path, other, shallow=False) and read_rows(other) != rows:
            logger.warning("%s differs from %s, whose rows serve every seed.", other, path.name)
            return


def _kind(name: str, rows: Sequence[Example]) -> Kind:
    option_sets = {frozenset(row.options) for row in rows}
    if option_sets == {frozenset()} and KINDS.get(name, "free-form") == "free-form":
        return "free-form"
    if frozenset() in option_sets:
        place = next(row.source for row in rows if not row.options)
        raise ShotcallerError(
            f"{place}: no options, but {name} is scored by its options; add them."
        )
    if KINDS.get(name, "free-form") != "free-form":
        return KINDS[name]
    return "classification" if len(option_sets) == 1 else "multi-choice"


def read_lines(path: Path) -> Iterator[tuple[Example, dict[str, Any]]]:
    """Every row of a file with the fields of its line, in constant memory."""
    for place, fields in stream_json(path):
        try:
            if not isinstance(fields, dict):
                raise ValueError('not a row; expected {"input": ..., "output": ...}')
            if not ("input" in fields and "output" in fields and "options" in fields):
                fields = {key.strip().lower(): value for key, value in fields.items()}
            row = _example(fields, place)
        except ValueError as error:
            raise ShotcallerError(f"{place}: {error}.") from error
        yield row, fields


def _example(fields: dict[str, Any], place: Place) -> Example:
    output, options = fields.get("output"), fields.get("options") or []
    if not isinstance(options, list):
        raise ValueError('"options" is not a list; write [] for a row without options')
    answers = output if isinstance(output, list) and output else [output]
    return Example(
        _text(fields.get("input"), "input"),
        _text(answers[0], "output"),
        tuple(map(_option, options)),
        tuple([_text(answer, "output") for answer in answers[1:]]) if len(answers) > 1 else (),
        place,
    )


def _option(value: object) -> str:
    """UnpredicTable's loading script splits every option into its characters."""
    if isinstance(value, list) and all(isinstance(character, str) for character in value):
        value = "".join(value)
    return _text(value, "options")


def _text(value: object, key: str) -> str:
    if isinstance(value, str):
        return value if value.isascii() else whole_characters(value)
    if isinstance(value, bool):
        return json.dumps(value)
    raise ValueError(f'"{key}" is {"missing" if value is None else "not text"}; give it a string')
