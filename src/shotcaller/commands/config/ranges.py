"""Hydra's `interval(...)`, as points that are well spread over all the ranges of a sweep."""

import math
from collections.abc import Sequence

from shotcaller.commands.config.overrides import Override, Range


def sampled(overrides: Sequence[Override], count: int) -> list[tuple[Override, ...]]:
    """The overrides with a value in the place of each range, in up to `count` different ways.

    Halton's sequence fills the gaps between its earlier points, so a larger count keeps those.
    """
    keys = sorted(override.key for override in overrides if isinstance(override, Range))
    if not keys:
        return [tuple(overrides)]
    from scipy.stats import qmc  # noqa: PLC0415 (slow to import)

    # Its first point is a corner.
    places = qmc.Halton(len(keys), scramble=False).fast_forward(1).random(count).tolist()
    points = (
        tuple(_at(o, place[keys.index(o.key)]) if isinstance(o, Range) else o for o in overrides)
        for place in places
    )
    return list(dict.fromkeys(points))


def _at(span: Range, share: float) -> Override:
    low, high = span.low, span.high + span.is_whole
    value = low * (high / low) ** share if span.is_log else low + share * (high - low)
    if span.is_whole:
        value = math.floor(value)
    else:  # Three digits make a readable name.
        scale = min(value, high - low) if span.is_log else high - low
        value = round(value, 2 - math.floor(math.log10(scale)))
    return Override(f"{span.text.partition('=')[0]}={value}", is_swept=True)
