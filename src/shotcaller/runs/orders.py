"""What a command asks of a worker, and the ways in which that can end."""

import errno
import math
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from shotcaller.learners.kinds import LIGHT_KINDS, learner_class
from shotcaller.plugins import Shipment
from shotcaller.redaction import stand_ins, without_credentials
from shotcaller.runs.settings import RunSettings
from shotcaller.scoring.records import SplitResult
from shotcaller.selection.records import ScoredRows
from shotcaller.store import schema

if TYPE_CHECKING:  # the run server starts before a command pays for these imports
    from shotcaller.runs.plan import Plan

Step = Literal["train", "refit", "test", "eval", "slice"]


@dataclass(frozen=True)
class Order:
    """The steps of one run, or one slice of an untuned candidate.

    It is small enough to send to another machine, which plans it again from the settings.
    """

    settings: RunSettings
    steps: tuple[Step, ...]  # a slice is an order's only step
    name: str
    tags: Mapping[str, str]
    measurement: str  # what its Test scores are to measure
    imports: tuple[str, ...] = ()  # slow modules, which the run server imports before it forks
    # The run to add scores to: a complete one, if not the latest of this draw, or one of slices.
    run_id: str | None = None
    until_epoch: int | None = None  # stop there, if the run is not past it, and stay resumable
    slice_number: int = 0
    is_timed: bool = False  # also measure the model's speed and size
    session: str | None = None  # orders of one session share a process, and all that it has read
    plugins: Shipment = field(default_factory=Shipment.of_this_process)
    id: str = field(default_factory=lambda: uuid.uuid4().hex)  # a candidate's slices share one
    folder: Path = field(default_factory=Path.cwd)  # where the settings' paths start
    secrets: Mapping[str, str] = field(default_factory=stand_ins.copy, repr=False, compare=False)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """The process that receives an order must keep the command's secrets too."""
        vars(self).update(state)
        stand_ins.update(self.secrets)

    @property
    def is_slice(self) -> bool:
        return "slice" in self.steps

    @property
    def is_light(self) -> bool:
        """Whether its run needs no process of its own."""
        return self.settings.model.kind in LIGHT_KINDS

    @property
    def refits(self) -> bool:
        """Whether the run's model is to learn from all rows outside Test."""
        return schema.REFIT in self.tags

    @property
    def kind(self) -> str:
        return "eval" if "eval" in self.steps else "train"

    def config(self, kind: str) -> dict[str, Any]:
        """What a run of that kind logs of the settings. In `eval` only a classifier learns."""
        learns = kind == "train" or not learner_class(self.settings.model).answers_untrained
        training = () if learns else ("train_data", "optim", "trainer")
        return self.settings.public_config("selector", "out", *training)

    @property
    def fingerprint(self) -> str:
        return self.tags[schema.FINGERPRINT]

    @property
    def work(self) -> str:
        """Equal for orders of the same run, whichever command gave them."""
        return self.id if self.kind == "eval" else self.tags[schema.CHECKPOINT]


@dataclass(frozen=True)
class Done:
    """The work has come as far as the order asked."""

    run_id: str
    reused: bool = False
    scores: SplitResult | None = None  # of an evaluation
    spent: float = 0.0  # the money that a server charged for it
    # Of a slice: its Dev score and rows, its time once the model was loaded, its log, and what
    # the run that holds it is to be tagged with.
    slice_score: float = math.nan
    slice_rows: ScoredRows | None = None
    seconds: float = 0.0
    lines: tuple[tuple[int, str], ...] = ()
    tags: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Failed:
    """The work gave no score."""

    cause: str
    run_id: str | None = None
    seconds: float | None = field(default=None, compare=False)
    diverged: bool = False  # so there is nothing to continue from
    lost: bool = False  # the cause lies outside the candidate, as a full disk or a kill does
    halts: bool = False  # all further work would fail alike, as with a wrong key


Ending = Done | Failed


@dataclass(frozen=True)
class Busy:
    """Another process is doing this run."""

    holder: str


def order_for(
    plan: "Plan", steps: Sequence[Step], swept: Sequence[str] = (), parent: str | None = None
) -> Order:
    """The order for these steps of a plan, less a Test that has no tasks and a needless refit.

    In a sweep a run is named by what is `swept`, since MLflow's UI cuts long names short.
    """
    tags = plan.tags | ({schema.PARENT: parent} if parent else {})
    if "eval" in steps:
        del tags[schema.CHECKPOINT]  # whatever it fits was not chosen on Dev, and is not reused
    if swept := [text for text in swept if plan.learner.reads(text.partition("=")[0].lstrip("+"))]:
        tags[schema.SWEPT] = " ".join(swept)
    on_test = "eval" in steps and plan.settings.eval.split == "test"
    if ("refit" in steps or on_test) and plan.can_refit:
        tags[schema.REFIT] = str(plan.learner.epochs)
    needless = {"test": not plan.suite.test, "refit": schema.REFIT not in tags}
    steps = tuple(step for step in steps if not needless.get(step))
    imports = plan.learner.imports(fits=plan.training_data is not None and steps != ("test",))
    name = tags.get(schema.SWEPT, plan.run_name)
    return Order(plan.settings, steps, name, tags, plan.measurement, imports)


def steps_of(verb: str, plan: "Plan") -> tuple[Step, ...]:
    """What `train` or `eval` asks of the plan's run."""
    if verb == "eval":
        return ("eval",)
    # A second fit would double the cost of epochs, so of those only a selection's winner gets one.
    fits: tuple[Step, ...] = ("train",) if plan.learner.epochs else ("train", "refit")
    return (*fits, "test") if plan.settings.eval.score_test else fits


def cause_of(error: Exception) -> str:
    """An error as one line for the user."""
    is_full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
    remedy = ": free some space, and run the same command to continue" if is_full else ""
    return without_credentials(f"{error}{remedy}")
