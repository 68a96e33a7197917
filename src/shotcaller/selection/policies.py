"""The policy behind a name: a built-in one, or a user's, with what that sees and may answer."""

import inspect
import reprlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from shotcaller import plugins
from shotcaller.errors import ShotcallerError
from shotcaller.selection.history import History, Ints
from shotcaller.selection.policy import Decision, Piece, Policy
from shotcaller.selection.posterior import Posterior
from shotcaller.selection.posterior_policies import NonAdaptiveConfidence, Paired, TopTwoThompson
from shotcaller.selection.race import Race
from shotcaller.selection.records import Outcome, Request, SelectionError, StopReason
from shotcaller.selection.round_policies import KimNelson, NonAdaptiveBudget, SequentialHalving
from shotcaller.selection.settings import SelectorSettings

BUILT_IN: dict[str, type[Policy]] = {
    "race": Race,
    "paired": Paired,
    "kn": KimNelson,
    "ttts": TopTwoThompson,
    "non_adaptive_fc": NonAdaptiveConfidence,
    "sequential_halving": SequentialHalving,
    "non_adaptive_fb": NonAdaptiveBudget,
}
for _name, _policy in BUILT_IN.items():
    plugins.register("policy", _name)(_policy)


def policy_class(method: str) -> type[Policy]:
    """The class behind a name. All users' policies have the same, whether registered or not."""
    plugin = plugins.find("policy", method) if method in plugins.names("policy") else None
    return plugin.code if plugin and plugin.version is None else UserPolicy


def policy_for(settings: SelectorSettings, candidates: int) -> Policy:
    """The policy that `settings.method` names, ready for one selection."""
    try:
        plugin = plugins.find("policy", settings.method)
    except ShotcallerError as error:
        raise ShotcallerError(f"selector.method: {error}") from None
    if settings.policy is UserPolicy:
        return UserPolicy(settings, candidates, plugin.code)
    return settings.policy(settings, candidates)


def posterior_of(settings: SelectorSettings, history: History) -> Posterior | None:
    """The beliefs that a verdict shows. A user's policy need not be loaded: it has `paired`'s."""
    kind = Paired if settings.policy is UserPolicy else settings.policy
    return kind(settings, len(history.names)).posterior(history)


@dataclass(frozen=True)
class Move:
    """A policy's answer. `Evidence.run`, `Evidence.slice` and `Evidence.choose` make one."""

    action: Literal["run", "slice", "choose"]
    candidate: str


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """All that a policy knows. A policy is a function from this to what happens next:

        @shotcaller.register("policy", "five_each")
        def five_each(evidence):
            for name in evidence.candidates:
                if len(evidence.scores(name)) < 5:
                    return evidence.run(name)
            return evidence.choose(max(evidence.candidates, key=lambda n: sum(evidence.scores(n))))

    It returns `choose(name)`, which ends the selection, or one `run(name)` or `slice(name)`, or a
    list of those. An empty list waits for the work under way. It is called again whenever work
    ends, and at other times too; only part of a long list may be started in between. To be
    resumable, it must give the same answer to the same evidence. A class is made once for each
    selection, without arguments, and its instance is called likewise.

    Shotcaller enforces the limits, reuses logged runs and retires candidates that keep failing.
    It never calls a policy's choice guaranteed.

    Attributes:
        candidates: The two or more that can still win, in an order drawn from `selector.seed`.
        outcomes: The work that has ended. Higher scores are better here, and are logits if the
            settings ask for that. Each has its cost in `seconds`, where that is known.
        under_way: The work that has started and not ended.
        sliceable: The candidates for which `slice` may be asked.
        tolerance: The user's setting, in the unit of the scores here.
        p_value: The user's setting, or 0.05.
        last_call: No more work can be had. Unless the policy chooses now, the best mean leads.
    """

    candidates: tuple[str, ...]
    outcomes: tuple[Outcome, ...]
    under_way: tuple[Request, ...]
    sliceable: frozenset[str]
    tolerance: float
    p_value: float
    last_call: bool

    def scores(self, candidate: str) -> list[float]:
        """The scores of its whole runs, in the order of their draws."""
        runs = (run for run in self.outcomes if run.candidate == candidate and run.is_run)
        in_order = sorted(runs, key=lambda run: run.draw)
        return [run.score for run in in_order if run.score is not None]

    def run(self, candidate: str) -> Move:
        """Asks for a run on the first draw that the candidate has not had."""
        return Move("run", candidate)

    def slice(self, candidate: str) -> Move:
        """Asks for the first slice that the candidate has not had."""
        return Move("slice", candidate)

    def choose(self, candidate: str) -> Move:
        """Ends the selection in favour of a candidate that has a score."""
        return Move("choose", candidate)


class UserPolicy(Policy):
    """Puts a registered function or class to work, and checks each of its answers."""

    takes_slices = True
    is_open_ended = False

    def __init__(
        self, settings: SelectorSettings, candidates: int, code: Callable[..., Any]
    ) -> None:
        super().__init__(settings, candidates)
        self._function = self._guarded(code) if inspect.isclass(code) else code
        self._chosen: int | None = None

    def decide(self, history: History, last: bool = False) -> Decision:
        rows = {history.names[row]: row for row in history.active.tolist()}
        evidence = Evidence(
            candidates=tuple(rows),
            outcomes=tuple(history.outcomes),
            under_way=tuple(history.under_way),
            sliceable=frozenset(name for name, row in rows.items() if history.sliceable[row]),
            tolerance=self.settings.accepted_gap,
            p_value=self.risk,
            last_call=last,
        )
        self._chosen = None
        moves = self._checked(self._guarded(self._function, evidence), evidence)
        if not moves or moves[0].action != "choose":
            return [Piece(rows[move.candidate], is_slice=move.action == "slice") for move in moves]
        name = moves[0].candidate
        if not history.has_score(rows[name]):
            raise self._fault(f"chose {name!r}, which has no score: run it first")
        self._chosen = rows[name]
        return StopReason.CHOSEN

    def ranking(self, history: History) -> Ints:
        by_mean = super().ranking(history)
        return by_mean[np.argsort(by_mean != self._chosen, kind="stable")]

    def _guarded(self, function: Callable[..., Any], *arguments: Evidence) -> Any:
        try:
            answer = function(*arguments)
            return list(answer) if inspect.isgenerator(answer) else answer
        except (Exception, SystemExit) as error:
            fault = plugins.describe_fault(error)
            raise self._fault(f"failed ({fault}): mend its code") from error

    def _checked(self, answer: Any, evidence: Evidence) -> list[Move]:
        moves = list(answer) if isinstance(answer, list | tuple) else [answer]
        for move in moves:
            if not isinstance(move, Move) or (move.action == "choose" and len(moves) > 1):
                raise self._fault(
                    f"returned {reprlib.repr(answer)}: return evidence.choose(name), "
                    "evidence.run(name), or a list of runs and slices"
                )
            name = move.candidate
            if not isinstance(name, str) or name not in evidence.candidates:
                raise self._fault(f"named {reprlib.repr(name)}: name one of evidence.candidates")
            if move.action == "slice" and name not in evidence.sliceable:
                raise self._fault(f"asked for a slice of {name!r}: name one of evidence.sliceable")
        if not (moves or evidence.under_way or evidence.last_call):
            raise self._fault("asked for nothing while nothing is under way: run or choose")
        return moves

    def _fault(self, what: str) -> SelectionError:
        return SelectionError(" ".join(f"The policy {self.settings.method} {what}.".split()))
