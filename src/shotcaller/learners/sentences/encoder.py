"""Texts to vectors, as sentence-transformers computes them."""

from collections import OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from safetensors.torch import load_file, save
from torch import Tensor, nn
from transformers import (
    MODEL_FOR_TEXT_ENCODING_MAPPING,
    AutoModel,
    AutoModelForTextEncoding,
    PreTrainedConfig,
)

from shotcaller.atomic import write_whole
from shotcaller.errors import ShotcallerError
from shotcaller.learners.neural import pretrained
from shotcaller.learners.neural.devices import announce, find_device
from shotcaller.learners.neural.linear_layers import use_onednn
from shotcaller.learners.neural.onednn import laid_out_weights
from shotcaller.learners.neural.precision import choose_precision, computing_in
from shotcaller.learners.sentences.layout import DENSE_WEIGHTS, Dense, Layout
from shotcaller.learners.sentences.packing import packed_states
from shotcaller.learners.texts import without_surrogates
from shotcaller.learners.tuning.state import writing_into


class SentenceEncoder(nn.Module):
    """The encoder in `folder`, in eval mode. Messages call it `name`.

    `device` and `precision` are the model's settings. A `prefix`, even "", replaces its own.
    Unless it is `trainable`, its weights must not change, since it computes with copies of them.
    """

    def __init__(
        self,
        folder: Path,
        name: str,
        device: str,
        precision: Literal["auto", "float32", "bf16"],
        prefix: str | None = None,
        trainable: bool = False,
    ) -> None:
        super().__init__()
        place = find_device(device)
        self.precision = choose_precision(precision, place)
        with pretrained.explained_loading(name):
            layout = Layout.read(folder, prefix)
            self.network, self.tokenizer = pretrained.load_pretrained(
                folder, name, place, _auto_class, unused=("pooler.",)
            )
            self.dense = nn.Sequential(*(_load_dense(folder, each) for each in layout.dense))
            self.layout = replace(
                layout, max_length=pretrained.usable_length(self.network, layout.max_length)
            )
            self.to(place).eval().requires_grad_(trainable)
            self._laid_out = ExitStack()
            if self.precision == "float32":
                use_onednn(self.network)
                if not trainable:
                    self._laid_out.enter_context(laid_out_weights(self.network))
            announce(self.network.device, self.precision)

            opening = self._encode([""])[0]
            if len(opening) >= self.layout.max_length:
                raise ShotcallerError(
                    f"the prefix fills all {self.layout.max_length} tokens of {name}: shorten it"
                )
            self._unpooled_tokens = 0
            if opening and layout.prefix and not layout.include_prompt:
                self._unpooled_tokens = len(opening) - (
                    opening[-1] in self.tokenizer.all_special_ids
                )
            with torch.no_grad():  # this also shows that the network takes text
                self.dimension: int = self(self.tokenize(["a"])).shape[1]

    def tokenize(self, texts: Sequence[str]) -> list[list[int]]:
        """Each text's tokens, with the prefix and the special ones, cut to the maximum length."""
        rows = self._encode(texts, truncation=True, max_length=self.layout.max_length)
        return [row or [self.tokenizer.eos_token_id or 0] for row in rows]  # none may be empty

    def forward(self, token_lists: Sequence[Sequence[int]], packed: bool = False) -> Tensor:
        """A float32 vector for each list of tokens, of any lengths. See packing.py for `packed`."""
        device, padding = self.network.device, self.tokenizer.pad_token_id or 0
        rows = [torch.as_tensor(row) for row in token_lists]
        tokens = nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=padding).to(device)
        lengths = torch.tensor([len(row) for row in rows], device=device)[:, None]
        positions = torch.arange(tokens.shape[1], device=device)
        present = positions < lengths
        with computing_in(self.precision, device):
            if packed:
                states = packed_states(self.network, rows).float()
            else:
                states = self.network(input_ids=tokens, attention_mask=present.long())[0].float()
        pooled = present & (positions >= (lengths - 1).clamp(max=self._unpooled_tokens))
        vectors = torch.cat([_pool(mode, states, pooled) for mode in self.layout.pooling], dim=1)
        vectors = self.dense(vectors)
        if self.layout.normalize:
            vectors = nn.functional.normalize(vectors)
        return vectors[:, : self.layout.truncate_dim]

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        """Rows x `dimension` in float32, without dropout or gradients."""
        return self.embed_and_cut(texts)[:, :-1].copy()

    def embed_and_cut(self, texts: Sequence[str]) -> np.ndarray:
        """The result of `embed`, and in a last column how many tokens each text has lost."""
        found, limit = (
            np.zeros((len(texts), self.dimension + 1), np.float32),
            self.layout.max_length,
        )
        with torch.no_grad(), self._evaluating():
            for start in range(0, len(texts), pretrained.ROWS_AT_ONCE):
                rows = self.tokenize(texts[start : start + pretrained.ROWS_AT_ONCE])
                for batch in pretrained.batches_of_equal_length(rows, self.network.device):
                    vectors = self([rows[at] for at in batch])
                    found[start:][batch, :-1] = vectors.float().cpu().numpy()
                for at, row in enumerate(rows, start):
                    if len(row) == limit:
                        found[at, -1] = len(self._encode([texts[at]])[0]) - limit
        return found

    def save(self, folder: Path) -> None:
        """Writes a folder that this class and sentence-transformers read alike, prefix and all."""
        with writing_into(folder):
            self.network.save_pretrained(folder)
            self.tokenizer.save_pretrained(folder)
        self.layout.write(folder, self.network.config.hidden_size)
        for dense, layer in zip(self.layout.dense, self.dense, strict=True):
            write_whole(folder / dense.path / DENSE_WEIGHTS, save(layer.state_dict()))

    def _encode(self, texts: Sequence[str], **options: Any) -> list[list[int]]:
        whole = [without_surrogates(self.layout.prefix + text) for text in texts]
        if self.layout.lower_case:
            whole = [text.lower() for text in whole]
        return self.tokenizer(whole, verbose=False, **options)["input_ids"] if whole else []

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        modes = {module: module.training for module in self.modules()}
        self.eval()
        try:
            yield
        finally:
            for module, training in modes.items():
                module.training = training


