import errno
import json
import os
import resource
import shutil
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from shotcaller.learners.lm import module as lm_module
from shotcaller.learners.lm.models.loading import load_model
from shotcaller.learners.settings import ModelSettings
from shotcaller.learners.tuning import resuming
from shotcaller.runs import one_run
from shotcaller.runs.planner import Planner
from shotcaller.store import schema


def train(plan, run):
    one_run.train(Planner(), plan, run)
    return run


def kill_after(epoch, plan, run):
    """Stops the run just after it has committed an epoch."""
    tags = run.tags

    def tag_and_die(values):
        tags(values)
        if values == {schema.RESUME_EPOCH: str(epoch)}:
            raise run.Killed

    run.tags = tag_and_die
    with pytest.raises(run.Killed):
        train(plan, run)


def script_dev(monkeypatch, *means):
    """Makes these the means of the next Dev scores, and leaves their predictions real."""
    monkeypatch.undo()
    score, left = one_run.score, list(means)

    def scripted(model, label, episodes):
        result = score(model, label, episodes)
        if label != "Dev":
            return result
        scores = {0: left.pop(0)}
        return replace(
            result, tasks={name: replace(t, scores=scores) for name, t in result.tasks.items()}
        )

    monkeypatch.setattr(one_run, "score", scripted)


def take_a_second_an_epoch(monkeypatch):
    """Makes the Dev scores the clock that decides when the state is saved."""
    score, scored = one_run.score, []
    monkeypatch.setattr(one_run, "score", lambda *given: scored.append(1) or score(*given))
    monkeypatch.setattr(resuming, "time", SimpleNamespace(monotonic=lambda: len(scored)))


@contextmanager
def files_of_at_most(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("seconds", "held", "means"),
    [
        (0, 1e9, (0.9, 0.25, 0.5, 0.25)),
        (0, 1e9, (0.9, 0.5, 0.25, 0.75)),
        (3, 1e9, (0.9, 0.5, 0.25, 0.25)),
        (300, 0, (0.9, 0.25, 0.5, 0.25)),
    ],
)
def test_a_kill_at_any_change_to_the_store_changes_no_bit(
    plan_of, log_of, monkeypatch, seconds, held, means
):
    def script(*means):
        script_dev(monkeypatch, *means)
        take_a_second_an_epoch(monkeypatch)
        monkeypatch.setattr(resuming, "_MOST_BYTES_HELD", held)

    plan = plan_of(save_every_seconds=seconds)
    script(*means)
    calm = train(plan, log_of("calm"))
    assert calm.history()[schema.BEST_EPOCH, 0] == [means.index(max(means[1:]))]
    for lives in range(calm.changes):
        script(*means)
        with pytest.raises(calm.Killed):
            train(plan, log_of(str(lives), lives))
        run = log_of(str(lives))
        assert len(list(run.root.glob(f"{schema.RESUME_FOLDER}/*"))) <= 3
        done = int(run.tag(schema.RESUME_EPOCH) or 0)
        script(*means[done + 1 if done else 0 :])
        history = train(plan, run).history()
        assert run.outcome() == calm.outcome()
        assert all(len(history["train/loss", 5 * epoch]) == 1 for epoch in range(1, done + 1))


