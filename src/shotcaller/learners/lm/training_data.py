"""Training rows as few-shot episodes."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from math import ceil
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, Dataset

from shotcaller.data.episodes import label_balanced
from shotcaller.data.records import Example, TrainTask
from shotcaller.errors import ShotcallerError
from shotcaller.hashing import seeded_rng
from shotcaller.learners.lm.prompts import PromptBuilder, Tokens
from shotcaller.learners.settings import TrainerSettings
from shotcaller.learners.tuning import ranks
from shotcaller.learners.tuning.module import Batches

T = TypeVar("T")

Nearest = Mapping[str, Sequence[Sequence[Example]]]  # by task, each row's retrieved demonstrations


class Sample(NamedTuple):
    """One prompt with its target."""

    tokens: Tokens
    scored: Sequence[int]  # the positions of the tokens that the loss is on


class Batch(NamedTuple):
    """Padded samples, and the tokens in them that are scored."""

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
        nearest: Nearest | None = None,
    ) -> None:
        self._nearest = nearest
        self._builder, self._loss_on, self._seed, self._epoch = builder, loss_on, seed, epoch
        rows = [(task, row) for task in tasks for row in range(len(task.rows))]
        order = seeded_rng(seed, "order", str(epoch)).permutation(len(rows))
        self._queries = [rows[index] for index in order]
        self._rows_by_label: dict[str, list[list[int]]] = {}

    def __len__(self) -> int:
        return len(self._queries)

    def __getitem__(self, index: int) -> Sample:
        task, row = self._queries[index]
        example = task.rows[row]
        # Label words stand for options, so an answer that is written out stays as it is.
        builder = self._builder.for_task(task.name, **({} if example.options else {"labels": None}))
        rng = np.random.default_rng([self._seed, self._epoch, index])
        draw = self._draw_balanced if builder.settings.balanced is True else self._draw
        try:
            columns = builder.wording.column_values(example)
            ask = partial(
                builder.query, text=example.input, outputs=[example.output], columns=columns
            )
            shown = self._nearest[task.name][row] if self._nearest else draw(task, row, rng)
            demos = builder.demonstrations(builder.that_fit(shown, ask))
            query = ask(demos)
        except ShotcallerError as error:
            raise ShotcallerError(f"training task {task.name}: {error}") from error
        [(shared, context, target)] = query.requests
        if builder.tokenizer.encoder_end is not None:
            target += (builder.tokenizer.end,)  # a decoder has no separator to stop at
        tokens = demos.tokens[:shared] + context + target
        earlier = demos.target_positions(query) if self._loss_on == "all_outputs" else []
        return Sample(tokens, [*earlier, *range(len(tokens) - len(target), len(tokens))])

    def _draw(self, task: TrainTask, row: int, rng: np.random.Generator) -> list[Example]:
        """Demonstrations from the task's rows other than `row`."""
        others = len(task.rows) - 1
        drawn = rng.choice(others, min(self._builder.settings.k, others), replace=False).tolist()
        return [task.rows[other + (other >= row)] for other in drawn]

    def _draw_balanced(self, task: TrainTask, row: int, rng: np.random.Generator) -> list[Example]:
        """Likewise, in a time that does not grow with the task: a few rows of a few labels."""
        if task.name not in self._rows_by_label:
            by_label = defaultdict(list)
            for number, example in enumerate(task.rows):
                by_label[example.output.strip()].append(number)
            self._rows_by_label[task.name] = list(by_label.values())
        k = self._builder.settings.k

        def some(items: Sequence[T]) -> list[T]:
            # One more than needed, as the query may be among them.
            return [items[i] for i in rng.choice(len(items), min(k + 1, len(items)), replace=False)]

        drawn = [other for rows in some(self._rows_by_label[task.name]) for other in some(rows)]
        return label_balanced(task.rows[i] for i in rng.permutation(drawn) if i != row)[:k]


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
        share = batch[ranks.rank() :: ranks.count()]
        # Lightning averages over a whole step's batches and ranks, but the last step may be short.
        step = index // settings.accumulate_grad_batches
        in_step = len(rows[step * settings.rows_per_step :][: settings.rows_per_step])
        parts = settings.accumulate_grad_batches * ranks.count()
        # A rank with no row still joins the others' backward pass, with one of no weight.
        weight = parts * len(share) / in_step
        return collate([self._samples[row] for row in share or batch[:1]], weight)


class EpisodeData(Batches):
    """The batches of each epoch, drawn anew from the training tasks."""

    def __init__(
        self,
        tasks: Sequence[TrainTask],
        builder: PromptBuilder,
        settings: TrainerSettings,
        seed: int,
        nearest: Nearest | None = None,
    ) -> None:
        super().__init__(sum(len(task.rows) for task in tasks), settings, seed)
        self._tasks, self._builder, self._nearest = tasks, builder, nearest

    def train_dataloader(self) -> DataLoader[Batch]:
        assert self.trainer is not None
        loss_on, epoch = self.settings.loss_on, self.trainer.current_epoch
        samples = EpochSamples(self._tasks, self._builder, loss_on, self.seed, epoch, self._nearest)
        # With a generator of its own, the loader draws nothing from the one that dropout uses.
        return DataLoader(
            EpochBatches(samples, self.settings), batch_size=None, generator=torch.Generator()
        )
