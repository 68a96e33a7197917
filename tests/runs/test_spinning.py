"""When torch's idle threads sleep. The kernel counts each sleep, so nothing here is timed."""

import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from shotcaller import spinning
from shotcaller.threads import usable_cores

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only there does torch use libgomp")

OPERATIONS = 200
COUNT_SLEEPS = f"""
import os, queue, resource, time
from shotcaller import spinning, threads

asked, answers = queue.Queue(), queue.Queue()
spinning._is_crowded = lambda: asked.put(0) or answers.get()
threads.share_cores()
assert "GOMP_SPINCOUNT" not in os.environ
spinning.sleep_when_crowded()

import torch

numbers = torch.ones(100_000)
numbers.add_(1)
asked.get(timeout=60)
usual = len(os.listdir("/proc/self/task"))
for is_crowded in (False, True, False):
    answers.put(is_crowded)
    asked.get(timeout=60)  # it has acted, and looks again
    while not is_crowded and len(os.listdir("/proc/self/task")) > usual:
        time.sleep(0.01)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw
    for _ in range({OPERATIONS}):
        numbers.add_(1)
    print(resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw - before)
"""


@pytest.mark.slow
@pytest.mark.skipif(not 1 < usable_cores() == os.cpu_count(), reason="needs a whole machine")
def test_threads_sleep_between_operations_only_while_the_cores_are_crowded():
    plain = {name: value for name, value in os.environ.items() if "OMP_" not in name}
    printed = subprocess.check_output([sys.executable, "-c", COUNT_SLEEPS], env=plain, timeout=300)
    alone, crowded, alone_again = map(int, printed.split())
    assert crowded >= OPERATIONS > max(alone, alone_again)


@pytest.mark.parametrize("name", ["OMP_WAIT_POLICY", "GOMP_SPINCOUNT", "OMP_NUM_THREADS"])
def test_a_users_own_setting_leaves_openmp_alone(monkeypatch, name):
    monkeypatch.delenv("OMP_WAIT_POLICY")
    monkeypatch.setenv(name, "theirs")
    monkeypatch.setattr(spinning, "_openmp", None)
    spinning.load_spinning_openmp()
    assert spinning._openmp is None
    assert os.environ[name] == "theirs"


@pytest.mark.parametrize(
    ("idle", "own", "is_crowded"),
    [
        ([0, 0, 0], 2, False),  # the third core is not ours
        ([1, 0, 0], 1, False),
        ([0.9, 1, 0], 0, False),
        ([0, 0, 1], 1.4, True),
        ([0, 1, 1], 0, True),
    ],
)
def test_only_others_use_of_our_own_cores_is_a_crowd(monkeypatch, idle, own, is_crowded):
    passed = []
    clock = SimpleNamespace(
        sleep=passed.append, monotonic=lambda: sum(passed), process_time=lambda: own * sum(passed)
    )
    machine = SimpleNamespace(
        Process=lambda: SimpleNamespace(cpu_affinity=lambda: [0, 1]),
        cpu_times=lambda percpu: [SimpleNamespace(idle=i * sum(passed), iowait=0) for i in idle],
    )
    monkeypatch.setattr(spinning, "time", clock)
    monkeypatch.setattr(spinning, "psutil", machine)
    assert spinning._is_crowded() is is_crowded
