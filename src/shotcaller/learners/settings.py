"""The settings that a learner is built from. conf/config.yaml and its groups describe the keys."""

import re
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Annotated, Any, Literal

from annotated_types import Ge, Gt, Interval, MinLen
from pydantic import BeforeValidator
from pydantic_core import to_jsonable_python

from shotcaller.data.settings import EvalSettings, SuiteSettings, TrainDataSettings
from shotcaller.errors import ShotcallerError, missing_extra
from shotcaller.learners.lm.prompts.settings import OTHER_TASKS as OTHER_TASKS
from shotcaller.learners.lm.prompts.settings import RETRIEVAL_KEYS as RETRIEVAL_KEYS
from shotcaller.learners.lm.prompts.settings import WORDING_KEYS as WORDING_KEYS
from shotcaller.learners.lm.prompts.settings import PromptSettings as PromptSettings
from shotcaller.learners.lm.prompts.settings import single_spaced as single_spaced

SERVER_KEYS = ("base_url", "api_key_env", "concurrency", "input_price", "output_price")
# No login and no query, since an address is stored and shown.
_BASE_URL = re.compile(r"https?://([\w.-]+|\[[\da-fA-F:.]+\])(:\d{1,5})?(/[^\s?#]*)?")


@dataclass(frozen=True)
class ModelSettings:
    """Which learner it is, where its weights are found, and where and how exactly it computes."""

    name: Annotated[str, MinLen(1)] = "EleutherAI/pythia-14m"
    kind: Annotated[str, MinLen(1)] = "auto"
    revision: str | None = None
    run: str | None = None
    precision: Literal["auto", "float32", "bf16"] = "auto"
    device: str = "auto"
    token_budget: Annotated[int, Ge(1)] | None = None
    arguments: dict[str, Any] | None = None
    base_url: str | None = None
    api_key_env: str | None = None
    concurrency: Annotated[int, Interval(ge=1, le=1000)] = 8
    input_price: Annotated[float, Ge(0)] | None = None
    output_price: Annotated[float, Ge(0)] | None = None

    def __post_init__(self) -> None:
        kind, colon, index = self.device.partition(":")
        known = (
            index.isdigit() and kind == "cuda" if colon else kind in ("auto", "cpu", "cuda", "mps")
        )
        if not known:
            raise ShotcallerError(
                f"model.device={self.device} is unknown: use auto, cpu, cuda, cuda:N or mps"
            )
        # These two may have been given a key by mistake, so neither is quoted.
        if self.base_url is not None and not _BASE_URL.fullmatch(self.base_url):
            raise ShotcallerError(
                "model.base_url must be a plain address with http:// or https://, as in "
                "http://127.0.0.1:8080/v1. Put any key in a variable, and give that one's name "
                "as model.api_key_env"
            )
        if self.api_key_env is not None and not self.api_key_env.isidentifier():
            raise ShotcallerError(
                "model.api_key_env takes the name of a variable, and not the key: export the key, "
                "and write a name such as model.api_key_env=MY_KEY"
            )

    def cost(self, input_tokens: float, output_tokens: float) -> float | None:
        """Of so many tokens at its prices, or None if it has none."""
        if self.input_price is None or self.output_price is None:
            return None
        return (input_tokens * self.input_price + output_tokens * self.output_price) / 1e6


@dataclass(frozen=True)
class OptimSettings:
    """AdamW, its schedule and the clipping of gradients."""

    lr: Annotated[float, Gt(0)] = 2e-5
    weight_decay: Annotated[float, Ge(0)] = 0.0
    schedule: Literal["constant", "linear"] = "constant"
    warmup_steps: Annotated[int | float, Ge(0)] = 0  # below 1, a share of all steps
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


def _unless_null(*keys: str) -> BeforeValidator:
    """For keys whose null stands for a default that depends on the learner or the suite."""

    def drop(section: Any) -> Any:
        if not isinstance(section, dict):
            return section
        return {k: value for k, value in section.items() if k not in keys or value is not None}

    return BeforeValidator(drop)


Seed = Annotated[int, Interval(ge=0, lt=2**32)]


@dataclass(frozen=True)
class LearnerSettings:
    """All that decides the result of one run."""

    model: ModelSettings = field(default_factory=ModelSettings)
    train_data: Annotated[TrainDataSettings, _unless_null("name")] = field(
        default_factory=TrainDataSettings
    )
    suite: SuiteSettings = field(default_factory=SuiteSettings)
    prompt: PromptSettings = field(default_factory=PromptSettings)
    optim: Annotated[OptimSettings, _unless_null("lr", "schedule", "warmup_steps")] = field(
        default_factory=OptimSettings
    )
    trainer: Annotated[TrainerSettings, _unless_null("batch_size")] = field(
        default_factory=TrainerSettings
    )
    eval: EvalSettings = field(default_factory=EvalSettings)
    seed: Seed = 0
    split_seed: Seed = 0

    @property
    def has_own_data(self) -> bool:
        """Whether the suite is of the user's files, and so is held to no published protocol."""
        return self.suite.name in ("single", "files")

    @property
    def prompt_in_use(self) -> PromptSettings:
        """The prompt, with "auto" settled for the suite."""
        return self.prompt.for_own_data() if self.has_own_data else self.prompt

    def config(self, *without: str) -> dict[str, Any]:
        """As plain values, less the named sections. No run is a dry one, so none has that key.

        What is not stored cannot be inherited, so no logged run ever decides where a key goes.
        """
        values, without = to_jsonable_python(self), (*without, "dry_run")
        del values["model"]["api_key_env"]
        return {key: value for key, value in values.items() if key not in without}
