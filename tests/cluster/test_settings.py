import os
import re

import pytest
import yaml

from shotcaller.commands.config.composing import Composer
from shotcaller.errors import ShotcallerError
from shotcaller.workers.launchers.engine import divide
from tests.cluster import jobs
from tests.cluster.launching import opened


@pytest.mark.parametrize(
    ("workers", "devices", "gpus", "expected"),
    [
        (None, 1, "", [(None, "1")] * 8),
        (None, 2, "", [(None, "2")] * 4),
        (3, 1, "", [(None, "2")] * 3),
        (9, 1, "", [(None, "1")] * 9),
        (None, 1, "ab", [("a", "4"), ("b", "4")]),
        (None, 2, "abcde", [("a,b", "4"), ("c,d", "4")]),
        (1, 1, "ab", [("a", "8")]),
        (4, 1, "ab", [("a", "2"), ("b", "2")] * 2),
    ],
)
def test_eight_cores_and_the_gpus_are_divided(workers, devices, gpus, expected, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS")
    shares = divide(workers, devices, 8, list(gpus))
    assert [(s.get("CUDA_VISIBLE_DEVICES"), s["OMP_NUM_THREADS"]) for s in shares] == expected


def test_a_launcher_is_no_part_of_a_runs_settings():
    with Composer("config") as composer:
        [plain], [launched] = composer.sweep([]), composer.sweep(["hydra/launcher=submitit_slurm"])
    assert launched.config == plain.config
    assert launched.launcher.options["max_num_timeout"] > 0


def test_a_users_preset_can_choose_and_set_the_launcher(shotcaller, project):
    preset = project / "mine" / "experiment" / "lab.yaml"
    preset.parent.mkdir(parents=True)
    preset.write_text(
        "# @package _global_\n"
        "defaults: [override /hydra/launcher: submitit_slurm]\n"
        "hydra: {launcher: {partition: gpu, timeout_min: 30}}\n"
    )
    words = ["--config-dir=mine", "experiment=lab", "hydra.launcher.mem_gb=3", "--show-config"]
    shown = yaml.safe_load(shotcaller("train", *words).out)["hydra"]["launcher"]
    expected = {"partition": "gpu", "timeout_min": 30, "mem_gb": 3, "max_num_timeout": 20}
    assert {key: shown[key] for key in expected} == expected


@pytest.mark.parametrize(
    ("words", "named"),
    [
        ("hydra/launcher=slurm", "use one of joblib, submitit_local, submitit_slurm, ray"),
        ("hydra/launcher=ray", "pip install '.[ray]'"),
        ("hydra.launcher.n_jobs=2", "add hydra/launcher="),
        ("hydra/launcher=joblib hydra.launcher.njobs=2", "did you mean hydra.launcher.n_jobs?"),
        ("hydra/launcher=joblib hydra.launcher.n_jobs=two", "n_jobs=two is not possible"),
        ("hydra/launcher=joblib hydra.launcher.n_jobs=0", "n_jobs=0 is not possible"),
        ("hydra/launcher=joblib hydra.launcher.n_jobs=1,2", "cannot be swept"),
        ("hydra/launcher=joblib model.device=cuda:1", "CUDA_VISIBLE_DEVICES"),
        (
            "hydra/launcher=joblib trainer.devices=3 trainer.batch_size=3",
            "the 2 visible GPUs",
        ),
        ("hydra/launcher=submitit_slurm hydra.launcher.nodes=2", "a run is one task"),
        ("hydra/launcher=submitit_local hydra.launcher.submitit_folder=x", "hydra.sweep.dir"),
        ("hydra/launcher=submitit_slurm hydra.launcher.mem_gb=${seed} seed=1,2", "differ between"),
    ],
)
def test_a_mistake_is_named_in_one_line(shotcaller, monkeypatch, words, named):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    done = shotcaller("train", "-m", "model.name=./absent", *words.split())
    [line] = done.err.splitlines()
    assert (done.code, named in line) == (1, True), line


def test_slurm_is_asked_for_where_there_is_none(folder, monkeypatch):
    monkeypatch.setenv("PATH", os.devnull)
    with (
        opened("hydra/launcher=submitit_slurm") as launcher,
        pytest.raises(ShotcallerError, match="there is no sbatch here"),
    ):
        launcher.submit("job", jobs.home).result()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "asked"),
    [
        ("", None),
        ("model.device=cuda", "1"),
        ("hydra.launcher.partition=a100", "1"),
        ("hydra.launcher.partition=a100 trainer.devices=2 trainer.batch_size=2", "2"),
        ("+hydra.launcher.additional_parameters.partition=a100", "1"),
        ("hydra.launcher.partition=a100 model.device=cpu", None),
        ("hydra.launcher.partition=a100 hydra.launcher.gpus_per_node=0", None),
        ("hydra.launcher.partition=a100 hydra.launcher.gres=gpu:a100:1", None),
        ("hydra.launcher.gpus_per_node=4", "4"),
    ],
)
def test_slurm_is_asked_for_the_gpus_that_a_run_needs(words, asked, folder, monkeypatch, caplog):
    programs = {
        "sinfo": "echo 'small* (null)'; echo 'a100 gpu:a100:4(S:0-1)'",
        "sbatch": 'cp "$1" script; exit 1',
        "srun": "",
    }
    for name, text in programs.items():
        (folder / name).write_text(f"#!/bin/sh\n{text}\n")
        (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)
    with opened("hydra/launcher=submitit_slurm", *words.split()) as launcher:
        assert "Slurm refused" in str(launcher.submit("job", jobs.home).exception())
    found = re.search(r"--gpus-per-node=(\d+)", (folder / "script").read_text())
    assert (found and found[1]) == asked
    assert ("will use CPUs" in caplog.text) == (words == "")


@pytest.mark.parametrize(
    ("words", "warned"),
    [
        ("hydra/launcher=submitit_slurm", True),
        ("hydra/launcher=submitit_slurm tracking.uri=http://127.0.0.1:5000", False),
        ("hydra/launcher=submitit_local", False),
    ],
)
def test_sqlite_on_several_machines_is_warned_of_before_any_job(words, warned, folder, caplog):
    with opened(*words.split()):
        assert ("SQLite" in caplog.text) == warned
