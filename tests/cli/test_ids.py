"""Printed ids can be typed back, and printed commands can be pasted."""

import shlex
import subprocess
import uuid
from dataclasses import replace
from unittest.mock import Mock

import pytest

from shotcaller import ShotcallerError
from shotcaller.commands.config.composing import Composer
from shotcaller.commands.config.inheriting import run_settings
from shotcaller.commands.config.repeating import repeating_command
from shotcaller.store import schema
from shotcaller.store.ids import find_run
from shotcaller.store.location import command_line
from shotcaller.store.settings import TrackingSettings
from shotcaller.store.store import Store
from shotcaller.study import selecting
from tests.report.conftest import Lab


def settings_of(*words, command="train"):
    with Composer("config") as composer:
        [point] = composer.sweep(words)
    return run_settings(command, point)


def pasted(line):
    """The arguments after the sub-command, as a real shell reads the line."""
    script = f'shotcaller() {{ printf "%s\\0" "$@"; }}; {line}'
    return subprocess.check_output(["sh", "-c", script], text=True).split("\0")[1:-1]


def test_the_beginning_of_an_id_names_a_run_of_any_experiment(project, monkeypatch):
    lab = Lab(project / "mlruns", "elsewhere")
    # Hydra would read the first two as numbers.
    ids = [f"{start:a<32}" for start in ("00123456", "1234e567", "1234e999")]
    for run_id in ids:
        with monkeypatch.context() as patch:
            patch.setattr(uuid, "uuid4", Mock(return_value=uuid.UUID(run_id)))
            lab.train("recipe", 0, 0.5, curve=[0.5])
    for run_id in ids[:2]:
        assert settings_of(f"model.run={run_id[:8]}").model.run == run_id
    store, run = find_run(TrackingSettings(), "0012")
    assert (store.experiment, run.id) == ("elsewhere", ids[0])
    assert store.client.get_experiment_by_name("shotcaller") is None
    refusals = {"1234": f"{ids[1]}, {ids[2]}", "ffff": "no run in", "0": "too short"}
    for typed, message in {**refusals, "0012' or 1": "whole id", "f" * 32: "whole id"}.items():
        with pytest.raises(ShotcallerError, match=message):
            find_run(TrackingSettings(), typed)


@pytest.mark.parametrize(
    "name", ["1.10", "null", "a, b=c", 'it\'s "é" $HOME ${x} \\', r"a\"b\${c}"]
)
def test_a_pasted_command_keeps_its_store_and_experiment(name):
    tracking = TrackingSettings(f"stores/{name}", name)
    assert settings_of(*pasted(command_line("train", [], tracking))).tracking == tracking


def test_a_printed_command_has_no_password():
    line = command_line("runs", [], TrackingSettings("https://me:secret@example.org"))
    assert line == "shotcaller runs tracking.uri=https://example.org"


def test_a_logged_run_gives_back_its_settings(project):
    settings = settings_of(
        *("debug=quick", "model=gpt2", "wording=review", "optim.lr=1e-4", "seed=3", "suite=files"),
        *("suite.dev=['my tasks/é.csv']", "suite.files.labels={0:bad,1:'very good'}"),
        *("train_data.mix=[{name:starter,max_tasks:2}]", "trainer.callbacks=[{_target_:a.B,n:2}]"),
        'prompt.instruction=It\'s "one", or $TWO:\\n',
    )
    store = Store(settings.tracking)
    with store.new_run("run", "train", settings.config(), {schema.CANDIDATE: "its name"}) as run:
        pass
    again = settings_of(*pasted(repeating_command(store, store.run(run.id), ["seed=4"])))
    unnamed = replace(settings.prompt, names={})
    assert again == replace(settings, seed=4, candidate="its name", prompt=unnamed)


@pytest.mark.slow
def test_a_default_that_overrode_the_models_own_setting_is_repeated(project):
    lab = Lab(project / "mlruns")
    base = lab.train("base", 0, 0.5, curve=[0.5], settings={"prompt.k": 2})
    run = lab.store.run(lab.evaluate("again", {"qa": 0.5}, {"model.run": base}))
    again = settings_of(*pasted(repeating_command(lab.store, run)), command="eval")
    assert (again.model.run, again.prompt.k) == (base, 16)


@pytest.mark.slow
def test_logged_runs_give_the_commands_to_run_next(shotcaller, project, monkeypatch):
    monkeypatch.setattr(selecting, "attach_report", Mock(return_value=None))  # it takes seconds
    lab = Lab(project / "mlruns", "my study")
    for k in (1, 2):
        lab.train(f"k={k}", 0, 0.5, settings={"prompt.k": k})
    unfinished = lab.train("k=3", 0, 0.5, settings={"prompt.k": 3})
    lab.store.reopen(unfinished).untag(schema.COMPLETE)
    done = shotcaller("select", "tracking.experiment=my study", "tracking.uri=mlruns")
    wanted = done.result["next"][0]
    assert wanted["how"] in done.out
    assert {shlex.split(run["how"])[1] for run in done.result["next"]} == {"train"}
    settings = settings_of(*pasted(wanted["how"]))
    assert (f"k={settings.prompt.k}", settings.seed) == (wanted["candidate"], wanted["draw"])
    assert settings.tracking == TrackingSettings("mlruns", "my study")
    assert not settings.eval.score_test
