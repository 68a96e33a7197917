"""A sentence encoder under training.

Each label's name is one more row. The loss is that of a cosine classifier which starts at the mean
of each label's vectors, so the first steps do not undo what the encoder knows. That classifier only
shapes the vectors: the one that answers is a logistic regression, fitted on them afterwards.
"""

from bisect import bisect_right
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize
from torch.utils.data import DataLoader

from shotcaller.hashing import seeded_rng
from shotcaller.learners.classifier import Classifier
from shotcaller.learners.linear import LinearHead, number_labels
from shotcaller.learners.sentences.encoder import SentenceEncoder
from shotcaller.learners.sentences.learners import HeadOnEncoder
from shotcaller.learners.sentences.packing import can_pack
from shotcaller.learners.settings import LearnerSettings, TrainerSettings
from shotcaller.learners.texts import as_words
from shotcaller.learners.tuning.module import Batches, Tuning

_TEMPERATURE = 0.1
_SPEED_OF_CENTRES = 10.0
_TOKENS_WORTH_A_PASS = 64
_LONGEST_PACKED = 64  # since attention costs every packed row as much as the longest


class ShuffledRows(Batches):
    """Batches of row numbers, in an order that is drawn anew for each epoch."""

    def __init__(self, rows: int, settings: TrainerSettings, seed: int) -> None:
        super().__init__(rows, settings, seed)
        self._rows = rows

    def train_dataloader(self) -> DataLoader[Tensor]:
        assert self.trainer is not None
        order = seeded_rng(self.seed, "order", self.trainer.current_epoch).permutation(self._rows)
        batches = torch.as_tensor(order).split(self.settings.batch_size)
        # With a generator of its own, the loader draws nothing from the one that dropout uses.
        return DataLoader(batches, batch_size=None, generator=torch.Generator())


class _CosineClassifier(nn.Module):
    def __init__(self, encoder: SentenceEncoder, centres: Tensor) -> None:
        super().__init__()
        self.encoder, self.centres = encoder, nn.Parameter(centres.to(encoder.network.device))

    def forward(self, ascending: Sequence[list[int]]) -> Tensor:
        """The logits of rows that are in order of length."""
        if self.centres.device.type != "cpu":
            vectors = self.encoder(ascending)
        else:  # Padded to its longest row, a random batch is mostly padding, which a CPU pays for.
            longest = _LONGEST_PACKED if can_pack(self.encoder.network) else 0
            short = bisect_right(ascending, longest, key=len)
            parts = [self.encoder(ascending[:short], packed=True)] if short else []
            vectors = torch.cat([*parts, *map(self.encoder, _of_like_length(ascending[short:]))])
        return normalize(vectors) @ normalize(self.centres).T / _TEMPERATURE


class EncoderTuning(Tuning):
    """Trains the encoder in place, on texts with one label each. `C` is the regression's."""

    def __init__(
        self,
        encoder: SentenceEncoder,
        texts: Sequence[str],
        labels: Sequence[str],
        settings: LearnerSettings,
        C: float,
        seed: int,
    ) -> None:
        names = sorted(set(labels))
        texts, labels = [*texts, *map(as_words, names)], [*labels, *names]
        targets = torch.as_tensor(number_labels(labels, len(texts))[1])
        vectors = normalize(torch.as_tensor(encoder.embed(texts)))
        sums = torch.zeros(len(names), encoder.dimension).index_add(0, targets, vectors)
        # Few rows have few of the words, and those would drift away from all the others.
        encoder.network.get_input_embeddings().requires_grad_(False)
        rows = ShuffledRows(len(texts), settings.trainer, seed)
        network = _CosineClassifier(encoder, normalize(sums))
        super().__init__(network, encoder.precision, settings.optim, rows)
        self.rows, self._texts, self._labels, self._C = rows, texts, labels, C
        self._tokens, self._targets = encoder.tokenize(texts), targets.to(encoder.network.device)

    def speed_of(self, parameter: str) -> float:
        return _SPEED_OF_CENTRES if parameter == "centres" else 1.0

    def training_step(self, batch: Tensor, batch_idx: int) -> Tensor:
        rows = sorted(batch.tolist(), key=lambda row: len(self._tokens[row]))
        return cross_entropy(self.model([self._tokens[row] for row in rows]), self._targets[rows])

    def classifier(self) -> Classifier:
        """The encoder as it is now, with a regression on its vectors of the training rows."""
        encoder = self.model.encoder
        assert isinstance(encoder, SentenceEncoder)
        head = LinearHead.fit(encoder.embed(self._texts), self._labels, self._C)
        return HeadOnEncoder(head, encoder.embed_and_cut, encoder.save)

    def save(self, folder: Path) -> None:
        self.classifier().save(folder)


def _of_like_length(ascending: Sequence[list[int]]) -> list[list[list[int]]]:
    """Runs of the rows. A new one begins where padding would cost more than another pass."""
    parts: list[list[list[int]]] = []
    for row in ascending:
        if not parts or sum(len(row) - len(other) for other in parts[-1]) > _TOKENS_WORTH_A_PASS:
            parts.append([])
        parts[-1].append(row)
    return parts