def _auto_class(config: PreTrainedConfig) -> Any:
    """The first of these leaves out the decoder of T5 and its kin."""
    return (
        AutoModelForTextEncoding if type(config) in MODEL_FOR_TEXT_ENCODING_MAPPING else AutoModel
    )


def _load_dense(folder: Path, dense: Dense) -> nn.Module:
    # Random weights would only be replaced, and would move the generator of a host program.
    linear = nn.utils.skip_init(nn.Linear, dense.in_features, dense.out_features, dense.bias)
    layer = nn.Sequential(OrderedDict(linear=linear, activation=getattr(nn, dense.activation)()))
    layer.load_state_dict(load_file(folder / dense.path / DENSE_WEIGHTS))
    return layer


def _pool(mode: str, states: Tensor, pooled: Tensor) -> Tensor:
    """One vector for each row of token vectors, from the tokens that `pooled` marks."""
    if mode == "max":
        return states.masked_fill(~pooled[..., None], -torch.inf).amax(dim=1)
    weights = pooled.float()
    if mode in ("weightedmean", "lasttoken"):
        weights = weights * torch.arange(1, states.shape[1] + 1, device=states.device)
    if mode in ("cls", "lasttoken"):  # argmax gives the first of equal weights
        return states[torch.arange(len(states)), weights.argmax(dim=1)]
    total = weights.sum(dim=1, keepdim=True)
    divisor = total.sqrt() if mode == "mean_sqrt_len_tokens" else total
    return (states * weights[..., None]).sum(dim=1) / divisor
