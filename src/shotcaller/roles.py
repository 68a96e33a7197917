"""What each setting decides. Identities, names, the report and messages all go by this table."""

from collections.abc import Mapping
from enum import Enum, auto
from typing import Any


class Role(Enum):
    """The part that a setting plays in a run's result."""

    MODEL = auto()  # finds the start weights, whose content is hashed
    PROMPT = auto()  # decides both training and scoring, as a prompt does
    TRAINING_DATA = auto()  # finds the training rows, whose content is hashed
    TRAINING = auto()  # decides training alone
    SUITE = auto()  # finds the Dev rows, and perhaps the Test rows too
    TEST = auto()  # decides the Test scores alone
    DRAW = auto()  # tells the runs of one candidate apart
    OPERATIONAL = auto()  # changes where or how a result is computed, and not the result


CANDIDATE_ROLES = (Role.MODEL, Role.PROMPT, Role.TRAINING_DATA, Role.TRAINING)
# Each is one setting, though it may hold a mapping, whose keys are users' text.
WORDING_SETTINGS = ("prompt.instruction", "prompt.template", "prompt.labels")
# With the value "auto" these go by the data, so a learner hashes them only by their effect on it.
_AUTOMATIC = ("prompt.example_tokens", "prompt.balanced")

# A key takes the role of the longest entry that it begins with.
_ROLES = {
    "model": Role.MODEL,
    "model.precision": Role.PROMPT,
    "model.arguments": Role.PROMPT,
    "model.device": Role.OPERATIONAL,
    "model.token_budget": Role.OPERATIONAL,
    "model.api_key_env": Role.OPERATIONAL,
    "model.concurrency": Role.OPERATIONAL,
    "model.input_price": Role.OPERATIONAL,
    "model.output_price": Role.OPERATIONAL,
    "prompt": Role.PROMPT,
    "prompt.names": Role.OPERATIONAL,
    "train_data": Role.TRAINING_DATA,
    "optim": Role.TRAINING,
    "trainer": Role.TRAINING,
    "trainer.devices": Role.OPERATIONAL,
    "trainer.gradient_checkpointing": Role.OPERATIONAL,
    "trainer.save_every_seconds": Role.OPERATIONAL,
    "suite": Role.SUITE,
    "suite.test": Role.TEST,
    "eval": Role.SUITE,
    "eval.demo_seeds": Role.TEST,
    "eval.split": Role.OPERATIONAL,
    "eval.score_test": Role.OPERATIONAL,
    "seed": Role.DRAW,
    "split_seed": Role.DRAW,
    "selector": Role.OPERATIONAL,
    "tracking": Role.OPERATIONAL,
    "plugins": Role.OPERATIONAL,
    "candidate": Role.OPERATIONAL,
    "out": Role.OPERATIONAL,
    "dry_run": Role.OPERATIONAL,
}

# Identities hash the departures from these values, so a default may change but these never do.
# A new key of the roles PROMPT and TRAINING enters with the value that keeps the old behaviour.
BASELINE: Mapping[str, Any] = {
    "model.precision": "auto",
    "model.arguments": None,
    "prompt.method": "direct",
    "prompt.k": 16,
    "prompt.separator": "newline",
    "prompt.overflow": "drop_demos",
    "prompt.window": 1024,
    "prompt.example_tokens": 256,
    "prompt.instruction": None,
    "prompt.template": None,
    "prompt.labels": None,
    "prompt.balanced": False,
    "prompt.chat": False,
    "prompt.demonstrations": "random",
    "prompt.encoder": "sentence-transformers/all-MiniLM-L6-v2",
    "prompt.narrow": "auto",
    "optim.lr": 2e-5,
    "optim.weight_decay": 0.0,
    "optim.schedule": "constant",
    "optim.warmup_steps": 0,
    "optim.clip_norm": 1.0,
    "trainer.max_epochs": 5,
    "trainer.batch_size": 1,
    "trainer.loss_on": "query",
    "trainer.accumulate_grad_batches": 1,
    "trainer.lora_rank": None,
    "trainer.lora_alpha": 16,
    "trainer.callbacks": [],
    "eval.max_rows": None,
    "eval.demo_seeds": None,
}


def role_of(key: str) -> Role | None:
    """The role of a dotted key, or None for a param of another program."""
    while key and key not in _ROLES:
        key = key.rpartition(".")[0]
    return _ROLES.get(key)


def with_role(values: Mapping[str, Any], *roles: Role) -> dict[str, Any]:
    """Those of the dotted `values` that have one of the roles."""
    return {key: value for key, value in values.items() if role_of(key) in roles}


def without_automatic(values: Mapping[str, Any]) -> dict[str, Any]:
    """The dotted `values`, less those that are left to the data. They depart from nothing."""
    return {k: value for k, value in values.items() if k not in _AUTOMATIC or value != "auto"}
