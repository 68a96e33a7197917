"""Running Lightning's trainer."""

import logging
import signal
import warnings
from collections.abc import Sequence

import torch
from lightning_fabric.plugins.environments.lightning import LightningEnvironment
from pytorch_lightning import Callback, Trainer

from shotcaller.errors import ShotcallerError
from shotcaller.models.language_model import CausalLM
from shotcaller.training.data import EpisodeData
from shotcaller.training.module import FewShotLearner
from shotcaller.training.settings import OptimSettings

for _name in ("pytorch_lightning", "lightning_fabric"):
    logging.getLogger(_name).setLevel(logging.ERROR)


def fit(
    model: CausalLM,
    data: EpisodeData,
    optim: OptimSettings,
    max_epochs: int,
    seed: int,
    callbacks: Sequence[Callback],
) -> None:
    device = model.module.device
    on_interrupt = signal.getsignal(signal.SIGINT)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="pytorch_lightning|lightning_fabric")
        trainer = Trainer(
            accelerator=device.type,
            devices=[device.index] if device.type == "cuda" else 1,
            precision="bf16-mixed" if model.bf16 else "32-true",
            max_epochs=max_epochs,
            callbacks=list(callbacks),
            plugins=[LightningEnvironment()],  # one process, even inside a Slurm job
            reload_dataloaders_every_n_epochs=1,
            deterministic=True if device.type == "cuda" else None,
            logger=False,
            enable_checkpointing=False,
            enable_model_summary=False,
            enable_progress_bar=False,
        )
        torch.manual_seed(seed)
        try:
            trainer.fit(FewShotLearner(model.module, optim), datamodule=data)
        except torch.OutOfMemoryError as error:
            raise ShotcallerError(
                "the device ran out of memory in training: "
                "lower trainer.batch_size or prompt.window, or use a smaller model"
            ) from error
        except SystemExit:
            # Lightning turns Ctrl-C and SIGTERM into an exit, the latter with code 0.
            signal.signal(signal.SIGINT, on_interrupt)
            raise KeyboardInterrupt from None
