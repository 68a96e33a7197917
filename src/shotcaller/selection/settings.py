"""What the user asks of a selection."""

import math
from dataclasses import dataclass
from numbers import Integral, Real
from typing import TYPE_CHECKING

from shotcaller.errors import ShotcallerError

if TYPE_CHECKING:
    from shotcaller.selection.policy import Policy

DEFAULT_P_VALUE = 0.05
DEFAULT_RUNS_PER_CANDIDATE = 200


@dataclass(frozen=True)
class SelectorSettings:
    """The method, and when it may stop. conf/selector/base.yaml describes each key.

    An unknown method is refused only when a selection starts, so that a stored selection opens
    without the plug-in that made it.
    """

    method: str = "paired"
    p_value: float | None = None
    budget: int | None = None
    tolerance: float = 0.0
    max_runs: int | None = None
    maximize: bool = True
    logit: bool = False
    fixed_split: bool = False
    seed: int = 0
    batch_size: int = 1
    screen: bool = False
    max_hours: float | None = None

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

    def comparable(self, score: float) -> float:
        """A score as the methods see it: transformed, and the higher the better."""
        score = math.log(score / (1 - score)) if self.logit else score
        return score if self.maximize else -score

    def _check_values(self) -> None:
        if not isinstance(self.method, str):
            raise self.refusal("method", "the name of a policy, such as paired")
        if self.p_value is not None and not (_is_real(self.p_value) and 0 < self.p_value < 1):
            raise self.refusal("p_value", "above 0 and below 1, such as 0.05")
        if not (_is_real(self.tolerance) and 0 <= self.tolerance < math.inf):
            raise self.refusal("tolerance", "a difference in score, 0 or more")
        if self.max_hours is not None and not (_is_real(self.max_hours) and self.max_hours > 0):
            raise self.refusal("max_hours", "a number of hours above 0, such as 0.5")
        for key, least in (("budget", 1), ("max_runs", 1), ("batch_size", 1), ("seed", 0)):
            value = getattr(self, key)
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
