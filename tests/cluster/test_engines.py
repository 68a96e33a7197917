"""What is peculiar to one launcher."""

import logging
import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import psutil
import pytest

from shotcaller.errors import ShotcallerError
from shotcaller.workers.launching import JobLost
from tests.cluster import jobs
from tests.cluster.launching import CLUSTER, opened, results, two_workers


def needs(name):
    wanted = name == CLUSTER if name in ("submitit_slurm", "ray") else not CLUSTER
    target = {"submitit_slurm": "test-slurm", "ray": "test-ray"}.get(name, "test")
    return pytest.mark.skipif(not wanted, reason=f"`make {target}` runs this")


def take_the_node(*_):
    subprocess.run(["srun", "--partition=urgent", "--cpus-per-task=2", "true"], check=True)


def launch_while(launcher, job, meddle):
    def once_started():
        jobs.wait_until(lambda: jobs.notes("pids"))
        meddle(*map(int, jobs.notes("pids")))

    with ThreadPoolExecutor() as pool:
        meddling = pool.submit(once_started)
        [result] = results(launcher, job)
        meddling.result()
    return result


@needs("joblib")
def test_a_gpu_belongs_to_a_running_job_and_workers_stay_for_the_next_job(folder, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "7,5,3,1,0")
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    with opened("hydra/launcher=joblib", "trainer.devices=2", "trainer.batch_size=2") as launcher:
        assert launcher.workers == 2
        # The first job lasts while the other worker does three: by turns, the third would join it.
        long = partial(jobs.share, "a", until="d")
        first = results(launcher, long, *(partial(jobs.share, sign, until="a") for sign in "bcd"))
        second = results(launcher, *(partial(jobs.share, sign, until="ef") for sign in "ef"))
    gpus, threads, pids = zip(*first, strict=True)
    assert set(gpus) == {"7,5", "3,1"}
    assert gpus[0] not in gpus[1:]
    assert set(threads) == {"3"}
    assert {pid for *_, pid in second} == set(pids)
    assert not any(map(psutil.pid_exists, pids))
    assert os.environ["CUDA_VISIBLE_DEVICES"] == "7,5,3,1,0"


@needs("joblib")
def test_a_job_that_exceeds_the_timeout_is_lost(folder):
    with opened(*two_workers("joblib"), "hydra.launcher.timeout=0.5") as launcher:
        [lost] = results(launcher, partial(jobs.wait_for, "nothing"))
    assert isinstance(lost, JobLost)
    assert "hydra.launcher.timeout" in str(lost)


@needs("submitit_local")
@pytest.mark.slow
def test_a_pre_empted_job_tidies_up_and_is_requeued(folder):
    def pre_empt(worker, child):
        for pid in (child, worker):
            os.kill(pid, signal.SIGTERM)
        jobs.wait_until(lambda: jobs.notes("tidied"))
        os.kill(worker, signal.SIGUSR2)

    with opened(*two_workers("submitit_local")) as launcher:
        assert launch_while(launcher, jobs.linger_once, pre_empt) == jobs.notes("pids")[:1]


@needs("submitit_slurm")
@pytest.mark.parametrize("cause", ["pre-emption", "timeout"])
def test_slurm_requeues_a_job(cause, folder):
    # Slurm looks at its time limits about twice a minute.
    limit = ["hydra.launcher.timeout_min=3", "hydra.launcher.signal_delay_s=120"]
    words, meddle = (limit, lambda *_: None) if cause == "timeout" else ([], take_the_node)
    with opened(*two_workers("submitit_slurm"), *words) as launcher:
        assert launch_while(launcher, jobs.linger_once, meddle) == jobs.notes("pids")[:1]


