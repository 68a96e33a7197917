"""What MLflow needs to load an export where Shotcaller is not installed."""

import io
import re
import sys
from importlib.metadata import requires, version
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from shotcaller import plugins
from shotcaller.export.bundle import Bundle
from shotcaller.export.new_folder import Content
from shotcaller.learners.base import NEURAL_LIBRARIES
from shotcaller.store.models import CODE_FOLDER, LOADER, mlflow_files
from shotcaller.store.records import LoggedRun

_PACKAGE = Path(__file__).parents[1]
_LOADER = '''\
"""MLflow's way into this model. It uses the copy of Shotcaller beside it, if none is installed."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).with_name("shotcaller.zip")))

from shotcaller.commands.pyfunc import ServedPredictor as _load_pyfunc
'''


def mlflow_model(run: LoggedRun, bundle: Bundle) -> dict[str, Content]:
    """By name, the files that MLflow reads, and the code that it runs."""
    learner, modules = bundle.learner, own_modules(bundle)
    files = mlflow_files(
        run,
        ["input", *bundle.columns],
        not bundle.manifest.labels,
        bundle.manifest.needs_demonstrations,
        _requirements(learner.libraries),
        list(modules),
    )
    code: dict[str, Content] = {f"{LOADER}.py": _LOADER, "shotcaller.zip": _zipped_package()}
    for name, path in modules.items():
        code[name.replace(".", "/") + ("/__init__.py" if path.stem == "__init__" else ".py")] = path
    return {**files, **{f"{CODE_FOLDER}/{name}": content for name, content in code.items()}}


def own_modules(bundle: Bundle) -> dict[str, Path]:
    """The file of the user's module that the model cannot load without, if that is imported."""
    learner = bundle.learner
    return {
        plugin.module: Path(sys.modules[plugin.module].__file__ or "")
        for plugin in plugins.users_plugins()
        if (plugin.kind, plugin.name) == ("learner", learner.settings.model.kind)
        if plugin.by_import and learner.needs_code(bundle.folder)
    }


def _requirements(libraries: tuple[str, ...]) -> list[str]:
    """At the versions that are installed, less a local mark such as +cpu, which PyPI lacks."""
    lines = (line for line in requires("shotcaller") or () if "extra ==" not in line)
    names = {re.split(r"[^\w.-]", line)[0] for line in lines}.difference(NEURAL_LIBRARIES)
    return [f"{name}=={version(name).partition('+')[0]}" for name in sorted({*names, *libraries})]


def _zipped_package() -> bytes:
    """Without the files' times, so that the same code gives the same bytes."""
    content = io.BytesIO()
    with ZipFile(content, "w") as archive:
        for path in sorted(path for path in _PACKAGE.rglob("*") if path.suffix in (".py", ".toml")):
            entry = ZipInfo(path.relative_to(_PACKAGE.parent).as_posix())
            archive.writestr(entry, path.read_bytes(), ZIP_DEFLATED)
    return content.getvalue()
