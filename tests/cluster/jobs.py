"""Small jobs for the launchers, in a module that their workers can import."""

import logging
import os
import signal
import subprocess
import time
from pathlib import Path

PATIENCE = 240


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


def note(name, text):
    with Path(name).open("a") as file:
        print(text, file=file)


def notes(name):
    return Path(name).read_text().split() if Path(name).exists() else []


def echo(value):
    logging.getLogger("shotcaller.job").warning("about to return %s", value)
    return value


def fail():
    raise ValueError("no such luck")


def die():
    note("deaths", os.getpid())
    os.kill(os.getpid(), signal.SIGKILL)


def outlast_a_death():
    wait_until(lambda: notes("deaths"))
    time.sleep(0.5)
    return "survived"


def is_reversed(text, backwards):
    return text == backwards[::-1]


def share(sign, until=()):
    Path(sign).touch()
    wait_until(lambda: all(Path(other).exists() for other in until))
    return os.environ["CUDA_VISIBLE_DEVICES"], os.environ["OMP_NUM_THREADS"], os.getpid()


def wait_for(sign):
    wait_until(Path(sign).exists)


def mlflow_telemetry():
    return os.environ["MLFLOW_DISABLE_TELEMETRY"]


def gpus_given():
    return os.environ.get("SLURM_GPUS_PER_NODE")


def linger():
    """As a run does, it has a child process, and tidies up when it is interrupted."""
    child = subprocess.Popen(["cat"], stdin=subprocess.PIPE)
    try:
        note("pids", f"{os.getpid()} {child.pid}")
        child.wait()
        time.sleep(PATIENCE)
    except KeyboardInterrupt:
        child.kill()
        child.wait()
        time.sleep(0.3)
        note("tidied", os.getpid())
        raise


def linger_once():
    return notes("tidied") or linger()


def home():
    return str(Path.home())


def variables():
    return dict(os.environ)