@needs("submitit_slurm")
def test_a_pre_empted_run_resumes_and_ends_as_an_undisturbed_one(shotcaller, project):
    def after_two_epochs():
        logs = partial(project.glob, "multirun/*/1.log")
        jobs.wait_until(lambda: any("epoch 2" in path.read_text() for path in logs()))
        take_the_node()

    words = ["debug=quick", "trainer.max_epochs=12", "optim.lr=1e-3"]
    words += ["trainer.save_every_seconds=0"]
    with ThreadPoolExecutor() as pool:
        meddling = pool.submit(after_two_epochs)
        done = shotcaller("train", *words, *two_workers("submitit_slurm"))
        meddling.result()
    assert done.code == 0, done.err
    [said] = project.glob("multirun/*/submitit/*/*.out")
    assert said.read_text().count("Starting with JobEnvironment") == 2
    assert done.err.count("epoch 0") == 1
    undisturbed = shotcaller("train", *words, "tracking.experiment=undisturbed").result
    own_ids = {key: done.result[key] for key in ("run_id", "test_run_id")}
    assert done.result == undisturbed | own_ids


@needs("submitit_slurm")
def test_a_job_that_died_is_noticed_without_accounting(folder, monkeypatch):
    monkeypatch.setenv("SQUEUE_PARTITION", "urgent")
    with opened(*two_workers("submitit_slurm")) as launcher:
        assert "(it is FAILED" in str(launcher.submit("job", jobs.die).exception(jobs.PATIENCE))


@needs("submitit_slurm")
def test_a_job_inherits_nothing_from_the_job_that_submits_it(folder, monkeypatch):
    outer = {"SLURM_JOB_ID": "999", "SLURM_CPU_BIND": "quiet,mask_cpu:0xF000000000"}
    outer |= {"SLURM_MEM_PER_CPU": "99999", "SBATCH_PARTITION": "urgent"}
    for name, value in outer.items():
        monkeypatch.setenv(name, value)
    with opened(*two_workers("submitit_slurm")) as launcher:
        [inner] = results(launcher, jobs.variables)
    assert (inner["SLURM_JOB_PARTITION"], inner.get("SLURM_MEM_PER_CPU")) == ("urgent", None)
    assert inner.get("SLURM_CPU_BIND") != outer["SLURM_CPU_BIND"]
    assert jobs.variables().items() >= outer.items()


@needs("submitit_slurm")
def test_slurms_refusal_is_passed_on(folder):
    with (
        opened(*two_workers("submitit_slurm"), "hydra.launcher.partition=nowhere") as launcher,
        pytest.raises(ShotcallerError, match="invalid partition specified: nowhere"),
    ):
        launcher.submit("job", jobs.home).result()


@needs("submitit_slurm")
def test_a_job_that_still_waits_in_slurms_queue_is_cancelled(folder, caplog):
    def queue():
        return subprocess.check_output(["squeue", "--noheader"])

    caplog.set_level(logging.INFO, "shotcaller")
    later = "+hydra.launcher.additional_parameters.begin=now+1hour"
    with opened(*two_workers("submitit_slurm"), later) as launcher:
        launcher.submit("job", jobs.home)
        jobs.wait_until(queue)
    assert not queue()
    assert "Cancelled Slurm job" in caplog.text


@needs("submitit_slurm")
def test_slurm_gives_a_job_the_gpus_that_its_run_needs(folder):
    two = ["trainer.devices=2", "trainer.batch_size=2"]
    with opened(*two_workers("submitit_slurm"), *two) as launcher:
        assert results(launcher, jobs.gpus_given) == ["2"]


@needs("ray")
def test_a_job_gets_the_key_that_the_settings_name(folder, monkeypatch):
    with opened(*two_workers("ray")) as first:
        assert first.workers == 2  # so Ray has started, without the key
        monkeypatch.setenv("MY_KEY", "sesame")
        monkeypatch.setenv("OTHER_KEY", "private")
        with opened(*two_workers("ray"), "model.api_key_env=MY_KEY") as launcher:
            [variables] = results(launcher, jobs.variables)
    assert (variables["MY_KEY"], variables.get("OTHER_KEY")) == ("sesame", None)


@needs("ray")
def test_ray_gets_a_home_that_keeps_it_from_probing_and_jobs_get_the_users(folder):
    with opened(*two_workers("ray")) as launcher:
        assert results(launcher, jobs.home) == [str(Path.home())]
        rays = [c for c in psutil.Process().children() if c.status() != psutil.STATUS_ZOMBIE]
        [home] = {Path(process.environ()["HOME"]) for process in rays}
        assert home != Path.home()
        assert (home / "ray_bootstrap_config.yaml").read_text() == "provider: {type: local}\n"
