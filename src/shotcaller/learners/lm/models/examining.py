"""The checks that need torch, as a program, so that a driver's crash cannot end its caller.

It takes a folder, `model.device` and `model.precision`. It writes tiny models into the folder, and
prints each check as a line of JSON.
"""

import json
import random
import sys
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tokenizers.pre_tokenizers import ByteLevel
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForSequenceClassification,
    GPT2Tokenizer,
    PreTrainedModel,
)

from shotcaller.errors import ShotcallerError
from shotcaller.gpus import nvidia_gpus
from shotcaller.learners.entailment_model import Entailment
from shotcaller.learners.lm.models.loading import load_model
from shotcaller.learners.lm.prompts import TokenRequest, Tokens
from shotcaller.learners.neural.devices import (
    device_name,
    find_device,
    gpu_memory,
    gpu_obstacle,
    toolkit,
)
from shotcaller.learners.neural.kernels import without_hub_kernels
from shotcaller.learners.neural.precision import choose_precision
from shotcaller.learners.sentences.encoder import SentenceEncoder
from shotcaller.learners.settings import ModelSettings
from shotcaller.scoring.checks import Check, attempt

_WORDS = ["<|endoftext|>", *sorted(ByteLevel.alphabet())]
_TINY = {
    "vocab_size": len(_WORDS),
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    # With the usual small weights, a wrong mask would barely move a loss.
    "initializer_range": 0.1,
    **dict.fromkeys(["bos_token_id", "eos_token_id", "pad_token_id"], 0),
}
# How far rounding may move a loss of the tiny model. Ignoring the mask moves one by about 1.
TOLERANCES = {"float32": 2e-4, "tf32": 1e-2, "bf16": 0.1}
_OTHER_VERSIONS = (
    "install the versions of torch and transformers in constraints.txt, or set model.device=cpu"
)


@without_hub_kernels()
def write_random_model(
    folder: Path, kind: str = "llama", dtype: torch.dtype = torch.float32, **config: Any
) -> Path:
    """Saves a model that reads bytes into `folder`. It is tiny, unless `config` says.

    It is a causal one or, given `id2label`, a classifier.
    """
    vocabulary = {word: number for number, word in enumerate(_WORDS)}
    GPT2Tokenizer(vocab=vocabulary, merges=[]).save_pretrained(folder)
    torch.manual_seed(0)
    whole = AutoConfig.for_model(kind, **_TINY | config)
    head: Any = AutoModelForSequenceClassification if "id2label" in config else AutoModelForCausalLM
    head.from_config(whole, dtype=dtype).save_pretrained(folder)
    return folder


def write_random_encoder(folder: Path, **config: Any) -> Path:
    """The same for a BERT, which serves both as a sentence encoder and for entailment."""
    labels = dict(enumerate(["contradiction", "neutral", "entailment"]))
    return write_random_model(folder, "bert", id2label=labels, **config)


def random_episode(rows: int, shared: int) -> tuple[Tokens, list[TokenRequest]]:
    """A prefix of `shared` tokens, and four options for each row. Some rows see half of it."""
    rng = random.Random(0)

    def tokens(count: int) -> Tokens:
        return tuple(rng.choices(range(len(_WORDS)), k=count))

    queries = [
        (shared if row % 4 else shared // 2, tokens(rng.randint(5, 55))) for row in range(rows)
    ]
    requests = [
        TokenRequest(*query, tokens(rng.randint(1, 5))) for query in queries for _ in range(4)
    ]
    return tokens(shared), requests


@torch.no_grad()
def plain_losses(
    model: PreTrainedModel, prefix: Tokens, requests: list[TokenRequest]
) -> list[float]:
    """transformers' own loss, from one whole pass for each request."""
    losses = []
    for shared, context, target in requests:
        tokens = torch.tensor([prefix[:shared] + context + target], device=model.device)
        labels = tokens.clone()
        labels[:, : -len(target)] = -100
        losses.append(model(input_ids=tokens, labels=labels, use_cache=False).loss.item())
    return losses


def examine(folder: Path, settings: ModelSettings) -> Iterator[Check]:
    """The checks `device`, `driver`, `fast scorer` and `encoder`."""
    model, encoder = write_random_model(folder / "lm"), write_random_encoder(folder / "encoder")
    yield attempt("device", lambda: _device(settings))
    yield attempt("driver", lambda: _driver(settings))
    yield attempt("fast scorer", lambda: _scorer(model, settings))
    yield attempt("encoder", lambda: _encoder(encoder, settings))


def _device(settings: ModelSettings) -> str:
    device = find_device(settings.device)
    ones = torch.ones(64, 64, device=device)
    if (ones @ ones).mean().item() != 64:
        raise ShotcallerError(f"{device_name(device)} multiplies wrongly: use another")
    memory = "" if device.type == "cpu" else f" with {gpu_memory(device) / 2**30:.0f} GiB"
    return f"{device_name(device)}{memory}, in {choose_precision(settings.precision, device)}"


def _driver(settings: ModelSettings) -> str:
    build = f"torch {torch.__version__}"
    if settings.device == "cpu":
        return f"{build}; model.device=cpu needs no driver"
    if obstacle := gpu_obstacle():
        raise ShotcallerError(obstacle)
    if find_device("auto").type == "cpu":
        return f"{build}; no GPU is visible"
    drivers = [f"driver {number}" for number in nvidia_gpus("driver_version")[:1]]
    return ", ".join([build, toolkit() or "MPS", *drivers])


def _scorer(folder: Path, settings: ModelSettings) -> str:
    episode, gaps = random_episode(rows=8, shared=200), {}
    plain: Any = AutoModelForCausalLM.from_pretrained(folder, use_kernels=False)
    expected = np.array(plain_losses(plain.to(find_device(settings.device)), *episode))
    for each in dict.fromkeys([replace(settings, precision="float32"), settings]):
        model = load_model(folder, replace(each, token_budget=128), window=512)
        with model.fixed_weights():
            gaps[model.precision] = gap = np.abs(model.losses(*episode) - expected).max()
        if not model.shares_prefix or not gap <= TOLERANCES[model.precision]:
            fault = f"is {gap:.2g} off plain passes" if model.shares_prefix else "is refused"
            raise ShotcallerError(
                f"in {model.precision} it {fault} on this device: {_OTHER_VERSIONS}"
            )
    within = " and ".join(f"{gap:.0e} in {precision}" for precision, gap in gaps.items())
    return f"{len(expected)} losses are those of plain passes, within {within}"


def _encoder(folder: Path, settings: ModelSettings) -> str:
    texts = [" ".join(["a few", "words", "and more"][: 1 + n % 3] * n) for n in range(1, 13)]

    def numbers(*how: Any) -> np.ndarray:
        vectors = SentenceEncoder(folder, "the trial model", *how).embed(texts)
        pairs = [(text, "It is long.") for text in texts]
        return np.append(vectors, Entailment(folder, "the trial model", *how).logits(pairs))

    gap = np.abs(numbers(settings.device, settings.precision) - numbers("cpu", "float32")).max()
    precision = choose_precision(settings.precision, find_device(settings.device))
    if not gap <= TOLERANCES[precision]:
        raise ShotcallerError(
            f"in {precision} it is {gap:.2g} off the CPU's float32: {_OTHER_VERSIONS}"
        )
    return f"vectors and entailment logits in {precision} are the CPU's, within {gap:.0e}"


if __name__ == "__main__":
    given: Any = sys.argv[1:]
    for check in examine(Path(given[0]), ModelSettings(device=given[1], precision=given[2])):
        print(json.dumps(asdict(check)), flush=True)
