"""`trainer.callbacks`."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch

from shotcaller.errors import ShotcallerError
from shotcaller.learners.settings import TrainerSettings
from shotcaller.learners.tuning.user_callbacks import check_callbacks
from shotcaller.store import schema
from tests.training.test_command import QUICK
from tests.training.test_resuming import kill_after, script_dev, train

STOPPING = {"_target_": "pytorch_lightning.callbacks.EarlyStopping", "monitor": "dev/mean"}
PATIENT = STOPPING | {"mode": "max", "patience": 2}
MINE = """
from pytorch_lightning import Callback

class Halt(Callback):
    def __init__(self, step):
        self.step = step

    def on_train_start(self, trainer, learner):
        trainer.should_stop = self.step == 0

    def on_train_batch_end(self, trainer, *_):
        trainer.should_stop = trainer.global_step == self.step

    def state_dict(self):
        return {"not JSON": Halt}

class Freeze(Callback):
    def __init__(self, epoch):
        self.epoch = epoch

    def on_train_epoch_start(self, trainer, learner):
        learner.model.transformer.wpe.requires_grad_(trainer.current_epoch + 1 != self.epoch)
"""


@pytest.fixture
def mine(tmp_path, monkeypatch):
    """A module of callbacks in the working folder."""
    monkeypatch.chdir(tmp_path)
    (path := tmp_path / "my_callbacks.py").write_text(MINE)
    yield path
    sys.modules.pop("my_callbacks", None)


def steps_of(run, metric):
    return [step for name, step in run.history() if name == metric]


@pytest.mark.parametrize("frozen_in", [1, 3])
def test_the_best_epoch_is_kept_whole_whatever_a_callback_freezes(
    frozen_in, plan_of, log_of, monkeypatch, mine
):
    plan = plan_of(callbacks=[{"_target_": "my_callbacks.Freeze", "epoch": frozen_in}])
    script_dev(monkeypatch, 0, 0.5, 0.25, 0.25)
    monkeypatch.chdir(mine.parent)
    kill_after(1, plan, run := log_of("run"))
    first = run.weights("resume/epoch-1/weights.safetensors")
    torch.testing.assert_close(train(plan, log_of("run")).weights(), first, atol=0, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize("killed_after", [None, 3, 4])
def test_early_stopping_keeps_the_best_epoch_and_its_patience_survives_a_kill(
    plan_of, log_of, monkeypatch, killed_after
):
    plan, run = plan_of(max_epochs=6, callbacks=[PATIENT]), log_of("run")
    script_dev(monkeypatch, 0.9, 0.25, 0.5, 0.25, 0.4, 1, 1)
    if killed_after:
        kill_after(killed_after, plan, log_of("run"))
    train(plan, run)
    assert steps_of(run, "dev/mean") == [0, 1, 2, 3, 4]
    assert run.history()[schema.BEST_EPOCH, 0] == [2]
    assert steps_of(run, schema.FRESH_DEV)


def test_a_callback_of_the_working_folder_stops_within_an_epoch(plan_of, log_of, mine, caplog):
    run = train(plan_of(callbacks=[{"_target_": "my_callbacks.Halt", "step": 7}]), log_of("run"))
    assert (steps_of(run, "train/loss"), steps_of(run, "dev/mean")) == ([5, 7], [0, 1, 2])
    assert "The state of Halt is not saved" in caplog.text
    with pytest.raises(ShotcallerError, match="before its first epoch"):
        train(plan_of(callbacks=[{"_target_": "my_callbacks.Halt", "step": 0}]), log_of("none"))


@pytest.mark.slow
def test_what_a_callback_logs_reaches_the_run_and_changes_no_weight(plan_of, log_of):
    monitor = {"_target_": "pytorch_lightning.callbacks.LearningRateMonitor"}
    plan = plan_of(callbacks=[monitor | {"logging_interval": "epoch"}])
    kill_after(1, plan, log_of("run"))
    run = train(plan, log_of("run"))
    rates = {step: v[0] for (name, step), v in run.history().items() if name == "callback/lr-AdamW"}
    assert rates == pytest.approx({0: 0, 5: 1e-2 * 10 / 13, 10: 1e-2 * 5 / 13})
    plain = train(plan_of(), log_of("plain"))
    torch.testing.assert_close(run.weights(), plain.weights(), atol=0, rtol=0)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"_target_": "absent.Mine"}, "does not load .*No module named 'absent'"),
        ({"_target_": "my_callbacks.Absent"}, "does not load .*no attribute 'Absent'"),
        ({"_target_": "not a name"}, "does not load"),
        ({"_target_": "os.mkdir", "path": "made"}, "is not a callback"),
        ({"_target_": "my_callbacks.Halt"}, "refuses its arguments .*'step'"),
        (STOPPING | {"mode": "up"}, "refuses its arguments .*mode"),
        (STOPPING | {"monitor": "val_loss"}, "val_loss, which is not logged: monitor dev/mean"),
        ({"patience": 1}, "needs a class as its _target_"),
    ],
)
def test_a_callback_that_cannot_work_is_refused_in_one_line(mine, spec, message):
    with pytest.raises(ShotcallerError, match=message) as raised:
        check_callbacks(TrainerSettings(callbacks=(spec,)).callbacks)
    assert "\n" not in str(raised.value)
    assert not Path("made").exists()


def test_waiting_for_the_dev_score_to_fall_is_warned_of(caplog):
    assert check_callbacks([STOPPING]) == {}
    assert "add mode: max" in caplog.text


def test_the_hash_follows_the_source_of_a_users_callback(mine):
    specs = [PATIENT, {"_target_": "my_callbacks.Halt", "step": 1}]
    before = check_callbacks(specs)
    mine.write_text(MINE.replace("== self.step", ">= self.step + 1"))
    assert list(before) == ["my_callbacks"]
    assert check_callbacks(specs) != before


def test_no_callbacks_need_no_torch():
    code = (
        "import sys; from shotcaller.learners.tuning.user_callbacks import check_callbacks;"
        "check_callbacks(()); assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.slow
def test_a_run_imports_the_commands_callback_and_never_a_stored_one(shotcaller, tiny_model, mine):
    recipe = [*QUICK, "trainer.max_epochs=3"]
    halt = "trainer.callbacks=[{_target_:my_callbacks.Halt,step:1}]"
    done = shotcaller("train", *recipe, f"model.name={tiny_model()}", halt)
    assert done.code == 0, done.err
    assert "a callback stopped training after epoch 1" in done.err

    del sys.modules["my_callbacks"]
    mine.write_text("raise RuntimeError('imported')")
    further = shotcaller("train", *QUICK, f"model.run={done.result['run_id']}")
    assert further.code == 0, further.err
    refused = shotcaller("train", *recipe, halt)
    assert (refused.code, refused.result) == (1, None)
    assert "my_callbacks.Halt does not load (RuntimeError: imported, at line 1" in refused.err
