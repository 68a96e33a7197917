"""Jobs as Ray tasks, on a running cluster or on one that lasts as long as the command."""

import atexit
import logging
import os
import shutil
import signal
from contextlib import ExitStack
from dataclasses import replace
from functools import cache, cached_property
from importlib import import_module
from pathlib import Path
from tempfile import mkdtemp
from threading import Event
from typing import Any

from shotcaller.errors import ShotcallerError
from shotcaller.redaction import without_credentials
from shotcaller.workers.launchers.engine import Engine, Needs, temporary_env, thread_share
from shotcaller.workers.launchers.worker import POLL_SECONDS, Ticket
from shotcaller.workers.launching import JobLost

log = logging.getLogger(__name__)

# A running cluster's workers have their own environment, not the command's.
_HANDED_ON = ("MLFLOW_", "HF_", "SHOTCALLER_", "TRANSFORMERS_", "DATASETS_")
_KEEP_TO_THIS_MACHINE = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
_MOST_QUEUED = 256


class Ray(Engine):
    """Starts Ray, or joins a cluster, when it is first asked for its workers."""

    def __init__(self, options: dict[str, Any], needs: Needs) -> None:
        super().__init__(options, needs)
        address = options["ray"]["init"].get("address") or os.environ.get("RAY_ADDRESS")
        self.spans_machines = address not in (None, "local")
        self._environment = {k: v for k, v in os.environ.items() if k.startswith(_HANDED_ON)}
        self._started = ExitStack()

    @cached_property
    def workers(self) -> int:  # type: ignore[override]  # mypy takes it for read-only
        has = self._ray.cluster_resources()
        wants = {"CPU": self._task_options["num_cpus"], "GPU": self._task_options["num_gpus"]}
        fit = min((has.get(kind, 0) // each for kind, each in wants.items() if each), default=1)
        if not fit and not self.spans_machines:
            raise ShotcallerError(
                f"no job of {wants['CPU']} cores and {wants['GPU']} GPUs fits this machine: lower "
                "trainer.devices, or num_cpus or num_gpus under hydra.launcher.ray.remote"
            )
        return max(int(fit), 1)

    @property
    def capacity(self) -> int:
        # A cluster grows only if it sees jobs waiting.
        return max(self.workers, _MOST_QUEUED) if self.spans_machines else self.workers

    def run(self, ticket: Ticket, abandoned: Event) -> object:
        ray, options = self._ray, self._task_options
        environment = self._environment | thread_share(int(options["num_cpus"]))
        job = self._task.remote(replace(ticket, environment=environment))
        while not ray.wait([job], timeout=POLL_SECONDS)[0]:
            if abandoned.is_set():
                ray.cancel(job, force=True)
                raise JobLost("it was stopped")
        try:
            return ray.get(job)
        except ray.exceptions.RayError as error:
            raise JobLost(f"Ray lost it with {type(error).__name__} (see {ticket.log})") from error

    def close(self) -> None:
        self._started.close()

    @cached_property
    def _task(self) -> Any:
        return self._ray.remote(**self._task_options)(Ticket.__call__)

    @cached_property
    def _task_options(self) -> dict[str, Any]:
        needs, given = self.needs, self.options["ray"]["remote"]
        given = {key: value for key, value in given.items() if value is not None}
        has_gpus = "GPU" in self._ray.cluster_resources()
        on_gpus = needs.must_use_gpus or (needs.can_use_gpus and has_gpus)
        if self.spans_machines and needs.can_use_gpus and not on_gpus and "num_gpus" not in given:
            log.warning(
                "The Ray cluster has no GPUs now, so the runs will use CPUs: "
                "set model.device=cuda to wait for GPUs, or model.device=cpu."
            )
        return {"num_cpus": needs.devices, "num_gpus": needs.devices if on_gpus else 0} | given

    @cached_property
    def _ray(self) -> Any:
        """The `ray` module, connected. A connection that the host program has made is left open."""
        init, environment = self.options["ray"]["init"], {}
        if not self.spans_machines:
            environment = {"HOME": _private_home(), **_KEEP_TO_THIS_MACHINE}
            init = {"_node_ip_address": "127.0.0.1"} | init | {"address": "local"}
            self._environment["HOME"] = str(Path.home())
        on_terminate = signal.getsignal(signal.SIGTERM)
        with temporary_env(environment):
            ray = import_module("ray")  # which reads the environment
            if ray.is_initialized():
                return ray
            self._started.callback(ray.shutdown)
            try:
                ray.init(**init)
            except Exception as error:  # Ray raises the bare class too
                reason = without_credentials(str(error).strip().partition("\n")[0])
                raise ShotcallerError(
                    f"Ray did not start ({reason}): check hydra.launcher.ray.init"
                ) from error
            finally:
                # In the main thread Ray sets a handler that would not let runs be marked as killed.
                if signal.getsignal(signal.SIGTERM) is not on_terminate:
                    signal.signal(signal.SIGTERM, on_terminate)
        return ray


@cache
def _private_home() -> str:
    """Without this file in its home, Ray asks the cloud metadata addresses where it is running.

    It does that even with usage statistics off. It also keeps this process's token there.
    """
    home = mkdtemp(prefix="shotcaller-ray-")
    atexit.register(shutil.rmtree, home, ignore_errors=True)
    Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    return home
