"""Training rows as few-shot episodes."""

from collections.abc import Sequence
from math import ceil
from typing import NamedTuple

import numpy as np
import torch
from pytorch_lightning import LightningDataModule
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, Dataset

from shotcaller.errors import ShotcallerError
from shotcaller.hashing import seeded_rng
from shotcaller.prompts import PromptBuilder, Tokens
from shotcaller.tasks.records import TrainTask
from shotcaller.training import ranks
from shotcaller.training.settings import TrainerSettings


class Sample(NamedTuple):
    tokens: Tokens
    scored: Sequence[int]  # the positions of the tokens that the loss is on


class Batch(NamedTuple):
    input_ids: Tensor
    sequences: Tensor  # for each scored token: its sequence,
    positions: Tensor  # the position that predicts it,
    targets: Tensor  # the token itself,
    weights: Tensor  # and its share of the loss


class EpochSamples(Dataset[Sample]):
    """Every row as the query once, in a seeded order, after other rows of its task."""

    def __init__(
        self,
        tasks: Sequence[TrainTask],
        builder: PromptBuilder,
        loss_on: str,
        seed: int,
        epoch: int,
    ) -> None:
        self._builder, self._loss_on, self._seed, self._epoch = builder, loss_on, seed, epoch
        rows = [(task, row) for task in tasks for row in range(len(task.rows))]
        order = seeded_rng(seed, "order", str(epoch)).permutation(len(rows))
        self._queries = [rows[index] for index in order]

    def __len__(self) -> int:
        return len(self._queries)

    def __getitem__(self, index: int) -> Sample:
        task, row = self._queries[index]
        others = len(task.rows) - 1
        rng = np.random.default_rng([self._seed, self._epoch, index])
        drawn = rng.choice(others, min(self._builder.settings.k, others), replace=False).tolist()
        demos = self._builder.demonstrations([task.rows[other + (other >= row)] for other in drawn])
        example = task.rows[row]
        try:
            query = self._builder.query(demos, example.input, [example.output])
        except ShotcallerError as error:
            raise ShotcallerError(f"training task {task.name}: {error}") from error
        [(shared, context, target)] = query.requests
        tokens = demos.tokens[:shared] + context + target
        scored = list(range(len(tokens) - len(target), len(tokens)))
        if self._loss_on == "all_outputs":
            spans = demos.targets[-query.k :] if query.cut_left else demos.targets[: query.k]
            earlier = (at - query.cut_left for span in spans[: query.k] for at in span)
            scored[:0] = [at for at in earlier if at > 0]
        return Sample(tokens, scored)


def collate(samples: Sequence[Sample], weight: float = 1.0) -> Batch:
    """Pads on the right, to the longest sample, where a causal model never looks."""
    inputs = [torch.tensor(sample.tokens[:-1]) for sample in samples]
    scored = [
        (sequence, at - 1, sample.tokens[at], weight / (len(sample.scored) * len(samples)))
        for sequence, sample in enumerate(samples)
        for at in sample.scored
    ]
    columns = map(torch.tensor, zip(*scored, strict=True))
    return Batch(pad_sequence(inputs, batch_first=True), *columns)


class EpochBatches(Dataset[Batch]):
    """This rank's part of each batch of an epoch."""

    def __init__(self, samples: EpochSamples, settings: TrainerSettings) -> None:
        self._samples, self._settings = samples, settings

    def __len__(self) -> int:
        return ceil(len(self._samples) / self._settings.batch_size)

    def __getitem__(self, index: int) -> Batch:
        settings, rows = self._settings, range(len(self._samples))
        batch = rows[index * settings.batch_size :][: settings.batch_size]
        own = batch[ranks.rank() :: ranks.count()]
        # Lightning averages over a whole step's batches and ranks, but the last step may be short.
        step = index // settings.accumulate_grad_batches
        in_step = len(rows[step * settings.rows_per_step :][: settings.rows_per_step])
        parts = settings.accumulate_grad_batches * ranks.count()
        # A rank with no row still joins the others' backward pass, with one of no weight.
        weight = parts * len(own) / in_step
        return collate([self._samples[row] for row in own or batch[:1]], weight)


class EpisodeData(LightningDataModule):
    def __init__(
        self,
        tasks: Sequence[TrainTask],
        builder: PromptBuilder,
        settings: TrainerSettings,
        seed: int,
    ) -> None:
        super().__init__()
        self._tasks, self._builder, self.settings, self.seed = tasks, builder, settings, seed
        self.steps_per_epoch = ceil(sum(len(task.rows) for task in tasks) / settings.rows_per_step)

    def train_dataloader(self) -> DataLoader[Batch]:
        assert self.trainer is not None
        samples = EpochSamples(
            self._tasks, self._builder, self.settings.loss_on, self.seed, self.trainer.current_epoch
        )
        # With a generator of its own, the loader draws nothing from the one that dropout uses.
        return DataLoader(
            EpochBatches(samples, self.settings), batch_size=None, generator=torch.Generator()
        )
