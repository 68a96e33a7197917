"""A suite: the Dev tasks that choose between candidates and the Test tasks that are reported."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal

from shotcaller.errors import ShotcallerError
from shotcaller.hashing import digest, seeded_order
from shotcaller.plugins import find
from shotcaller.tasks import catalogue, starter
from shotcaller.tasks.files.reading import read_tasks
from shotcaller.tasks.findings import require_scorable
from shotcaller.tasks.metaicl import MetaiclData
from shotcaller.tasks.records import EvalTask, rows_digest
from shotcaller.tasks.settings import SuiteSettings
from shotcaller.wording import listing, suggestion

SplitName = Literal["dev", "test"]
_Lists = dict[SplitName, Sequence[str] | None]


@dataclass(frozen=True)
class Suite:
    """The loaded splits, each sorted by task name. A split that was not asked for is empty."""

    settings: SuiteSettings
    splits: tuple[SplitName, ...]
    all_dev: tuple[EvalTask, ...]
    test: tuple[EvalTask, ...]
    missing: tuple[str, ...] = ()
    provenance: Mapping[str, str] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.settings.name

    def dev(self, split_seed: int) -> tuple[EvalTask, ...]:
        """The Dev tasks of one draw: all of them, unless `draw_dev` asks for fewer."""
        names = seeded_order((task.name for task in self.all_dev), split_seed, "dev tasks")
        drawn = set(names[: self.settings.draw_dev])
        return tuple(task for task in self.all_dev if task.name in drawn)

    @cached_property
    def dev_digest(self) -> str:
        drawn = min(self.settings.draw_dev or len(self.all_dev), len(self.all_dev))
        return digest(drawn, *map(task_digest, self.all_dev))

    @cached_property
    def test_digest(self) -> str:
        return digest(*map(task_digest, self.test))

    @property
    def groups(self) -> Mapping[str, tuple[str, ...]]:
        """Each published setting's Test tasks, as far as this suite has them."""
        groups = {
            name: tuple(task.name for task in self.test if task.name in setting.test)
            for name, setting in catalogue.SETTINGS.items()
            if self.name in ("metaicl", name)
        }
        return {name: tasks for name, tasks in groups.items() if tasks}


@dataclass(frozen=True)
class _Available:
    """The tasks that can be had from one place, and the lists that ask for them."""

    place: str
    names: Collection[str]
    read: Callable[[Sequence[str]], list[EvalTask]]
    lists: Mapping[SplitName, Sequence[str]]
    provenance: Mapping[str, str] = field(default_factory=dict)


def load_suite(settings: SuiteSettings, splits: Sequence[SplitName] = ("dev", "test")) -> Suite:
    """Read the tasks of `splits`, and nothing of the other split."""
    if settings.name == "starter":
        available = _starter(settings)
    elif settings.name == "files":
        available = _files(settings, splits)
    else:
        available = _published(settings)

    lists = {split: sorted(set(available.lists[split])) for split in splits}
    if both := sorted(set(lists.get("dev", ())) & set(lists.get("test", ()))):
        raise ShotcallerError(
            f"{listing(both)} would be both Dev and Test, so the choice would be made on the Test "
            "scores; change suite.dev or suite.test."
        )
    missing = [
        name for split in splits for name in _absent(lists[split], split, available, settings)
    ]

    def read(split: SplitName) -> tuple[EvalTask, ...]:
        tasks = available.read([name for name in lists.get(split, ()) if name not in missing])
        for task in tasks:
            require_scorable(task)
        return tuple(tasks)

    dev = read("dev")
    if "dev" in splits and settings.draw_dev and settings.draw_dev > len(dev):
        raise ShotcallerError(
            f"suite.draw_dev={settings.draw_dev} is more than the {len(dev)} Dev tasks to draw "
            "from; lower it."
        )
    return Suite(settings, tuple(splits), dev, read("test"), tuple(missing), available.provenance)


def _absent(
    names: Sequence[str], split: SplitName, available: _Available, settings: SuiteSettings
) -> list[str]:
    absent = [name for name in names if name not in available.names]
    # A published task may be absent; any other name that nobody knows is a typing mistake.
    known = {*available.names, *(catalogue.KINDS if settings.name in catalogue.SUITES else ())}
    unknown = [name for name in absent if name not in known]
    if unknown:
        raise ShotcallerError(
            f"suite.{split}: {available.place} has no task {unknown[0]}; "
            f"{suggestion(unknown[0], sorted(available.names))}"
        )
    if absent and len(absent) == len(names) and settings.only_present:
        raise ShotcallerError(
            f"{available.place} has none of the {split.title()} tasks ({listing(absent)}); check "
            f"suite.root, or name others in suite.{split}."
        )
    if absent and not settings.only_present:
        raise ShotcallerError(
            f"{available.place} lacks {len(absent)} of the {len(names)} {split.title()} tasks "
            f"({listing(absent, most=8)}); add them, or use the rest: suite.only_present=true."
        )
    return absent