@pytest.mark.slow
@pytest.mark.parametrize(
    "trainer", [{}, {"lora_rank": 2, "accumulate_grad_batches": 2, "gradient_checkpointing": True}]
)
@pytest.mark.parametrize("epoch", [1, 3])
def test_a_resumed_run_repeats_nothing_and_ends_the_same(plan_of, log_of, trainer, epoch):
    plan = plan_of(**trainer)
    kill_after(epoch, plan, log_of("run"))
    resumed, calm = train(plan, log_of("run")), train(plan, log_of("calm"))
    assert resumed.history() == calm.history()
    assert resumed.outcome() == calm.outcome()
    kept = (resumed.root / schema.RESUME_FOLDER).rglob("*.*")
    assert [f"{path.parent.name}/{path.name}" for path in kept] == ["epoch-3/standing.json"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("seconds", "held", "written"),
    [
        (300, 1e9, []),
        (3, 1e9, ["epoch-1/weights", "epoch-2/optimizer", "epoch-2/weights"]),
        (300, 0, ["epoch-1/weights"]),
    ],
)
def test_state_is_saved_by_the_clock_and_the_best_epoch_becomes_the_checkpoint_once(
    plan_of, log_of, monkeypatch, seconds, held, written
):
    script_dev(monkeypatch, 0, 0.5, 0.25, 0.25, 0.25)
    take_a_second_an_epoch(monkeypatch)
    monkeypatch.setattr(resuming, "_MOST_BYTES_HELD", held)
    plan = plan_of(max_epochs=4, save_every_seconds=seconds)
    run, paused = train(plan, log_of("run")), log_of("paused")
    assert run.tensor_files == [*written, "checkpoint/model"]

    script_dev(monkeypatch, 0, 0.5)
    assert one_run.train(Planner(), plan, paused, until_epoch=1) == 1
    first = paused.weights("resume/epoch-1/weights.safetensors")
    torch.testing.assert_close(run.weights(), first, atol=0, rtol=0)


@pytest.mark.slow
def test_a_paused_run_saves_whatever_the_clock_says_and_ends_the_same(plan_of, log_of):
    plan = plan_of(save_every_seconds=300)
    assert one_run.train(Planner(), plan, log_of("run"), until_epoch=2) == 2
    resumed, calm = train(plan, log_of("run")), train(plan, log_of("calm"))
    assert (resumed.history(), resumed.outcome()) == (calm.history(), calm.outcome())


@pytest.mark.slow
@pytest.mark.parametrize(("epoch", "best"), [(2, 1), (3, 1), (3, 3)])
def test_a_state_of_the_first_release_leads_to_its_best_epoch(
    plan_of, log_of, monkeypatch, tiny_model, epoch, best
):
    """An earlier best epoch was in the checkpoint, and the latest perhaps not yet."""
    plan, means = plan_of(), [float(number == best) for number in range(4)]
    script_dev(monkeypatch, *means * 2)
    calm, old = train(plan, log_of("calm")), log_of("old")
    kill_after(epoch, plan, log_of("old"))
    folder = old.root / f"resume/epoch-{epoch}"
    standing = json.loads((folder / "standing.json").read_text())
    del standing["best"]
    (folder / "standing.json").write_text(json.dumps(standing))
    shutil.rmtree(old.root / "resume/epoch-1")
    stale = tiny_model() if best == epoch else calm.root / "checkpoint"
    shutil.copytree(stale, old.root / "checkpoint", dirs_exist_ok=True)
    if epoch == 3:
        shutil.copy(calm.root / "checkpoint/model.safetensors", folder / "weights.safetensors")
    assert train(plan, old).history() == calm.history()
    torch.testing.assert_close(old.weights(), calm.weights(), atol=0, rtol=0)


@pytest.mark.slow
def test_an_epoch_that_was_not_committed_cannot_become_the_checkpoint(plan_of, log_of, monkeypatch):
    """On another machine, the repeated epoch may score less than it did."""
    plan, run = plan_of(), log_of("run")
    script_dev(monkeypatch, 0, 0.5, 0.25, 0.25)
    expected = train(plan, log_of("calm")).weights()

    def die_instead_of_committing(tags, log=run.tags):
        if tags == {schema.RESUME_EPOCH: "2"}:
            raise run.Killed
        log(tags)

    run.tags = die_instead_of_committing
    script_dev(monkeypatch, 0, 0.5, 0.75, 0.25, 0.25)
    with pytest.raises(run.Killed):
        train(plan, run)
    torch.testing.assert_close(train(plan, log_of("run")).weights(), expected, atol=0, rtol=0)


