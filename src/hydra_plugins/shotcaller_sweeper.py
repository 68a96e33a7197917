"""A Hydra sweeper that runs a sweep's points only as often as it takes to find the best.

Hydra imports this file whenever any Hydra app starts, so the rest loads only for a sweep.
"""

import re
from dataclasses import dataclass, field
from typing import Any

from hydra.core.config_store import ConfigStore
from hydra.core.plugins import Plugins
from hydra.errors import CompactHydraException
from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig


@dataclass
class ShotcallerSweeperConf:
    """The `selector` settings of Shotcaller, and where the app takes its seeds."""

    _target_: str = "hydra_plugins.shotcaller_sweeper.ShotcallerSweeper"
    method: str = "race"
    p_value: float | None = None
    budget: int | None = None
    tolerance: float | None = None
    max_runs: int | None = None
    maximize: bool = True
    logit: bool = False
    fixed_split: bool = False
    seed: int = 0
    batch_size: int = 1
    screen: bool = False
    max_hours: float | None = None
    min_runs: int = 10
    seed_key: str | None = "seed"
    split_seed_key: str | None = "split_seed"
    params: dict[str, Any] = field(default_factory=dict)
    # With either of these, the jobs and the verdict are logged to MLflow.
    tracking: dict[str, Any] = field(default_factory=lambda: {"experiment": None, "uri": None})


ConfigStore.instance().store(
    group="hydra/sweeper", name="shotcaller", node=ShotcallerSweeperConf, provider="shotcaller"
)


class ShotcallerSweeper(Sweeper):
    """What `hydra/sweeper=shotcaller` chooses. It takes the keys of `ShotcallerSweeperConf`."""

    def __init__(
        self,
        seed_key: str | None,
        split_seed_key: str | None,
        params: dict[str, Any] | None,
        tracking: dict[str, Any] | None = None,
        **selector: Any,
    ) -> None:
        self._seed_keys = {"seed": seed_key, "split_seed": split_seed_key}
        self._preset = [f"{key}={values}" for key, values in (params or {}).items()]
        self._selector = selector
        self._tracking = {
            key: value for key, value in (tracking or {}).items() if value is not None
        }

    def setup(
        self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig
    ) -> None:
        self.hydra_context, self.config, self._app = hydra_context, config, task_function
        self.launcher = Plugins.instance().instantiate_launcher(
            hydra_context=hydra_context, task_function=task_function, config=config
        )

    def sweep(self, arguments: list[str]) -> Any:
        from hydra_plugins._shotcaller_sweep import Sweep  # noqa: PLC0415 (loads SciPy)
        from shotcaller.errors import ShotcallerError  # noqa: PLC0415

        assert self.hydra_context and self.launcher and self.config is not None
        try:
            sweep = Sweep(self.hydra_context, self.config, self.launcher, self._selector, self._app)
            return sweep.run([*self._preset, *arguments], self._seed_keys, self._tracking)
        except ShotcallerError as error:
            message = re.sub(r"\bselector\.|\b(?=tracking\.)", "hydra.sweeper.", str(error))
            raise CompactHydraException(message) from None
