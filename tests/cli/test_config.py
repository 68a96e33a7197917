import subprocess
import sys

import pytest
import yaml
from hypothesis import example, given, settings
from hypothesis import strategies as st

from shotcaller.commands import COMMANDS, CONFIG_DIR
from shotcaller.commands.config.composing import Composer
from shotcaller.commands.config.validating import validate
from shotcaller.runs.settings import RunSettings

NEEDS = {
    "selector=kn": ["selector.tolerance=0.01"],
    "selector=non_adaptive_fb": ["selector.budget=4"],
    "selector=sequential_halving": ["selector.budget=4"],
    "train_data=files": ["train_data.path=rows"],
    "train_data=tables": ["train_data.path=rows"],
}
OPTIONS = sorted(
    f"{path.parent.name}={path.stem}"
    for path in CONFIG_DIR.glob("*/*.yaml")
    if path.stem != "base" and path.parent.name != "field"  # test_fields.py has those
)


def settings_of(*overrides):
    with Composer("config") as composer:
        return [validate(RunSettings, point.config) for point in composer.sweep(overrides)]


def test_the_yaml_defaults_are_the_dataclass_defaults():
    """Names and fingerprints count departures from the latter."""
    assert settings_of() == [RunSettings()]


def test_the_points_of_a_sweep_of_numbers_are_what_each_would_be_alone():
    following = "split_seed=${seed}", "model=tfidf"
    swept = settings_of("seed=1,2", "optim.lr=1e-4,2", *following)
    assert swept == [
        settings_of(f"seed={seed}", f"optim.lr={lr}", *following)[0]
        for seed in (1, 2)
        for lr in ("1e-4", "2")
    ]
    assert [one.split_seed for one in swept] == [1, 1, 2, 2]


def test_the_defaults_behind_format_1_fingerprints_stay():
    """A changed default would give a new recipe the fingerprint of an old one."""
    released = {
        "model": {"precision": "auto"},
        "prompt": {
            "method": "direct",
            "k": 16,
            "separator": "newline",
            "overflow": "drop_demos",
            "window": 1024,
        },
        "optim": {
            "lr": 2e-5,
            "weight_decay": 0,
            "schedule": "constant",
            "warmup_steps": 0,
            "clip_norm": 1,
        },
        "trainer": {"max_epochs": 5, "batch_size": 1, "loss_on": "query"},
        "eval": {"max_rows": None, "demo_seeds": None},
    }
    config = RunSettings().config()
    assert RunSettings().prompt_in_use.example_limit == 256
    assert {
        name: {key: config[name][key] for key in keys} for name, keys in released.items()
    } == released


@pytest.mark.slow
@pytest.mark.parametrize("option", OPTIONS)
def test_every_option_composes_and_changes_something(option):
    defaults = yaml.safe_load((CONFIG_DIR / "config.yaml").read_text())["defaults"]
    group, name = option.split("=")
    points = settings_of(option, *NEEDS.get(option, []))
    # The default recipe is MetaICL's own, and its wording is the bare text.
    is_default = {group: name} in defaults or option in (
        *("experiment=metaicl", "wording=bare"),
        "train_data=starter",  # which `auto` is, beside the starter suite
    )
    assert (points == [RunSettings()]) == is_default
    assert len(set(map(repr, points))) == len(points)


def test_the_presets_are_the_ten_rows_of_metaicl():
    names = [
        f"{base}{way}" for base in ("zero_shot", "in_context") for way in ("", "_pmi", "_channel")
    ]
    names += [
        f"{base}{way}" for base in ("multitask_zero_shot", "metaicl") for way in ("", "_channel")
    ]
    rows = {
        (s.trainer.max_epochs > 0, s.prompt.k, s.prompt.method, s.prompt.separator)
        for s in settings_of(f"experiment={','.join(names)}")
    }
    assert rows == {
        *((False, k, way, "space") for k in (0, 16) for way in ("direct", "pmi", "channel")),
        *((True, k, way, "newline") for k in (0, 16) for way in ("direct", "channel")),
    }


def test_a_sweep_is_the_product_of_its_values():
    points = settings_of("model=pythia-14m,gpt2", "split_seed=range(2)", "seed=${split_seed}")
    assert [(s.model.name.split("/")[1], s.seed, s.split_seed) for s in points] == [
        (model, n, n) for model in ("pythia-14m", "gpt2") for n in (0, 1)
    ]


