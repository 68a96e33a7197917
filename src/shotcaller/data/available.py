"""Where a suite's tasks come from, and which of them are listed as Dev and as Test."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from shotcaller.data import catalogue, starter
from shotcaller.data.files.reading import read_tasks
from shotcaller.data.metaicl import MetaiclData
from shotcaller.data.records import EvalTask, Split
from shotcaller.data.settings import SuiteSettings
from shotcaller.errors import ShotcallerError

_Lists = dict[Split, Sequence[str] | None]


@dataclass(frozen=True)
class Available:
    """The tasks that can be had from one place, and the lists that ask for them."""

    place: str
    names: Collection[str]
    read: Callable[[Sequence[str]], list[EvalTask]]
    lists: Mapping[Split, Sequence[str]]
    provenance: Mapping[str, str] = field(default_factory=dict)


def available_tasks(settings: SuiteSettings, splits: Sequence[Split]) -> Available:
    """Opens the place that a suite's tasks come from, as far as `splits` need it."""
    if settings.name == "starter":
        return _starter(settings)
    return _files(settings, splits) if settings.name == "files" else _published(settings)


def _lists(
    settings: SuiteSettings, dev: Iterable[str], test: Iterable[str]
) -> dict[Split, Sequence[str]]:
    """The user's lists, or else the suite's own. A task named as Test leaves the suite's Dev."""
    test = list(test if settings.test is None else settings.test)
    usual_dev = [name for name in dev if name not in test]
    return {"dev": usual_dev if settings.dev is None else settings.dev, "test": test}


def _starter(settings: SuiteSettings) -> Available:
    dev = {task.name: task for task in starter.dev_tasks()}
    test = {task.name: task for task in starter.test_tasks()}
    tasks = dev | test
    lists = _lists(settings, dev, test)
    return Available("suite=starter", tasks, lambda names: [tasks[name] for name in names], lists)


def _published(settings: SuiteSettings) -> Available:
    data = MetaiclData.open(settings.root, settings.revision, "suite.root")
    split = catalogue.SUITES[settings.name]
    lists = _lists(settings, split.dev, split.test)
    return Available(data.place, data.eval_names, data.eval_tasks, lists, data.provenance)


def _files(settings: SuiteSettings, splits: Sequence[Split]) -> Available:
    """A list holds paths, or names of tasks under the root. One left out is the root's rest."""
    root = settings.root
    given: _Lists = {"dev": settings.dev, "test": settings.test}
    if root is not None and not root.exists():
        raise ShotcallerError(f"suite.root={root} does not exist.")
    if settings.dev is None and settings.test is None and (root is None or len(splits) > 1):
        raise ShotcallerError(
            "suite=files needs to know which tasks are Dev and which Test; list files, or tasks "
            "under suite.root, in suite.dev=[...] and suite.test=[...]."
        )

    readers: dict[str, Callable[[str], EvalTask]] = {}
    origins: dict[str, Path] = {}
    sides: dict[str, Split] = {}

    def on_side(names: Iterable[str], split: Split) -> list[str]:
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
    return Available(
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
) -> tuple[dict[str, Callable[[str], EvalTask]], dict[str, Split]]:
    """Each task's reader, and the side of those that are the dev and test split of one task."""
    if data := MetaiclData.among_files(path):
        return dict.fromkeys(data.eval_names, data.eval_task), {}
    tasks: dict[str, EvalTask] = {}
    sides: dict[str, Split] = {}
    for task in read_tasks(path, settings.files):
        scored = task.for_evaluation()
        tasks |= {part.name: part for part in scored}
        match scored:
            case [test, dev]:
                sides[test.name], sides[dev.name] = "test", "dev"
    return dict.fromkeys(tasks, tasks.__getitem__), sides
