"""The limit on a sweep's size, which is checked before its points are listed."""

import math
from collections.abc import Iterable
from itertools import islice
from typing import Any, TypeVar

from shotcaller.errors import ShotcallerError

MOST_POINTS = 10_000

T = TypeVar("T")


def check_size(lengths: Iterable[int]) -> None:
    """Refuses a sweep whose keys have so many values each, if that makes too many points."""
    if math.prod(lengths) > MOST_POINTS:
        raise ShotcallerError(
            f"this sweep has more than {MOST_POINTS:,} points, which is the limit: sweep fewer "
            "keys or values, or give a range a larger step"
        )


def limited(values: Iterable[T]) -> list[T]:
    """One key's values, which may be endless, as a list."""
    listed = list(islice(values, MOST_POINTS + 1))
    check_size([len(listed)])
    return listed


def swept_texts(override: Any) -> list[str]:
    """The values of one of Hydra's overrides. It lists a whole range before it shuffles one."""
    if override.is_range_sweep() and (span := override.value()).step:
        check_size([int(min(max((span.stop - span.start) / span.step, 0), MOST_POINTS + 1))])
    return limited(override.sweep_string_iterator())
