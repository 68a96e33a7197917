"""Jobs as Ray tasks, on a running cluster or on one that lasts as long as the command."""

import atexit
import logging
import os
import shutil
import signal
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache, cached_property
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from threading import Event, Lock
from typing import Any

from shotcaller.errors import ShotcallerError
from shotcaller.redaction import without_credentials
from shotcaller.store.location import locate_store
from shotcaller.wording import counted
from shotcaller.workers.launchers.cargo import Cargo
from shotcaller.workers.launchers.engine import Engine, Needs, temporary_env, thread_share
from shotcaller.workers.launchers.worker import POLL_SECONDS, WANTED_FILE, Ticket
from shotcaller.workers.launching import JobLost

log = logging.getLogger(__name__)

# A running cluster's workers have their own environment, not the command's.
_HANDED_ON = ("MLFLOW_", "HF_", "SHOTCALLER_", "TRANSFORMERS_", "DATASETS_")
_KEEP_TO_THIS_MACHINE = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
_MOST_QUEUED = 256
_SECONDS_TO_TIDY = 20


@dataclass(frozen=True)
class _FromAfar:
    """The answer of a node that does not share the command's folders."""

    lacking: list[Path]  # of the cargo. The job has begun only if there are none.
    result: object = None
    log: bytes = b""


class Ray(Engine):
    """Starts Ray, or joins a cluster, when it is first asked for its workers."""

    def __init__(self, options: dict[str, Any], needs: Needs) -> None:
        super().__init__(options, needs)
        address = options["ray"]["init"].get("address") or os.environ.get("RAY_ADDRESS")
        self.spans_machines = address not in (None, "local")
        keys = {run.model.api_key_env for run in needs.runs}
        self._environment = {
            name: text
            for name, text in os.environ.items()
            if name.startswith(_HANDED_ON) or name in keys
        }
        self._started, self._lock = ExitStack(), Lock()
        self._cargo = Cargo.of(needs.runs if self.spans_machines else ())
        self._sent: dict[Path, Any] = {}  # Ray's reference to each file that some node has lacked
        self._has_mirrors = False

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
        threads = thread_share(int(self._task_options["num_cpus"]))
        ticket = replace(ticket, environment=self._environment | threads)
        ticket.log.touch()  # so a command that is stopped waits for it, wherever it is
        while isinstance(answer := self._answer(ticket, abandoned), _FromAfar):
            self._has_mirrors = True
            if not answer.lacking:
                with ticket.log.open("ab") as file:
                    file.write(answer.log)
                return answer.result
            self._send(answer.lacking)
        return answer

    def close(self) -> None:
        with self._started:
            if self._has_mirrors:
                self._remove_mirrors()

    def _answer(self, ticket: Ticket, abandoned: Event) -> object:
        ray = self._ray
        with self._lock:
            job = self._task.remote(ticket, self._cargo_in_ray, self._store_file, dict(self._sent))
        is_told = False
        while not ray.wait([job], timeout=POLL_SECONDS)[0]:
            if abandoned.is_set():
                ray.cancel(job, force=True)
                raise JobLost("it was stopped")
            if not (is_told or ticket.is_wanted):
                ray.cancel(job)  # which interrupts it, on a node that cannot see the sign too
                is_told = True
        try:
            return ray.get(job)
        except ray.exceptions.RayError as error:
            if isinstance(cause := getattr(error, "cause", None), ShotcallerError):
                raise cause from None
            why = f"{type(cause).__name__}: {cause}" if cause else type(error).__name__
            raise JobLost(f"Ray lost it with {why} (see {ticket.log})") from error

    def _send(self, places: list[Path]) -> None:
        with self._lock:
            if new := {p: self._cargo.files[p][0] for p in places if p not in self._sent}:
                log.info("Sending %s to the nodes that lack them.", counted(len(new), "file"))
                self._sent |= {p: self._ray.put(file.read_bytes()) for p, file in new.items()}

    def _remove_mirrors(self) -> None:
        ray = self._ray
        on_node = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy
        task = ray.remote(num_cpus=0, max_retries=0)(_remove_mirror)
        nodes = [n["NodeID"] for n in ray.nodes() if n["Alive"] and "CPU" in n["Resources"]]
        jobs = [
            task.options(scheduling_strategy=on_node(node, soft=False)).remote(self._cargo_in_ray)
            for node in nodes
        ]
        ray.wait(jobs, num_returns=len(jobs), timeout=_SECONDS_TO_TIDY)

    @cached_property
    def _cargo_in_ray(self) -> Any:
        return self._ray.put(self._cargo)

    @cached_property
    def _store_file(self) -> Path | None:
        files = (locate_store(run.tracking).database for run in self.needs.runs)
        return next(filter(None, files), None)

    @cached_property
    def _task(self) -> Any:
        return self._ray.remote(**self._task_options)(_on_a_node)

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


def _on_a_node(
    ticket: Ticket, cargo: Cargo, store_file: Path | None, sent: Mapping[Path, Any]
) -> object:
    """Calls the ticket where the command is, if this node can see that, and else in a mirror."""
    if ticket.log.parent.exists() and ticket.cwd.exists() and cargo.is_in_place:
        return ticket()
    if store_file:
        raise ShotcallerError(
            f"a node of the Ray cluster does not share your folders, so it cannot log to "
            f"{store_file}: set tracking.uri to an MLflow server"
        )
    ray = import_module("ray")
    if lacking := cargo.unload(lambda place: ray.get(sent[place]) if place in sent else None):
        return _FromAfar(lacking)
    cwd, variables = cargo.enter(ticket.cwd)
    # A cache that only the command's machine has gives way to the node's own.
    variables |= {
        name: text
        for name, text in ticket.environment.items()
        if not name.endswith(("_HOME", "_CACHE", "_PATH")) or os.access(text, os.R_OK)
    }
    with TemporaryDirectory(dir=cargo.mirror) as logs:
        Path(logs, WANTED_FILE).touch()
        own_log = Path(logs, ticket.log.name)
        result = replace(ticket, log=own_log, cwd=cwd, environment=variables)()
        if isinstance(result, JobLost):
            result = JobLost(str(result).replace(str(own_log), str(ticket.log)))
        return _FromAfar([], result, own_log.read_bytes())


def _remove_mirror(cargo: Cargo) -> None:
    shutil.rmtree(cargo.mirror, ignore_errors=True)


@cache
def _private_home() -> str:
    """Without this file in its home, Ray asks the cloud metadata addresses where it is running.

    It does that even with usage statistics off. It also keeps this process's token there.
    """
    home = mkdtemp(prefix="shotcaller-ray-")
    atexit.register(shutil.rmtree, home, ignore_errors=True)
    Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    return home
