"""The `prompt` settings."""

from dataclasses import dataclass
from typing import Annotated, Literal

from annotated_types import Ge


@dataclass(frozen=True)
class PromptSettings:
    method: Literal["direct", "channel", "pmi"] = "direct"
    k: Annotated[int, Ge(0)] = 16
    separator: Literal["newline", "space"] = "newline"
    overflow: Literal["drop_demos", "cut_left"] = "drop_demos"
    window: Annotated[int, Ge(8)] = 1024
    example_tokens: Annotated[int, Ge(4)] = 256