def test_cublas_is_made_repeatable_before_the_first_product(plan_of, log_of, monkeypatch):
    def load(*given, **named):
        raise LookupError(os.environ.get("CUBLAS_WORKSPACE_CONFIG"))

    monkeypatch.delenv("CUBLAS_WORKSPACE_CONFIG", raising=False)
    monkeypatch.setattr(lm_module, "load", load)
    with pytest.raises(LookupError, match=":4096:8"):
        train(plan_of(), log_of("run"))


@pytest.mark.slow
def test_a_run_whose_state_is_gone_starts_again(plan_of, log_of, caplog):
    plan, run = plan_of(), log_of("run")
    kill_after(2, plan, run)
    shutil.rmtree(run.root / schema.RESUME_FOLDER)
    assert train(plan, log_of("run")).outcome() == train(plan, log_of("calm")).outcome()
    assert "The state of epoch 2 is gone" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("lost", ["resume/epoch-2/optimizer.safetensors", "resume/epoch-1"])
def test_a_run_that_lost_a_part_of_its_state_starts_again(plan_of, log_of, monkeypatch, lost):
    plan, run, means = plan_of(), log_of("run"), (0, 0.75, 0.5, 0.25)
    script_dev(monkeypatch, *means * 3)
    calm = train(plan, log_of("calm"))
    kill_after(2, plan, run)
    (run.root / lost).rename(run.root / "elsewhere")
    script_dev(monkeypatch, *means)
    torch.testing.assert_close(train(plan, log_of("run")).weights(), calm.weights(), atol=0, rtol=0)


@pytest.mark.slow
def test_a_failed_write_is_an_os_error_and_loses_no_epoch(plan_of, log_of):
    plan = plan_of()
    kill_after(1, plan, log_of("run"))
    # The weights take 97 kB, and the optimiser twice that.
    for limit in (50_000, 150_000):
        with files_of_at_most(limit), pytest.raises(OSError, match="File too large") as raised:
            train(plan, log_of("run"))
        assert raised.value.errno == errno.EFBIG
        assert log_of("run").tag(schema.RESUME_EPOCH) == "1"
    assert train(plan, log_of("run")).outcome() == train(plan, log_of("calm")).outcome()


def test_a_full_disk_under_the_tokenizer_is_enospc(tiny_model, tmp_path):
    if not Path("/dev/full").exists():
        pytest.skip("needs /dev/full")
    (tmp_path / "tokenizer.json").symlink_to("/dev/full")
    model = load_model(tiny_model(), ModelSettings(device="cpu"), 1024)
    with pytest.raises(OSError, match="No space left") as raised:
        lm_module.save_model(model, tmp_path)
    assert raised.value.errno == errno.ENOSPC


def test_saved_weights_are_as_readable_as_any_new_file(tiny_model, tmp_path):
    (folder := tmp_path / "shared").mkdir()
    lm_module.save_model(load_model(tiny_model(), ModelSettings(device="cpu"), 1024), folder)
    assert len({file.stat().st_mode for file in folder.iterdir()}) == 1


@pytest.mark.slow
def test_a_lora_checkpoint_is_a_plain_model_with_its_dev_predictions(plan_of, log_of, tiny_model):
    plan = plan_of(lora_rank=2)
    run = train(plan, log_of("run"))
    start = run.weights(tiny_model() / "model.safetensors")
    assert run.weights().keys() == start.keys()
    moved = {name for name in start if not torch.equal(start[name], run.weights()[name])}
    assert moved == {name for name in start if ".c_" in name and name.endswith("weight")}
    merged = plan.learner.load(run.root / "checkpoint").score(plan.dev_episodes())
    logged = run.predictions_kept()["predictions/dev.jsonl"].splitlines()
    for ours, theirs in zip(merged.prediction_lines(), logged, strict=True):
        assert json.loads(ours)["losses"] == pytest.approx(json.loads(theirs)["losses"], abs=1e-5)
