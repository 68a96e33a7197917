"""Random models made from a config, to try a machine with no download."""

import random
from pathlib import Path
from typing import Any

import torch
from tokenizers.pre_tokenizers import ByteLevel
from transformers import AutoConfig, AutoModelForCausalLM, GPT2Tokenizer, PreTrainedModel

from shotcaller.learners.lm.prompts import TokenRequest, Tokens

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


def write_random_model(
    folder: Path, kind: str = "llama", dtype: torch.dtype = torch.float32, **config: Any
) -> Path:
    """Saves a causal model that reads bytes into `folder`. It is tiny, unless `config` says."""
    vocabulary = {word: number for number, word in enumerate(_WORDS)}
    GPT2Tokenizer(vocab=vocabulary, merges=[]).save_pretrained(folder)
    torch.manual_seed(0)
    whole = AutoConfig.for_model(kind, **_TINY | config)
    AutoModelForCausalLM.from_config(whole, dtype=dtype).save_pretrained(folder)
    return folder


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
