"""The `optim` and `trainer` settings."""

from dataclasses import dataclass
from importlib.util import find_spec
from typing import Annotated, Any, Literal

from annotated_types import Ge, Gt

from shotcaller.errors import ShotcallerError, missing_extra


@dataclass(frozen=True)
class OptimSettings:
    """AdamW, its schedule and the clipping of gradients."""

    lr: Annotated[float, Gt(0)] = 2e-5
    weight_decay: Annotated[float, Ge(0)] = 0.0
    schedule: Literal["constant", "linear"] = "constant"
    warmup_steps: Annotated[int, Ge(0)] = 0
    clip_norm: Annotated[float, Gt(0)] | None = 1.0


@dataclass(frozen=True)
class TrainerSettings:
    """The epochs and batches of a run, and how they are computed."""

    max_epochs: Annotated[int, Ge(0)] = 5
    batch_size: Annotated[int, Ge(1)] = 1
    loss_on: Literal["query", "all_outputs"] = "query"
    devices: Annotated[int, Ge(1)] = 1
    accumulate_grad_batches: Annotated[int, Ge(1)] = 1
    gradient_checkpointing: bool = False
    lora_rank: Annotated[int, Ge(1)] | None = None
    lora_alpha: Annotated[int, Ge(1)] = 16
    save_every_seconds: Annotated[float, Ge(0)] = 300.0
    callbacks: tuple[dict[str, Any], ...] = ()

    def __post_init__(self) -> None:
        if not all(isinstance(spec.get("_target_"), str) for spec in self.callbacks):
            raise ShotcallerError(
                "each of trainer.callbacks needs a class as its _target_: write "
                "'trainer.callbacks=[{_target_:my_callbacks.Mine,argument:1}]'"
            )
        if self.max_epochs and self.batch_size % self.devices:
            raise ShotcallerError(
                f"trainer.batch_size={self.batch_size} cannot be split over "
                f"trainer.devices={self.devices}: make it a multiple of {self.devices}, "
                "or set trainer.max_epochs=0 if nothing is to be trained"
            )
        if self.max_epochs and self.lora_rank and find_spec("peft") is None:
            raise ShotcallerError(missing_extra("trainer.lora_rank", "lora"))

    def check_for(self, encoder_decoder: bool) -> None:
        """Refuses what cannot be trained on that kind of model."""
        if encoder_decoder and self.max_epochs and self.loss_on == "all_outputs":
            raise ShotcallerError(
                "trainer.loss_on=all_outputs needs a causal model, because an encoder sees the "
                "demonstrations' outputs: set trainer.loss_on=query"
            )

    @property
    def rows_per_step(self) -> int:
        return self.batch_size * self.accumulate_grad_batches
