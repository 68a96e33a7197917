"""The `optim` and `trainer` settings."""

from dataclasses import dataclass
from typing import Annotated, Literal

from annotated_types import Ge, Gt


@dataclass(frozen=True)
class OptimSettings:
    lr: Annotated[float, Gt(0)] = 2e-5
    weight_decay: Annotated[float, Ge(0)] = 0.0
    schedule: Literal["constant", "linear"] = "constant"
    warmup_steps: Annotated[int, Ge(0)] = 0
    clip_norm: Annotated[float, Gt(0)] | None = 1.0


@dataclass(frozen=True)
class TrainerSettings:
    max_epochs: Annotated[int, Ge(0)] = 5
    batch_size: Annotated[int, Ge(1)] = 1
    loss_on: Literal["query", "all_outputs"] = "query"
    devices: Annotated[int, Ge(1)] = 1
