"""One of Hydra's launcher plugins, set up to run tickets."""

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from hydra import compose, initialize
from hydra._internal.callbacks import Callbacks
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.core.plugins import Plugins
from hydra.plugins.launcher import Launcher as Plugin
from hydra.types import HydraContext
from omegaconf import OmegaConf, open_dict

from shotcaller.errors import ShotcallerError
from shotcaller.execution.launchers.choice import LauncherChoice
from shotcaller.execution.launchers.tickets import Ticket
from shotcaller.execution.launchers.worker import SECRETS, Worker

# Left alone, Hydra would give each job a folder with its config, and take over logging.
_BARE = (
    "hydra.sweep.subdir=.",
    "hydra.output_subdir=null",
    "hydra/job_logging=none",
    "hydra/hydra_logging=none",
)


@dataclass(frozen=True)
class Needs:
    """The most that any one job asks for."""

    devices: int = 1
    gpus: bool = True  # whether to use them where there are any


class Engine(ABC):
    def __init__(self, choice: LauncherChoice, needs: Needs) -> None:
        self.name, self.options, self.needs = choice.name, dict(choice.options), needs

    @property
    @abstractmethod
    def workers(self) -> int: ...

    @abstractmethod
    def run(self, tickets: Sequence[Ticket], secrets: list[str]) -> None:
        """Returns or raises when no more of the tickets will be answered."""

    @abstractmethod
    def close(self) -> None:
        """Ends what it started. May be called while another thread is in `run`."""

    def fate(self, ticket: Ticket) -> str:
        """What became of a job that was not answered."""
        return f"its worker died (see {ticket.log})"

    def plugin(self, worker: Worker, options: Mapping[str, Any]) -> Plugin:
        folder = QuotedString(str(worker.folder), Quote.single).with_quotes()
        with initialize(config_path=None, job_name="shotcaller", version_base="1.3"):
            config = compose(None, [f"hydra.sweep.dir={folder}", *_BARE], return_hydra_config=True)
            context = HydraContext(GlobalHydra.instance().config_loader(), Callbacks())
        with open_dict(config):
            config.hydra.launcher = OmegaConf.create(_literal({**self.options, **options}))
        return Plugins.instance().instantiate_launcher(context, worker, config)

    def refusal(self, key: str, remedy: str) -> ShotcallerError:
        value = json.dumps(self.options[key]).strip('"')
        return ShotcallerError(f"hydra.launcher.{key}={value} is not possible: {remedy}")


def launch(plugin: Plugin, tickets: Sequence[Ticket]) -> None:
    plugin.launch([[f"+job={ticket.number}"] for ticket in tickets], 0)


def as_environment(secrets: list[str]) -> dict[str, str]:
    return {SECRETS: json.dumps(secrets)}


def _literal(value: Any) -> Any:
    """The options are resolved already: a ${NAME} that is left is for the shell."""
    if isinstance(value, dict):
        return {key: _literal(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_literal(item) for item in value]
    return value.replace("${", r"\${") if isinstance(value, str) else value
