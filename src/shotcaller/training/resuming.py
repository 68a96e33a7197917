"""What a run keeps after each epoch, in an order that may be cut short anywhere.

1. The epoch's state goes into a folder of its own, beside the last one.
2. The tag `schema.RESUME_EPOCH` names it. Until then, the epoch has not happened.
3. The last state is removed and, if this epoch is the best, the checkpoint is replaced.

The third step needs only the state, so a resumed run begins by doing it again.
"""

import json
import logging
from dataclasses import asdict
from pathlib import Path

from pydantic import TypeAdapter

from shotcaller.errors import GoneError
from shotcaller.models.language_model import LoadedModel
from shotcaller.tracking import schema
from shotcaller.tracking.run_log import RunLog
from shotcaller.training import ranks, state
from shotcaller.training.callbacks import Standing
from shotcaller.training.module import FewShotLearner

log = logging.getLogger(__name__)

_STANDING = "standing.json"


class SavedEpochs:
    """Commits each finished epoch to the run, and restores the last one."""

    def __init__(
        self, run: RunLog, model: LoadedModel, learner: FewShotLearner, max_epochs: int
    ) -> None:
        self._run, self._model, self._max_epochs = run, model, max_epochs
        self._optimizer = learner.optimizer

    def commit(self, standing: Standing) -> None:
        if ranks.rank() == 0:
            with self._run.writing(_folder(standing.epoch)) as folder:
                state.save_weights(self._model.module, folder)
                if standing.epoch < self._max_epochs:
                    state.save_optimizer(self._optimizer, folder)
                (folder / _STANDING).write_text(json.dumps(asdict(standing)))
            self._run.tags({schema.RESUME_EPOCH: str(standing.epoch)})
        self._settle(standing)

    def restore(self) -> Standing | None:
        """Puts the model and optimiser back to the last committed epoch, if there is one."""
        epoch = int(self._run.tag(schema.RESUME_EPOCH) or 0)
        if not epoch:
            return None
        try:
            with self._run.reading(_folder(epoch)) as folder:
                standing = self._load(folder)
        except (GoneError, FileNotFoundError):
            log.warning("The state of epoch %d is gone or damaged: this run starts again.", epoch)
            self._run.tags({schema.RESUME_EPOCH: "0"})
            return None
        self._settle(standing)
        return standing

    def _load(self, folder: Path) -> Standing:
        """Changes nothing unless all that the run needs is whole, its best checkpoint too."""
        standing = TypeAdapter(Standing).validate_python(
            json.loads((folder / _STANDING).read_text())
        )
        if 0 < standing.best_epoch < standing.epoch:
            with self._run.reading(schema.CHECKPOINT_FOLDER):
                pass
        needs_optimizer = standing.epoch < self._max_epochs
        if len(list(folder.glob("*.safetensors"))) < (2 if needs_optimizer else 1):
            raise FileNotFoundError(folder)
        state.load_weights(self._model.module, folder)
        if needs_optimizer:
            state.load_optimizer(self._optimizer, folder)
        return standing

    def _settle(self, standing: Standing) -> None:
        if ranks.rank() == 0:
            self._run.remove(_folder(standing.epoch - 1))
            if standing.best_epoch == standing.epoch:
                with self._run.writing(schema.CHECKPOINT_FOLDER) as folder:
                    state.save_model(self._model, folder)
        ranks.wait_for_all()  # the others go on to read the checkpoint


def _folder(epoch: int) -> str:
    return f"{schema.RESUME_FOLDER}/epoch-{epoch}"