def _lists(
    given: _Lists, dev: Iterable[str], test: Iterable[str]
) -> dict[SplitName, Sequence[str]]:
    """The user's lists, or else the suite's own. A task named as Test leaves the suite's Dev."""
    test = list(test if given["test"] is None else given["test"])
    usual_dev = [name for name in dev if name not in test]
    return {"dev": usual_dev if given["dev"] is None else given["dev"], "test": test}


def _given(settings: SuiteSettings) -> _Lists:
    return {"dev": settings.dev, "test": settings.test}


def _starter(settings: SuiteSettings) -> _Available:
    dev = {task.name: task for task in starter.dev_tasks()}
    test = {task.name: task for task in starter.test_tasks()}
    tasks = dev | test
    lists = _lists(_given(settings), dev, test)
    return _Available("suite=starter", tasks, lambda names: [tasks[name] for name in names], lists)


def _published(settings: SuiteSettings) -> _Available:
    data = MetaiclData.open(settings.root, settings.revision, "suite.root")
    split = catalogue.SUITES[settings.name]
    lists = _lists(_given(settings), split.dev, split.test)
    return _Available(data.place, data.eval_names, data.eval_tasks, lists, data.provenance)


def _files(settings: SuiteSettings, splits: Sequence[SplitName]) -> _Available:
    """A list holds paths, or names of tasks under the root. One left out is the root's rest."""
    root, given = settings.root, _given(settings)
    if root is not None and not root.exists():
        raise ShotcallerError(f"suite.root={root} does not exist.")
    if settings.dev is None and settings.test is None and (root is None or len(splits) > 1):
        raise ShotcallerError(
            "suite=files needs to know which tasks are Dev and which Test; list files, or tasks "
            "under suite.root, in suite.dev=[...] and suite.test=[...]."
        )

    readers: dict[str, Callable[[str], EvalTask]] = {}
    origins: dict[str, Path] = {}
    sides: dict[str, SplitName] = {}

    def on_side(names: Iterable[str], split: SplitName) -> list[str]:
        return [name for name in names if sides.get(name, split) == split]

    def add(path: Path) -> list[str]:
        found, found_sides = _readers(path, settings)
        sides.update(found_sides)
        for name in found.keys() & origins.keys():
            if not origins[name].samefile(path) and found[name](name) != readers[name](name):
                raise ShotcallerError(
                    f"{origins[name]} and {path} both hold a task called {name}; rename one."
                )
        readers.update(found)
        origins.update(dict.fromkeys(found, path))
        return list(found)

    needs_root = any(given[split] is None for split in splits)
    named: _Lists = {}
    for split, entries in given.items():
        names: list[str] = []
        # The other split's files are opened only to tell what "the rest" is.
        for entry in entries or ():
            path = _as_path(entry, root)
            if path is None and root is None and split in splits:
                raise ShotcallerError(
                    f"suite.{split}: {entry} does not exist; give a path, or set suite.root."
                )
            opened = path if split in splits or needs_root else None
            names += on_side(add(opened), split) if opened else [entry]
        named[split] = None if entries is None else names

    by_name = any(name not in readers for split in splits for name in named[split] or ())
    rest = add(root) if root is not None and (needs_root or by_name) else []
    rest = [name for name in rest if not any(name in (names or ()) for names in named.values())]
    return _Available(
        str(root),
        readers,
        lambda names: [readers[name](name) for name in names],
        {split: on_side(rest, split) if names is None else names for split, names in named.items()},
        {"path": str(root)} if root else {},
    )


def _as_path(entry: str, root: Path | None) -> Path | None:
    """Where an entry points, unless it is a task's name."""
    if root is not None and (root / entry).is_file():
        return root / entry
    path = Path(entry).expanduser()
    return path if path.exists() and (root is None or path.suffix or len(path.parts) > 1) else None


def _readers(
    path: Path, settings: SuiteSettings
) -> tuple[dict[str, Callable[[str], EvalTask]], dict[str, SplitName]]:
    """Each task's reader, and the side of those that are the dev and test split of one task."""
    if data := MetaiclData.among_files(path):
        return dict.fromkeys(data.eval_names, data.eval_task), {}
    tasks: dict[str, EvalTask] = {}
    sides: dict[str, SplitName] = {}
    for task in read_tasks(path, settings.files):
        scored = task.for_evaluation()
        tasks |= {part.name: part for part in scored}
        match scored:
            case [test, dev]:
                sides[test.name], sides[dev.name] = "test", "dev"
    return dict.fromkeys(tasks, tasks.__getitem__), sides


def task_digest(task: EvalTask) -> str:
    """A hash of a task's name and rows, and of how they are scored."""
    published = {seed: rows_digest(rows) for seed, rows in task.published.items()}
    parts = [task.name, task.kind, task.metric, rows_digest(task.rows), rows_digest(task.pool)]
    # These count only where they are set, so that all other tasks keep their hashes.
    version, pattern = find("metric", task.metric).version, task.answer_pattern
    extra = [] if version is None and not pattern else [version, pattern]
    return digest(*parts, published, *extra)
