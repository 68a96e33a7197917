"""How strongly a premise entails a hypothesis, by a model that was trained to say so."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from transformers import AutoModelForSequenceClassification

from shotcaller.errors import ShotcallerError
from shotcaller.learners.entailment import entailment_column
from shotcaller.learners.neural import pretrained
from shotcaller.learners.neural.devices import announce, find_device
from shotcaller.learners.neural.onednn import laid_out_weights
from shotcaller.learners.neural.precision import choose_precision, computing_in
from shotcaller.learners.sentences.layout import stated_length
from shotcaller.learners.texts import without_surrogates

Pair = tuple[str, str]  # a premise and a hypothesis


class Entailment:
    """The sequence classifier in `folder`, whose weights never change. Messages call it `name`."""

    def __init__(
        self, folder: Path, name: str, device: str, precision: Literal["auto", "float32", "bf16"]
    ) -> None:
        self.device = find_device(device)
        self.precision = choose_precision(precision, self.device)
        self._network, self._tokenizer = pretrained.load_pretrained(
            folder, name, self.device, lambda _: AutoModelForSequenceClassification
        )
        announce(self._network.device, self.precision)
        self._tokenizer.truncation_side = "right"
        self.max_length = pretrained.usable_length(self._network, stated_length(folder))
        self._column = entailment_column(folder, name)
        # Laying the weights out takes as long as several pairs do, so it lasts for all calls.
        self._laid_out = ExitStack()
        if self.precision != "bf16":  # those products take float32
            self._laid_out.enter_context(laid_out_weights(self._network))

    def logits(self, pairs: Sequence[Pair]) -> np.ndarray:
        """The entailment logit of each pair. One that is too long loses the end of its premise."""
        bare = [("", hypothesis) for hypothesis in {hypothesis for _, hypothesis in pairs}]
        for (_, hypothesis), length in zip(bare, self._lengths(bare), strict=True):
            if length >= self.max_length:
                raise ShotcallerError(
                    f"the hypothesis {hypothesis[:40]!r}... leaves no room for a text in the "
                    f"model's {self.max_length} tokens: shorten the label or the template"
                )
        logits = np.empty(len(pairs), np.float32)
        for start in range(0, len(pairs), pretrained.ROWS_AT_ONCE):
            part = pairs[start : start + pretrained.ROWS_AT_ONCE]
            inputs = self._encode(part, truncation="only_first", max_length=self.max_length)
            batches = list(pretrained.batches_of_equal_length(inputs["input_ids"], self.device))
            if self._network.config.pad_token_id is None:  # a decoder then refuses any batch
                batches = [[at] for at in range(len(part))]
            for batch in batches:
                logits[start:][batch] = self._run(
                    {key: [rows[at] for at in batch] for key, rows in inputs.items()}
                )
        return logits

    def cut_tokens(self, pairs: Sequence[Pair]) -> list[int]:
        """How many tokens `logits` cuts off each premise."""
        return [max(0, length - self.max_length) for length in self._lengths(pairs)]

    def _run(self, batch: dict[str, list[list[int]]]) -> np.ndarray:
        tensors = {key: torch.tensor(rows, device=self.device) for key, rows in batch.items()}
        with torch.no_grad(), computing_in(self.precision, self.device):
            logits: torch.Tensor = self._network(**tensors).logits
        return logits[:, self._column].float().cpu().numpy()

    def _lengths(self, pairs: Sequence[Pair]) -> list[int]:
        return [*map(len, self._encode(pairs)["input_ids"])] if pairs else []

    def _encode(self, pairs: Sequence[Pair], **options: Any) -> Any:
        texts = [tuple(map(without_surrogates, pair)) for pair in pairs]
        # A row that spells "</s>" is still text. BART would refuse its batch.
        return self._tokenizer(texts, split_special_tokens=True, verbose=False, **options)
