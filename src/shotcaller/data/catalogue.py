"""The published benchmark: its tasks, their kinds, and the splits that follow from its settings."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.resources import files

from shotcaller.data.records import Kind

_FACTS = tomllib.loads(files("shotcaller.data").joinpath("catalogue.toml").read_text("utf-8"))

DEMONSTRATION_SEEDS = (100, 13, 21, 42, 87)
UNPREDICTABLE_SUBSETS: tuple[str, ...] = tuple(_FACTS["unpredictable"])
KINDS: Mapping[str, Kind] = {
    name: kind for kind, names in _FACTS["kinds"].items() for name in names
}


@dataclass(frozen=True)
class TaskLists:
    """Which tasks may be trained on, and which are kept for the final report."""

    train: tuple[str, ...]
    test: tuple[str, ...]

    @property
    def dev(self) -> tuple[str, ...]:
        """The Train tasks with options. UnifiedQA's Train tasks have no evaluation rows."""
        return tuple(
            name
            for name in self.train
            if name not in _TEST and KINDS[name] != "free-form" and "unifiedqa:" not in name
        )


def _split(lists: Mapping[str, list[str]]) -> TaskLists:
    return TaskLists(tuple(lists["train"]), tuple(lists["test"]))


SETTINGS: Mapping[str, TaskLists] = {
    name: _split(lists) for name, lists in _FACTS["settings"].items()
}
SAME_SOURCE = tuple(_split(lists) for lists in _FACTS["same_source"])

_TEST = {name for setting in SETTINGS.values() for name in setting.test}
METAICL = TaskLists(train=tuple(sorted(KINDS.keys() - _TEST)), test=tuple(sorted(_TEST)))
SUITES: Mapping[str, TaskLists] = {"metaicl": METAICL, **SETTINGS}
