"""Running Lightning's trainer."""

import logging
import os
import signal
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from lightning_fabric.plugins.environments.lightning import LightningEnvironment
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.callbacks import Checkpoint, LambdaCallback, ProgressBar
from pytorch_lightning.loggers import Logger
from pytorch_lightning.strategies import DDPStrategy
from torch.backends import cudnn

from shotcaller.errors import ShotcallerError
from shotcaller.learners.host import is_guest
from shotcaller.learners.neural.precision import kernel_choices
from shotcaller.learners.tuning import ranks
from shotcaller.learners.tuning.module import Batches, Tuning

_CUBLAS = "CUBLAS_WORKSPACE_CONFIG"


def fit(
    tuning: Tuning,
    data: Batches,
    callbacks: Sequence[Callback],
    epochs_done: int = 0,
    log_metrics: Callable[[Mapping[str, float], int], None] | None = None,
) -> None:
    """Trains the remaining epochs. What callbacks log goes to `log_metrics`, with its step."""
    signals = _KeptSignals()
    logger = _Forwarder(log_metrics, epochs_done * data.steps_per_epoch) if log_metrics else False
    with warnings.catch_warnings(), ExitStack() as fitting:
        warnings.filterwarnings("ignore", module="pytorch_lightning|lightning_fabric")
        for chatty in map(logging.getLogger, ("pytorch_lightning", "lightning_fabric")):
            fitting.callback(chatty.setLevel, chatty.level)
            chatty.setLevel(logging.ERROR)
        # Lightning leaves it on, and later scores would get other kernels than in a new process.
        fitting.callback(torch.set_deterministic_debug_mode, torch.get_deterministic_debug_mode())
        # No sooner: Lightning's set-up reads torch's older switch, which then would raise.
        products = LambdaCallback(
            on_fit_start=lambda *_: fitting.enter_context(kernel_choices(tuning.precision))
        )
        own = [signals, products, _FreedOptimizer()]
        trainer = _trainer(tuning, data, [*own, *callbacks], logger)
        epochs = trainer.fit_loop.epoch_progress.current
        epochs.load_state_dict(dict.fromkeys(epochs.state_dict(), epochs_done))
        try:
            trainer.fit(tuning, datamodule=data)
        except torch.OutOfMemoryError as error:
            raise ShotcallerError(
                "the device ran out of memory in training: set trainer.gradient_checkpointing=true "
                "or trainer.lora_rank, or lower trainer.batch_size or prompt.window"
            ) from error
        except SystemExit:
            # Lightning turns Ctrl-C into an exit, and ignores it from then on.
            signals.restore()
            raise KeyboardInterrupt from None


@contextmanager
def leaving_no_trace() -> Iterator[None]:
    """Puts back what a fit changes in another program: torch's seeds, a switch and a variable."""
    if not is_guest():
        yield
        return
    workspace, benchmark = os.environ.get(_CUBLAS), cudnn.benchmark
    gpus = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    try:
        with torch.random.fork_rng(gpus):
            yield
    finally:
        cudnn.benchmark = benchmark
        os.environ.pop(_CUBLAS, None)
        os.environ.update({} if workspace is None else {_CUBLAS: workspace})


def _trainer(
    tuning: Tuning, data: Batches, callbacks: list[Callback], logger: Logger | bool
) -> Trainer:
    device, count = next(tuning.parameters()).device, ranks.count()
    first = (device.index or 0) - ranks.rank()
    # Looking for unused parameters also fixes the order of the sums, which a resumed run needs.
    strategy = DDPStrategy(find_unused_parameters=True) if count > 1 else "auto"
    return Trainer(
        accelerator=device.type,
        devices=list(range(first, first + count)) if device.type == "cuda" else count,
        strategy=strategy,
        plugins=[_StartedRanks()],
        use_distributed_sampler=False,
        precision="bf16-mixed" if tuning.precision == "bf16" else "32-true",
        max_epochs=data.settings.max_epochs,
        accumulate_grad_batches=data.settings.accumulate_grad_batches,
        callbacks=callbacks,
        reload_dataloaders_every_n_epochs=1,
        deterministic=True if device.type == "cuda" else None,
        logger=logger,
        # Lightning would add one of its own if these were on, and refuse ours if they were off.
        enable_checkpointing=any(isinstance(callback, Checkpoint) for callback in callbacks),
        enable_progress_bar=any(isinstance(callback, ProgressBar) for callback in callbacks),
        enable_model_summary=False,
    )


class _Forwarder(Logger):
    """Passes on what callbacks log. Lightning counts a resumed run's steps from 0 again."""

    name, version = "shotcaller", 0

    def __init__(self, log: Callable[[Mapping[str, float], int], None], steps_done: int) -> None:
        self._log, self._steps_done = log, steps_done

    def log_metrics(self, metrics: dict[str, float], step: int | None = None) -> None:
        if values := {name: float(value) for name, value in metrics.items() if name != "epoch"}:
            self._log(values, self._steps_done + (step or 0))

    def log_hyperparams(self, *args: Any, **kwargs: Any) -> None:
        pass


class _FreedOptimizer(Callback):
    """Drops Adam's state and the gradients, which Lightning's teardown would copy to the host."""

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        for optimizer in trainer.optimizers:
            optimizer.state.clear()
        pl_module.zero_grad()

    def on_exception(
        self, trainer: Trainer, pl_module: LightningModule, exception: BaseException
    ) -> None:
        self.on_train_end(trainer, pl_module)


class _StartedRanks(LightningEnvironment):
    """The ranks are running and joined: Lightning must neither start any nor ask Slurm for them."""

    @property
    def creates_processes_externally(self) -> bool:
        return True

    def local_rank(self) -> int:
        return ranks.rank()

    def node_rank(self) -> int:
        return 0

    def teardown(self) -> None:
        pass


class _KeptSignals(Callback):
    """Takes SIGTERM back from Lightning, which would wait for the other ranks and exit with 0."""

    def __init__(self) -> None:
        self._handlers = {kind: signal.getsignal(kind) for kind in (signal.SIGINT, signal.SIGTERM)}

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.restore()

    def restore(self) -> None:
        for kind, handler in self._handlers.items():
            signal.signal(kind, handler)
