"""The `model` settings."""

from dataclasses import dataclass
from typing import Annotated, Literal

from annotated_types import Ge, MinLen

from shotcaller.errors import ShotcallerError


@dataclass(frozen=True)
class ModelSettings:
    """Where a model's weights are found, and where and how exactly it computes."""

    name: Annotated[str, MinLen(1)] = "EleutherAI/pythia-14m"
    revision: str | None = None
    run: str | None = None
    precision: Literal["auto", "float32", "bf16"] = "auto"
    device: str = "auto"
    token_budget: Annotated[int, Ge(1)] | None = None

    def __post_init__(self) -> None:
        kind, colon, index = self.device.partition(":")
        known = (
            index.isdigit() and kind == "cuda" if colon else kind in ("auto", "cpu", "cuda", "mps")
        )
        if not known:
            raise ShotcallerError(
                f"model.device={self.device} is unknown: use auto, cpu, cuda, cuda:N or mps"
            )
