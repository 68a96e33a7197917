"""What the user asks of a selection."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import TYPE_CHECKING, Self

from shotcaller.errors import ShotcallerError

if TYPE_CHECKING:
    from shotcaller.selection.policy import Policy

DEFAULT_P_VALUE = 0.05


@dataclass(frozen=True)
class SelectorSettings:
    """The method, and when it may stop. conf/selector/base.yaml describes each key.

    An unknown method is refused only when a selection starts, so that a stored selection opens
    without the plug-in that made it.
    """

    method: str = "race"
    p_value: float | None = None
    budget: int | None = None
    tolerance: float | None = None
    max_runs: int | None = None
    maximize: bool = True
    logit: bool = False
    fixed_split: bool = False
    seed: int = 0
    batch_size: int = 1
    screen: bool = False
    max_hours: float | None = None
    min_runs: int = 10

    def __post_init__(self) -> None:
        self._check_values()
        self.policy.check(self)

    @property
    def policy(self) -> "type[Policy]":
        """The method's class, which states its traits."""
        from shotcaller.selection.policies import policy_class  # noqa: PLC0415 (it imports this)

        return policy_class(self.method)

    @property
    def risk(self) -> float | None:
        """The p at which to stop, or None where only the budget ends the selection."""
        if self.p_value is not None:
            return self.p_value
        return None if self.policy.spends_whole_budget(self) else DEFAULT_P_VALUE

    @property
    def accepted_gap(self) -> float:
        """The tolerance, which is 0 unless it is given or `on_own_scores` has set it."""
        return self.tolerance or 0.0

    def on_own_scores(self) -> Self:
        """With the method's tolerance for scores that go from 0 to 1, unless one is given."""
        self.check_goal([0.0, 1.0])
        if self.tolerance is not None or not self.policy.own_tolerance:
            return self
        return replace(self, tolerance=self.policy.own_tolerance)

    def check_goal(self, scores: Iterable[float] = ()) -> None:
        """Refuses a goal that any choice would meet, among candidates with such scores.

        It is asked when a selection starts, so that one that was stored with such a goal opens.
        """
        if self.p_value is not None and self.p_value >= 0.5:
            raise self.refusal("p_value", "the risk of a wrong choice: below 0.5, such as 0.05")
        if self.accepted_gap >= 1 and not self.logit:
            in_range = [0 <= score <= 1 for score in scores]
            if in_range and all(in_range):
                raise self.refusal(
                    "tolerance", "below 1 on scores from 0 to 1, where one point is 0.01"
                )

    def as_given(self, score: float) -> float:
        """The inverse of `comparable`."""
        score = score if self.maximize else -score
        return (1 + math.tanh(score / 2)) / 2 if self.logit else score

    def comparable(self, score: float) -> float:
        """A score as the methods see it: transformed, and the higher the better."""
        score = math.log(score / (1 - score)) if self.logit else score
        return score if self.maximize else -score

    def _check_values(self) -> None:
        if not isinstance(self.method, str):
            raise self.refusal("method", "the name of a policy, such as race")
        if self.p_value is not None and not (_is_real(self.p_value) and 0 < self.p_value < 1):
            raise self.refusal("p_value", "above 0 and below 0.5, such as 0.05")
        gap = 0 if self.tolerance is None else self.tolerance
        if not (_is_real(gap) and 0 <= gap < math.inf):
            raise self.refusal("tolerance", "a difference in score, 0 or more")
        if self.max_hours is not None and not (_is_real(self.max_hours) and self.max_hours > 0):
            raise self.refusal("max_hours", "a number of hours above 0, such as 0.5")
        for key in ("budget", "max_runs", "min_runs", "batch_size", "seed"):
            value, least = getattr(self, key), int(key != "seed")
            if value is None and key in ("budget", "max_runs"):
                continue
            if not (_is_real(value) and isinstance(value, Integral) and int(value) >= least):
                raise self.refusal(key, f"a whole number, {least} or more")
        for key in ("maximize", "logit", "fixed_split", "screen"):
            if getattr(self, key) not in (True, False):
                raise self.refusal(key, "true or false")

    def refusal(self, key: str, wanted: str) -> ShotcallerError:
        """The error for a key whose value is not what is `wanted`."""
        return ShotcallerError(f"selector.{key} must be {wanted}, not {getattr(self, key)!r}.")


def _is_real(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)
