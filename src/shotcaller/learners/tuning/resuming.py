"""What a run keeps of its epochs, in an order that may be cut short anywhere.

1. An epoch's state goes into a folder of its own, and says where the best epoch's weights are.
2. The run's `saved_epoch` names it. Until then, the epoch has not happened.
3. Whatever that state does not need is removed.

The checkpoint is written once, before the last epoch's state, which needs nothing else.
"""

import json
import logging
import time
from contextlib import AbstractContextManager
from dataclasses import asdict
from pathlib import Path

from pydantic import TypeAdapter
from torch import Tensor

from shotcaller.errors import GoneError
from shotcaller.learners import MODEL_FOLDER, RESUME_FOLDER
from shotcaller.learners.base import FitContext
from shotcaller.learners.settings import TrainerSettings
from shotcaller.learners.tuning import ranks, state
from shotcaller.learners.tuning.callbacks import BestSoFar
from shotcaller.learners.tuning.module import Tuning

log = logging.getLogger(__name__)

_STANDING = "standing.json"
# A best epoch with more weights than this waits in the store, and not in the host's memory.
_MOST_BYTES_HELD = 4e9


class SavedEpochs:
    """Keeps a run's best epoch, saves its state from time to time, and restores that state."""

    def __init__(self, run: FitContext, tuning: Tuning, settings: TrainerSettings) -> None:
        self._run, self._tuning, self._settings = run, tuning, settings
        self._optimizer = tuning.optimizer
        # The best epoch's weights, or the artifact that has them. None stands for the model's own.
        self._best: dict[str, Tensor] | str | None = None
        self._folders: set[str] = set()
        self._saved_at = time.monotonic()

    def is_last(self, standing: BestSoFar) -> bool:
        """Whether training ends with this epoch."""
        return standing.stopped or standing.epoch == self._settings.max_epochs

    def end_epoch(self, standing: BestSoFar, pausing: bool) -> None:
        """Saves the state if that is due. The last epoch leaves the best one as the checkpoint."""
        if ranks.rank() == 0:
            if standing.best_epoch == standing.epoch:
                self._best = None
            is_due = time.monotonic() - self._saved_at >= self._settings.save_every_seconds
            if self.is_last(standing):
                self._write_checkpoint()
                self._commit(standing)
            elif pausing or is_due:
                self._commit(standing)
            else:
                self._postpone(standing)
        ranks.wait_for_all()  # the others go on to read the checkpoint

    def restore(self) -> BestSoFar | None:
        """Puts the model and optimiser back to the last saved epoch, if there is one."""
        epoch = self._run.saved_epoch
        if not epoch:
            return None
        try:
            with self._run.reading(_folder(epoch)) as folder:
                standing = self._load(folder)
        except (GoneError, FileNotFoundError):
            log.warning("The state of epoch %d is gone or damaged: this run starts again.", epoch)
            self._run.saved_epoch = 0
            return None
        if ranks.rank() == 0:
            if self.is_last(standing):
                self._write_checkpoint()  # the first release wrote it after the tag
            self._folders = {_folder(earlier) for earlier in range(1, epoch + 1)}
            self._tidy(epoch)
        ranks.wait_for_all()
        return standing

    def _load(self, folder: Path) -> BestSoFar:
        """Changes nothing unless all that the run needs is whole, its best weights too."""
        saved = json.loads((folder / _STANDING).read_text())
        standing = TypeAdapter(BestSoFar).validate_python(saved)
        # The first release did not say where: it made each best epoch the checkpoint.
        is_best = standing.best_epoch == standing.epoch
        best = saved.get("best", _folder(standing.epoch) if is_best else MODEL_FOLDER)
        with self._run.reading(best if best == MODEL_FOLDER else _weights_in(best)):
            pass
        if not self.is_last(standing):
            if not all((folder / name).exists() for name in (state.WEIGHTS, state.OPTIMIZER)):
                raise FileNotFoundError(folder)
            state.load_weights(self._tuning.model, folder / state.WEIGHTS)
            state.load_optimizer(self._optimizer, folder / state.OPTIMIZER)
        self._best = best
        return standing

    def _postpone(self, standing: BestSoFar) -> None:
        if standing.epoch == 1:
            self._run.saved_epoch = 0  # a later failure is worth another try
        if self._best is None:
            weights = state.trained_weights(self._tuning.model, self._optimizer)
            if sum(tensor.nbytes for tensor in weights.values()) <= _MOST_BYTES_HELD:
                self._best = {name: tensor.to("cpu", copy=True) for name, tensor in weights.items()}
            else:
                self._best = self._write_weights(standing.epoch, weights)

    def _commit(self, standing: BestSoFar) -> None:
        if isinstance(self._best, dict):
            self._best = self._write_weights(standing.best_epoch, self._best)
        self._best = self._best or _folder(standing.epoch)
        with self._writing(standing.epoch) as folder:
            if not self.is_last(standing):
                weights = state.trained_weights(self._tuning.model, self._optimizer)
                state.save_tensors(weights, folder / state.WEIGHTS)
                state.save_optimizer(self._optimizer, folder / state.OPTIMIZER)
            (folder / _STANDING).write_text(json.dumps(asdict(standing) | {"best": self._best}))
        self._run.saved_epoch = standing.epoch
        self._tidy(standing.epoch)
        self._saved_at = time.monotonic()

    def _tidy(self, epoch: int) -> None:
        """Leaves the state of that epoch, and the weights of the best one."""
        for name in sorted(self._folders - {_folder(epoch)}):
            if name == self._best:
                self._run.remove(f"{name}/{state.OPTIMIZER}")
            else:
                self._run.remove(name)
                self._folders.remove(name)

    def _writing(self, epoch: int) -> AbstractContextManager[Path]:
        self._folders.add(_folder(epoch))
        return self._run.writing(_folder(epoch))

    def _write_weights(self, epoch: int, weights: dict[str, Tensor]) -> str:
        with self._writing(epoch) as folder:
            state.save_tensors(weights, folder / state.WEIGHTS)
        return _folder(epoch)

    def _write_checkpoint(self) -> None:
        if self._best == MODEL_FOLDER:
            return
        if isinstance(self._best, dict):
            state.set_weights(self._tuning.model, self._best)
        elif self._best:
            with self._run.reading(_weights_in(self._best)) as file:
                state.load_weights(self._tuning.model, file)
        with self._run.writing(MODEL_FOLDER) as folder:
            self._tuning.save(folder)
        self._best = MODEL_FOLDER


def _folder(epoch: int) -> str:
    return f"{RESUME_FOLDER}/epoch-{epoch}"


def _weights_in(folder: str) -> str:
    return f"{folder}/{state.WEIGHTS}"
