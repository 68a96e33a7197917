import json
import sys
from pathlib import Path

import pytest

from shotcaller import plugins
from shotcaller.errors import ShotcallerError
from tests.docs import manual
from tests.released.surface import TINY
from tests.survival.commands import started

pytestmark = pytest.mark.usefixtures("expected")

MINE = (
    *(word for word in TINY if not word.startswith("train_data")),
    "train_data=sums",
    "train_data.arguments.largest=2",
    "suite.files.metric=first_letter",
    "trainer.max_epochs=1",
)


@pytest.fixture(autouse=True)
def forget(project):
    """Writes the manual's my_plugins.py. Gives a function that unloads it again."""
    manual.write_named_files("docs/plugins.md", project)

    def unload():
        sys.modules.pop("my_plugins", None)
        for plugin in plugins.users_plugins():
            del plugins._registered[plugin.kind, plugin.name]

    return unload


def edit(old, new):
    path = Path("my_plugins.py")
    path.write_text(path.read_text().replace(old, new))


@pytest.mark.slow
def test_all_three_kinds_work_through_a_launcher(project):
    words = ("selector=three_each", "optim.lr=0.01,0.02", "hydra/launcher=joblib", "out=out")
    with started("select", *MINE, "plugins=[my_plugins]", *words, "hydra.launcher.n_jobs=2") as run:
        assert run.wait(600) == 0
    result = json.loads(Path("out/result.json").read_text())
    assert (result["stop_reason"], result["runs_launched"]) == ("chosen", 6)
    artifacts = project / "old/artifacts" / result["best_run_id"] / "artifacts"
    [task] = json.loads((artifacts / "training_tasks.json").read_text())
    assert (task["name"], task["rows"]) == ("addition", 4)
    lines = (artifacts / "predictions/test.jsonl").read_text().splitlines()
    hits = [row["prediction"] in row["answers"] for row in map(json.loads, lines)]
    assert result["test_mean"] == sum(hits) / len(hits)


@pytest.mark.slow
def test_edited_code_is_not_reused_and_a_stored_run_imports_nothing(shotcaller, forget):
    words = (*MINE, "plugins=[my_plugins]")
    first = shotcaller("train", *words).result
    assert shotcaller("train", *words).result["reused"]
    forget()
    refused = shotcaller("eval", "tracking.uri=old", f"model.run={first['run_id']}")
    assert ("plugins=[...]" in refused.err, "my_plugins" in sys.modules) == (True, False)
    assert shotcaller("export", "tracking.uri=old", f"run={first['run_id']}").code == 0
    assert "my_plugins" not in sys.modules

    edit("sum(hits) / len(hits)", "0.5 + sum(hits) / len(hits) / 2")
    second = shotcaller("train", *words).result
    assert (second["reused"], second["test_mean"]) == (
        False,
        pytest.approx(0.5 + first["test_mean"] / 2),
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "words", "named"),
    [
        (None, ["plugins=[absent]"], "plugins=[absent] does not load (ModuleNotFoundError"),
        (None, ["plugins=[]"], "name the module that registers it"),
        (None, ["selector=three_eahc"], "no policy called three_eahc"),
        (("import shotcaller", "import shotcaller\n1 / 0"), [], "at line 3 of"),
        (("def sums(", "def sums(("), [], "SyntaxError"),
        (("first_letter", "accuracy"), [], "Shotcaller already has a metric called accuracy"),
        (("largest=5", "most=5"), [], "the source sums failed (TypeError"),
        (("str(a + b)", "a + b"), [], "row 1 of the source sums is unusable (output"),
    ],
)
def test_a_missing_or_broken_plug_in_is_one_line_before_any_run(shotcaller, change, words, named):
    if change:
        edit(*change)
    done = shotcaller("select", *MINE, "plugins=[my_plugins]", "optim.lr=0.1,0.2", *words)
    [line] = done.err.splitlines()
    assert (done.code, named in line) == (1, True), line


def test_a_module_reaches_the_runs_after_the_working_folder_has_changed(project, monkeypatch):
    plugins.load_plugins(["my_plugins"])
    monkeypatch.chdir(project.parent)
    assert str(project) in plugins.Shipment.of_this_process().path


def test_an_entry_point_needs_no_setting(shotcaller, project, monkeypatch):
    info = project / "mine-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[shotcaller.plugins]\nmine = my_plugins\n")
    monkeypatch.syspath_prepend(project)
    done = shotcaller("tasks", "path=tasks/dev.csv", "metric=first_letter", "model.name=model")
    assert done.result["details"]["dev"]["metric"] == "first_letter"


@pytest.mark.parametrize(
    "script",
    [
        "def metric(p, a): return WEIGHT\nWEIGHT = {}",
        "def metric(p, a): return [helper() for _ in p]\ndef helper(): return {}",
        "def metric(p, a): return WEIGHTS['a']\nWEIGHTS = dict(a=np.array([{}]))",
        "def metric(p, a, *, weight={}): return weight",
        "def make(weight): return lambda p, a: weight\nmetric = make({})",
        "metric = functools.partial(statistics.fmean, weights=[{}])",
        "@functools.cache\ndef metric(p, a): return metric and {}",
        "class Metric:\n def __call__(self, p, a): return self.w\nmetric = Metric()\nmetric.w = {}",
        "class Base:\n w = {}\nclass metric(Base):\n def __call__(self): return self.w",
    ],
)
def test_what_a_notebook_s_plug_in_reads_is_part_of_its_version(script):
    def version_with(weight):
        names = {"__name__": "__main__"}
        exec(f"import functools, statistics, numpy as np\n{script.format(weight)}", names)
        exec("import shotcaller\nshotcaller.register('metric', 'mine')(metric)", names)
        return plugins.find("metric", "mine").version

    assert version_with(1) == version_with(1) != version_with(2)


def test_a_value_changed_in_a_later_cell_is_noticed_by_the_next_command():
    names = {"__name__": "__main__", "register": plugins.register}
    exec("@register('metric', 'mine')\ndef mine(p, a): return WEIGHT", names)

    def version_with(weight):
        names["WEIGHT"] = weight
        plugins.load_plugins()
        return plugins.find("metric", "mine").version

    assert version_with(1) == version_with(1) != version_with(2)


def test_a_library_s_function_that_a_script_registers_reaches_the_run(forget):
    script = "import statistics\nregister('metric', 'mine')(statistics.correlation)"
    exec(script, {"__name__": "__main__", "register": plugins.register})
    shipment, sent = plugins.Shipment.of_this_process(), plugins.find("metric", "mine")
    forget()
    shipment.unpack([])
    arrived = plugins.find("metric", "mine")
    assert (arrived.code, arrived.version) == (sent.code, sent.version)


def test_a_script_s_function_is_known_by_its_code_or_version():
    def version_of(body, **options):
        names = {"__name__": "__main__"}
        exec(f"def metric(predictions, answers):\n    return {body}", names)
        plugins.register("metric", "mine", **options)(names["metric"])
        return plugins.find("metric", "mine").version

    assert version_of("0.5") == version_of("0.5  # half") != version_of("0.25")
    assert version_of("[p in {'a', 'b'} for p in predictions]") != version_of(
        "[p for p in answers]"
    )
    assert version_of("0.5", version=3) == version_of("0.25", version=3) == "3"
    with pytest.raises(ShotcallerError, match="not a kind of plug-in"):
        plugins.register("metrics", "mine")
