"""Jobs as Ray tasks, on a running cluster or on one that lasts as long as the command."""

import atexit
import os
import shutil
import signal
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cache, cached_property
from importlib import import_module
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from hydra.core.utils import env_override

from shotcaller.errors import ShotcallerError
from shotcaller.execution.launchers.choice import LauncherChoice
from shotcaller.execution.launchers.engine import Engine, Needs, as_environment, launch
from shotcaller.execution.launchers.shares import thread_share
from shotcaller.execution.launchers.tickets import Ticket
from shotcaller.execution.launchers.worker import Worker
from shotcaller.redaction import without_credentials

# A running cluster's workers have their own environment, not the command's.
_HANDED_ON = ("MLFLOW_", "HF_", "SHOTCALLER_", "TRANSFORMERS_", "DATASETS_")
_KEEP_TO_THIS_MACHINE = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
_MOST_STARTS = 3


class Ray(Engine):
    def __init__(self, choice: LauncherChoice, needs: Needs) -> None:
        super().__init__(choice, needs)
        self._init = self.options["ray"]["init"]
        self._is_own = (self._init.get("address") or os.environ.get("RAY_ADDRESS")) in (
            None,
            "local",
        )
        self._environment = {k: v for k, v in os.environ.items() if k.startswith(_HANDED_ON)}
        self._started = ExitStack()

    @property
    def workers(self) -> int:
        remote, has = self._remote, self._resources
        wants = {"CPU": remote["num_cpus"], "GPU": remote["num_gpus"]}
        fit = min((has.get(kind, 0) // each for kind, each in wants.items() if each), default=1)
        if self._is_own and not fit:
            raise ShotcallerError(
                f"no job of {wants['CPU']} cores and {wants['GPU']} GPUs fits this machine: lower "
                "trainer.devices, or num_cpus or num_gpus under hydra.launcher.ray.remote"
            )
        # A cluster may yet grow.
        return max(int(fit), 1)

    def run(self, tickets: Sequence[Ticket], secrets: list[str]) -> None:
        environment = self._environment | thread_share(int(self._remote["num_cpus"]))
        worker = Worker(
            tickets[0].folder,
            Path.cwd(),
            environment | as_environment(secrets),
            most_starts=_MOST_STARTS,
        )
        # The worker counts the tries: if Ray gave up on a job, the plugin would drop the others.
        remote = self._remote | {"max_retries": -1}
        launch(self.plugin(worker, {"ray": {"init": self._init, "remote": remote}}), tickets)

    def close(self) -> None:
        self._started.close()

    @cached_property
    def _remote(self) -> dict[str, Any]:
        on_gpus = self.needs.gpus and self._resources.get("GPU")
        devices = self.needs.devices
        usual = {"num_cpus": devices, "num_gpus": devices if on_gpus else 0}
        given = self.options["ray"]["remote"]
        return usual | {key: value for key, value in given.items() if value is not None}

    @cached_property
    def _resources(self) -> dict[str, float]:
        """Starts Ray, or connects to it."""
        init, environment = self._init, {}
        if self._is_own:
            environment = {"HOME": _private_home(), **_KEEP_TO_THIS_MACHINE}
            init = {"_node_ip_address": "127.0.0.1"} | init | {"address": "local"}
            self._environment["HOME"] = str(Path.home())
        on_terminate = signal.getsignal(signal.SIGTERM)
        with env_override(environment):
            ray = import_module("ray")  # which reads the environment
            self._started.callback(ray.shutdown)
            try:
                ray.init(**init)
            except Exception as error:  # Ray raises the bare class too
                reason = without_credentials(str(error).strip().partition("\n")[0])
                raise ShotcallerError(
                    f"Ray did not start ({reason}): check hydra.launcher.ray.init"
                ) from error
            finally:
                # Ray's own handler would end the command before its runs were marked as killed.
                signal.signal(signal.SIGTERM, on_terminate)
        return dict(ray.cluster_resources())


@cache
def _private_home() -> str:
    """Without this file in its home, Ray asks the cloud metadata addresses where it is running.

    It does that even with usage statistics off. It also keeps this process's token there.
    """
    home = mkdtemp(prefix="shotcaller-ray-")
    atexit.register(shutil.rmtree, home, ignore_errors=True)
    Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    return home
