"""Open one source of training tasks, whatever its kind, and keep Test tasks out of it by name."""

from collections.abc import Collection, Iterator, KeysView, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from shotcaller import plugins
from shotcaller.data import catalogue, starter
from shotcaller.data.files.reading import find_origins, train_tasks_of
from shotcaller.data.metaicl import MetaiclData, read_rows
from shotcaller.data.records import Example, TrainTask
from shotcaller.data.settings import SourceSettings
from shotcaller.data.store import JoinedStore, MemoryStore, TaskStore, stored
from shotcaller.data.suites import Suite
from shotcaller.data.tables.conversion import read_table_tasks
from shotcaller.data.tables.reading import table_files
from shotcaller.data.unpredictable import read_unpredictable, unpredictable_files
from shotcaller.errors import ShotcallerError
from shotcaller.hashing import digest
from shotcaller.wording import listing, suggestion


class Source:
    """The tasks that a run may draw from one source."""

    def __init__(
        self,
        settings: SourceSettings,
        store: TaskStore,
        provenance: Mapping[str, str],
        warnings: Sequence[str] = (),
    ) -> None:
        self.settings = settings
        self.provenance = provenance
        self.warnings = tuple(warnings)
        self.version: str | None = None  # of a user's code
        self._store = store
        self._pieces: dict[str, list[int]] = {}
        for index, name in enumerate(store.names):
            self._pieces.setdefault(name, []).append(index)
        if settings.tasks is not None:
            self._pieces = {name: self._pieces[name] for name in settings.tasks}

    @property
    def names(self) -> KeysView[str]:
        return self._pieces.keys()

    def read(self, name: str) -> TrainTask:
        pieces = [self._store.piece(index) for index in self._pieces[name]]
        return TrainTask(name, [row for piece in pieces for row in piece.rows], pieces[0].source)

    def task_digest(self, name: str) -> str:
        return "".join(map(self._store.digests.__getitem__, self._pieces[name]))

    def digest(self) -> str:
        content = sorted([f"{name} {self.task_digest(name)}" for name in self._pieces])
        tasks = min(self.settings.max_tasks or len(content), len(content))
        code = [self.version] if self.version else []
        return digest(content, tasks, self.settings.max_rows, *code)


def open_source(settings: SourceSettings, suite: Suite) -> Source:
    """The registered source that the settings name. A Test task in it is refused."""
    plugin = plugins.find("source", settings.name)
    if settings.path is not None and not settings.path.exists():
        raise ShotcallerError(f"train_data.path={settings.path} does not exist.")
    if plugin.version is not None:
        store = MemoryStore(_user_tasks(plugin, settings))
        source = _checked_source(
            store, {"source": f"{plugin.name} {plugin.version}"}, settings, suite
        )
        source.version = plugin.version
        return source
    if settings.arguments:
        raise ShotcallerError(
            f"train_data={settings.name} takes no train_data.arguments, which are for a plug-in's "
            "source: leave them out."
        )
    built_in: Source = plugin.code(settings, suite)
    return built_in


def _checked_source(
    store: TaskStore, provenance: Mapping[str, str], settings: SourceSettings, suite: Suite
) -> Source:
    place = next(iter(provenance.values()), f"train_data={settings.name}")
    _checked_names(store.names, place, settings, suite)
    return Source(settings, store, provenance)


@plugins.register("source", "starter")
def _starter(settings: SourceSettings, suite: Suite) -> Source:
    return _checked_source(MemoryStore(starter.train_tasks()), {}, settings, suite)


@plugins.register("source", "suite")
def _suite(settings: SourceSettings, suite: Suite) -> Source:
    """Holds every row that some draw trains on. Each draw takes its own from the suite."""
    if suite.single is None:
        raise ShotcallerError("train_data=suite needs suite=single: add that, and suite.root=FILE.")
    training = suite.single.training(split_seed=0)
    rows = [*training.rows, *suite.single.dev(split_seed=0).rows]
    return _checked_source(MemoryStore([replace(training, rows=rows)]), {}, settings, suite)


@plugins.register("source", "files")
def _files(settings: SourceSettings, suite: Suite) -> Source:
    path = settings.path
    assert path is not None
    if (data := MetaiclData.among_files(path)) and data.train_names:
        names = _checked_names(data.train_names, data.place, settings, suite)
        return Source(settings, _metaicl_store(data, names), data.provenance)
    origins = find_origins(path, settings.files)
    files = [file for origin in origins for file, _ in origin.files]
    store = stored(files, {"files": repr(origins)}, partial(train_tasks_of, origins, path))
    return _checked_source(store, {"path": str(path)}, settings, suite)