@pytest.mark.parametrize("text", ["données (2)", "a=b", "it's", "007x", "2024"])
def test_ordinary_text_needs_no_inner_quotes(text):
    assert settings_of(f"candidate={text}")[0].candidate == text


@pytest.mark.parametrize(
    ("override", "value"),
    [
        ("candidate=1.10", "1.10"),
        ("candidate=True", "True"),
        ("candidate=1_000", "1_000"),
        ("tracking.experiment=1.10", "1.10"),
        ("model.run=81766e56", "81766e56"),
        ("model.revision=-007", "-007"),
        ("suite.test=[2024,1e3]", ["2024", "1e3"]),
        ("suite.files.labels=[1.10,x,'a,1.0',nan]", ["1.10", "x", "a,1.0", "nan"]),
        ("suite.files.labels=[true, false]", ["true", "false"]),
        ("suite.files.labels={true:1.50,1.0:no}", {"true": "1.50", "1.0": "no"}),
        ("suite.files.labels.pos=1.50", {"pos": "1.50"}),
        ("out=2024.10", "2024.10"),
        ("candidate=null", None),
    ],
)
def test_text_stays_as_it_is_typed(override, value):
    found = settings_of(override)[0].config()
    for part in override.partition("=")[0].split(".")[:3]:
        found = found[part]
    assert found == value


def test_swept_text_stays_as_it_is_typed():
    assert [s.candidate for s in settings_of("candidate=1.10,1.1")] == ["1.10", "1.1"]


@settings(max_examples=5)
@given(st.text(min_size=1).filter(lambda text: text != "???" and not text.endswith("}")))
@example("a\\${b} c")
def test_a_script_s_text_stays_text(text):
    with Composer("config") as composer:
        [point] = composer.points(composer.valued({"candidate": text, "suite": {"test": (text,)}}))
    assert (point.config["candidate"], point.config["suite"]["test"]) == (text, [text])


@pytest.mark.parametrize(
    ("words", "named"),
    [
        ("optim.lrr=1", "optim.lrr is not a setting: did you mean optim.lr?"),
        ("lr=1", "did you mean optim.lr?"),
        ("+optim.lrr=1", "optim.lrr is not a setting"),
        ("modle=gpt2", "did you mean model?"),
        ("model=gpt3", "model=gpt3 is unknown: use one of"),
        ("model=org/name", "give a Hub id or folder as model.name"),
        ("optim.lr=-1", "optim.lr=-1 is not possible"),
        ("optim.lr=nan", "optim.lr=nan is not possible"),
        ("prompt.method=noisy", "prompt.method=noisy is not possible"),
        ("trainer.max_epochs=1.5", "trainer.max_epochs=1.5"),
        ("eval.demo_seeds=100", "write eval.demo_seeds=[100]"),
        ("model.device=tpu", "model.device=tpu"),
        ("seed=0,1", "add -m"),
        ("optim.lr=1e-4 -m seed=0,-1", "seed=-1 is not possible"),
        ("optim.lr=range(1,5,0) -m", "sweeps over no list"),
        ("plugins=mine", "write plugins=[mine]"),
        ("seed", "cannot read seed"),
        ("seed=${nothing}", "seed: "),
        ("suite=metaicl suite.root=nowhere", "nowhere"),
        ("suite.dev=[]", "suite.dev is empty"),
    ],
)
def test_a_mistake_is_named_in_one_line_before_a_model_is_sought(shotcaller, words, named):
    done = shotcaller("train", "model.name=./absent", *words.split())
    assert done.code == 1
    [line] = done.err.splitlines()
    assert named in line


def test_users_can_keep_presets_of_their_own(shotcaller, project):
    preset = project / "my conf" / "experiment" / "mine.yaml"
    preset.parent.mkdir(parents=True)
    preset.write_text("# @package _global_\nhydra: {sweeper: {params: {prompt.k: '1,2'}}}\n")
    done = shotcaller("train", "-m", "--config-dir", "my conf", "experiment=mine", "--show-config")
    assert [config["prompt"]["k"] for config in yaml.safe_load_all(done.out)] == [1, 2]


@pytest.mark.slow
def test_help_and_selecting_load_nothing_heavy():
    program = f"""
import contextlib, sys
from shotcaller.commands.main import main
for command in {list(COMMANDS)}:
    with contextlib.suppress(SystemExit):
        main([command, "--help"])
assert not {{"torch", "mlflow", "hydra"}} & set(sys.modules)
import shotcaller.commands.dispatch, shotcaller.commands.select, shotcaller.commands.train
assert "torch" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("examples:") == len(COMMANDS)
