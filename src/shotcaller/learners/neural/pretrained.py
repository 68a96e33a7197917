"""Loading an encoder or a sequence classifier safely, and batching its rows."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, PreTrainedConfig, PreTrainedModel

from shotcaller.errors import ShotcallerError
from shotcaller.learners.neural.cpu import tune_process
from shotcaller.learners.neural.kernels import drop_named_kernels, without_hub_kernels
from shotcaller.learners.neural.precision import keep_logits_exact, keep_positions_exact
from shotcaller.learners.neural.tokenizing import read_tokenizer

ROWS_AT_ONCE = 8192  # whose tokens are in memory together
_TOKENS_ON_CPU, _TOKENS_ON_GPU = 1024, 16_384
_KINDS_THAT_FETCH_KERNELS = ("mra", "rwkv", "yoso")


def load_pretrained(
    folder: Path,
    name: str,
    device: torch.device,
    auto_class: Callable[[PreTrainedConfig], Any],
    unused: tuple[str, ...] = (),
) -> tuple[PreTrainedModel, Any]:
    """The network in float32, and its tokenizer. No code is fetched, and no pickle is read.

    `auto_class` picks the class for a config. Only weights that start with `unused` may be missing.
    """
    if device.type == "cpu":
        tune_process()
    with explained_loading(name), without_hub_kernels():
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
        if (
            getattr(config, "quantization_config", None)
            or config.model_type in _KINDS_THAT_FETCH_KERNELS
        ):
            raise ValueError("it is quantised, or needs kernels from the Hub")
        drop_named_kernels(config)
        config.use_cache = False
        network, found = auto_class(config).from_pretrained(
            folder,
            config=config,
            dtype=torch.float32,
            device_map=device,
            use_safetensors=True,
            trust_remote_code=False,
            use_kernels=False,
            output_loading_info=True,
        )
        for key in sorted(found["missing_keys"]):
            if not key.startswith(unused):
                raise ValueError(f"it has no weights for {key}, which would be random")
            network.get_parameter(key).detach().zero_()  # so that every saved copy is the same
        tokenizer = read_tokenizer(folder)
        # Given only config.json, transformers builds a tokenizer that knows no words.
        if len(tokenizer) <= len(tokenizer.all_special_ids):
            raise ValueError("its tokenizer's files are missing")
    keep_positions_exact(network)
    for layer in set(network.modules()) - set(network.base_model.modules()):
        if isinstance(layer, torch.nn.Linear):
            keep_logits_exact(layer)
    return network, tokenizer


@contextmanager
def explained_loading(name: str) -> Iterator[None]:
    """Turns any failure to read a model's files into one line."""
    try:
        yield
    except (ShotcallerError, MemoryError):
        raise
    except torch.OutOfMemoryError as error:
        raise ShotcallerError(
            f"model.name={name} does not fit the device's free memory: use a smaller model"
        ) from error
    except Exception as error:  # transformers, safetensors and tokenizers have their own
        cause = " ".join(str(error).split()).partition(". ")[0].rstrip(".")
        raise ShotcallerError(
            f"model.name={name} does not load ({cause}): "
            "name a complete model in safetensors that transformers supports"
        ) from error


def usable_length(network: PreTrainedModel, stated: int) -> int:
    """`stated`, or less if the network has fewer positions."""
    table = _position_table(network)
    return min(stated, table.num_embeddings - first_position(network)) if table else stated


def first_position(network: PreTrainedModel) -> int:
    """That of a row's first token. RoBERTa's comes after its padding's."""
    table = _position_table(network)
    return table.padding_idx + 1 if table and table.padding_idx is not None else 0


def _position_table(network: PreTrainedModel) -> torch.nn.Embedding | None:
    table = getattr(getattr(network.base_model, "embeddings", None), "position_embeddings", None)
    return table if isinstance(table, torch.nn.Embedding) else None


def batches_of_equal_length(
    rows: Sequence[Sequence[int]], device: torch.device
) -> Iterator[list[int]]:
    """The places of the rows in each batch. None needs padding."""
    tokens = _TOKENS_ON_CPU if device.type == "cpu" else _TOKENS_ON_GPU
    order = sorted(range(len(rows)), key=lambda place: len(rows[place]))
    for length, group in groupby(order, key=lambda place: len(rows[place])):
        places, size = list(group), max(1, tokens // length)
        yield from (places[start : start + size] for start in range(0, len(places), size))
