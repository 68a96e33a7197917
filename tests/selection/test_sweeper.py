import json
import shutil
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import pytest

from hydra_plugins.shotcaller_sweeper import ShotcallerSweeperConf
from shotcaller.selection.settings import SelectorSettings

APP = """
import random, hydra

@hydra.main(config_path=".", config_name="config", version_base="1.3")
def loss(config):
    if config.model == "broken":
        raise MemoryError("too big")
    if config.model == "slow" and config.train.seed == 2:
        raise KeyboardInterrupt
    luck = 100 * random.Random(config.split_seed).random()
    return luck + len(config.model) + config.train.seed % 2 * len(config.model) / 100

if __name__ == "__main__":
    loss()
"""


@pytest.fixture
def sweep(tmp_path):
    (tmp_path / "app.py").write_text(APP)
    (tmp_path / "config.yaml").write_text("model: a\nsplit_seed: 0\ntrain:\n  seed: ???\n")

    def sweep(*overrides, app="app.py", seed_key="train.seed"):
        command = [sys.executable, app, "-m", "hydra/sweeper=shotcaller", "hydra.sweep.dir=out"]
        command += [f"hydra.sweeper.seed_key={seed_key}", *overrides]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    return sweep


def verdict_in(folder):
    return json.loads((folder / "out/verdict.json").read_text())


def test_the_defaults_are_the_selectors():
    assert asdict(SelectorSettings()).items() <= asdict(ShotcallerSweeperConf()).items()


@pytest.mark.slow
def test_a_sweep_with_a_broken_candidate(sweep, tmp_path):
    done = sweep("model=longer,'é,=',broken", "hydra.sweeper.maximize=false")
    assert done.returncode == 0, done.stderr
    verdict = verdict_in(tmp_path)
    assert (verdict["best"], verdict["stop_reason"]) == ("model='é,='", "confident")
    assert "MemoryError: too big" in verdict["candidates"][-1]["retired"]
    jobs = [json.loads(line) for line in (tmp_path / "out/scores.jsonl").read_text().splitlines()]
    assert len(jobs) == verdict["runs"] == 16
    for job in jobs:
        overrides = (tmp_path / f"out/{job['job']}/.hydra/overrides.yaml").read_text()
        assert f"train.seed={job['draw']}" in overrides
        assert f"split_seed={job['draw']}" in overrides


@pytest.mark.slow
def test_an_interrupt_keeps_the_scores(sweep, tmp_path):
    assert sweep("model=slow,a").returncode == 130
    verdict = verdict_in(tmp_path)
    assert verdict["stop_reason"] == "interrupted"
    assert verdict["runs"] >= 4


@pytest.mark.long
def test_a_logged_sweep_resumes_unless_the_apps_config_has_changed(sweep, tmp_path, project):
    def jobs(*words):
        shutil.rmtree(tmp_path / "out", ignore_errors=True)
        done = sweep("model=a,longer", "hydra.sweeper.tracking.experiment=app", *words)
        assert Path(done.stdout.rpartition("Report: ")[2].strip()).is_file(), done.stderr
        return len(list(tmp_path.glob("out/[0-9]*"))), verdict_in(tmp_path)["runs"]

    assert jobs("hydra.sweeper.budget=4") == (4, 4)
    assert jobs("hydra.sweeper.budget=6") == (2, 6)
    assert jobs("hydra.sweeper.budget=4", "+size=2") == (4, 4)
    (tmp_path / "app.py").write_text(APP.replace("luck + len", "luck - len"))
    assert jobs("hydra.sweeper.budget=4") == (4, 4)


@pytest.mark.slow
def test_the_environment_counts_but_a_secret_is_neither_counted_nor_kept(
    sweep, tmp_path, project, monkeypatch
):
    (tmp_path / "app.py").write_text(APP.replace('"too big"', "config.token"))

    def jobs(token, size):
        shutil.rmtree(tmp_path / "out", ignore_errors=True)
        monkeypatch.setenv("SIZE", size)
        logged = ("hydra.sweeper.tracking.experiment=app", "hydra.sweeper.budget=3")
        done = sweep("model=a,longer,broken", f"+token={token}", "+size=${oc.env:SIZE}", *logged)
        assert done.returncode == 0, done.stderr
        ours = [*tmp_path.glob("out/*.*"), *tmp_path.glob("mlruns/**/*.*")]
        assert [path for path in ours if token.encode() in path.read_bytes()] == []
        # Hydra's launcher itself lists each job's overrides.
        assert [
            line for line in done.stdout.splitlines() if token in line and "#" not in line
        ] == []
        scores = map(json.loads, (tmp_path / "out/scores.jsonl").read_text().splitlines())
        return sum(job["score"] is not None for job in scores)

    first = jobs("first-t0ken", "1")
    assert first >= 2
    assert (jobs("second-t0ken", "1"), jobs("second-t0ken", "2")) == (0, first)


@pytest.mark.slow
def test_a_parallel_launcher(sweep, tmp_path):
    pytest.importorskip("hydra_plugins.hydra_joblib_launcher")
    launcher = ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2", "hydra.sweeper.batch_size=2"]
    done = sweep("model=a,longer,broken", "hydra.sweeper.budget=12", *launcher)
    assert done.returncode == 0, done.stderr
    verdict = verdict_in(tmp_path)
    assert (verdict["best"], verdict["runs"]) == ("model=longer", 12)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["model=a"], "Nothing is swept"),
        (["model=range(10000000000)"], "more than 10,000 points"),
        (["model=range(400)", "+size=range(250)"], "more than 10,000 points"),
        (["model=a,b", "train.seed=1,2"], "leave it out of the sweep"),
        (["model=a,b", "hydra.sweeper.p_value=2"], "hydra.sweeper.p_value must be"),
        (["model=a,b", "hydra.sweeper.split_seed_key=fold"], "fold is not a key"),
    ],
)
def test_a_bad_sweep_is_refused_without_a_traceback(sweep, overrides, message):
    done = sweep(*overrides)
    assert done.returncode == 1
    assert message in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.slow
def test_the_example(sweep, tmp_path):
    app = Path(__file__).parents[2] / "examples/sweeper/app.py"
    done = sweep("model=tree,neighbours", app=app, seed_key="seed")
    assert "model=neighbours is the best" in done.stdout, done.stderr