@plugins.register("source", "tables")
def _tables(settings: SourceSettings, suite: Suite) -> Source:
    path = settings.path
    assert path is not None
    recipe = {"tables": asdict(settings.tables), "root": str(path.absolute())}
    store = stored(table_files(path), recipe, partial(read_table_tasks, path, settings.tables))
    return _checked_source(store, {"path": str(path)}, settings, suite)


@plugins.register("source", "unpredictable")
def _unpredictable(settings: SourceSettings, suite: Suite) -> Source:
    files, provenance = unpredictable_files(settings)
    store = stored(files, {"unpredictable": {}}, partial(read_unpredictable, files))
    return _checked_source(store, provenance, settings, suite)


@plugins.register("source", "metaicl")
def _metaicl(settings: SourceSettings, suite: Suite) -> Source:
    """The training list of the suite's setting, or else the 90 Train tasks."""
    root = settings.path
    if root is None and suite.name in catalogue.SUITES:
        root = suite.settings.root
    data = MetaiclData.open(root, settings.revision, "train_data.path")
    if settings.tasks is not None:
        names = _checked_names(data.train_names, data.place, settings, suite)
        return Source(settings, _metaicl_store(data, names), data.provenance)

    listed = catalogue.SUITES.get(suite.name, catalogue.METAICL).train
    test = _test_names(suite)
    warnings = []
    if overlap := [name for name in listed if name in test]:
        warnings.append(
            f"Left out of training: {listing(overlap)}, on the published training list but a Test "
            "task of this suite."
        )
    wanted = [name for name in listed if name not in test]
    names = [name for name in wanted if name in data.train_names]
    if not names:
        raise ShotcallerError(
            f"{data.place} has none of the published Train tasks (as "
            "<task>/<task>_16384_100_train.jsonl); name yours in train_data.tasks."
        )
    if absent := [name for name in wanted if name not in names]:
        warnings.append(
            f"Training draws on {len(names)} of the {len(wanted)} published Train tasks, as "
            f"{data.place} lacks {', '.join(absent)}."
        )
    return Source(settings, _metaicl_store(data, names), data.provenance, warnings)


def _checked_names(
    present: Collection[str], place: str, settings: SourceSettings, suite: Suite
) -> Collection[str]:
    """The tasks asked for, once it is clear that they exist and that none is a Test task."""
    names = present if settings.tasks is None else dict.fromkeys(settings.tasks)
    test = {name.casefold() for name in _test_names(suite)}
    if refused := [name for name in names if name.casefold() in test]:
        tasks = "task" if len(refused) == 1 else "tasks"
        remedy = (
            "use train_data=suite for its training rows"
            if suite.single
            else "list other tasks in train_data.tasks, change suite.test"
        )
        raise ShotcallerError(
            f"Refusing to train on the Test {tasks} {listing(refused)}; {remedy}, or rename a mere "
            "namesake."
        )
    if settings.tasks and (absent := sorted(set(names).difference(present))):
        raise ShotcallerError(
            f"train_data.tasks: {place} has no training rows for {absent[0]}; "
            f"{suggestion(absent[0], present)}"
        )
    if not names:
        command = "tables" if settings.name == "tables" else "tasks"
        raise ShotcallerError(
            f"{place} gives no training tasks; `shotcaller {command} path=...` shows why."
        )
    return names


def _test_names(suite: Suite) -> set[str]:
    """The Test tasks, including those that this folder happens to lack."""
    listed = suite.settings.test
    if listed is None and suite.name in catalogue.SUITES:
        listed = catalogue.SUITES[suite.name].test
    return {*(listed or ()), *(task.name for task in suite.test)}


def _metaicl_store(data: MetaiclData, names: Collection[str]) -> TaskStore:
    def store(name: str, file: Path) -> TaskStore:
        return stored(
            [file], {"metaicl": name}, lambda: [TrainTask(name, read_rows(file), file.name)]
        )

    return JoinedStore([store(name, file) for name, file in data.training_files(names).items()])


@dataclass(frozen=True)
class _GivenRow:
    input: str
    output: str
    task: str | None = None
    options: tuple[str, ...] = ()


_GIVEN_ROW = TypeAdapter(_GivenRow)


def _user_tasks(plugin: plugins.Plugin, settings: SourceSettings) -> list[TrainTask]:
    """Calls the function with `train_data.arguments`, and with `path` if that is set."""
    tasks: dict[str, list[Example]] = {}
    for number, given in enumerate(_user_rows(plugin, settings), start=1):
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


def _user_rows(plugin: plugins.Plugin, settings: SourceSettings) -> Iterator[object]:
    path = {"path": settings.path} if settings.path else {}
    try:
        yield from plugin.code(**path, **settings.arguments or {})
    except Exception as error:
        raise ShotcallerError(
            f"the source {plugin.name} failed ({plugins.describe_fault(error)}): "
            "mend it, or its train_data.path or train_data.arguments"
        ) from error
