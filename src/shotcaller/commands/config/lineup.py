"""Which candidates of a field enter a selection on one data set, given its time."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from shotcaller.commands.config.composing import Point
from shotcaller.commands.config.inheriting import run_settings
from shotcaller.commands.config.keys import is_within
from shotcaller.commands.config.overrides import override_key
from shotcaller.data.records import labels_of
from shotcaller.data.single import SingleDataSet
from shotcaller.errors import ShotcallerError
from shotcaller.learners.estimates import Seconds, estimate
from shotcaller.runs.settings import RunSettings
from shotcaller.wording import counted, duration, listing

log = logging.getLogger(__name__)

_ROUNDS = 3  # that the time must suffice for
_MANY_DEV_ROWS = 500  # with these in a draw, one round fewer will do
_SHARE_WITHOUT_EPOCHS = 0.5  # of the time, so that some is left for a tuned candidate
_LEAST_ROWS_SEEN = 2000  # in a fit that gets fewer epochs than it asks for
_MOST_LABELS_UNTAUGHT = 20
_EPOCHS = "trainer.max_epochs"


class Entrant(NamedTuple):
    """A point of the sweep, under its name in the field."""

    name: str
    point: Point

    def __str__(self) -> str:
        others = (text for text in self.point.swept if override_key(text) != "candidate")
        return " ".join([self.name, *others])


def line_up(entrants: Sequence[Entrant], data: SingleDataSet) -> list[Entrant]:
    """Those that have a chance, and that `selector.max_hours` suffices for, the earlier first.

    One that is tuned may enter with fewer epochs. What is left out is logged.
    """
    hours = entrants[0].point.config["selector"]["max_hours"]
    seconds, rows = 3600 * (hours or 0), len(data.dev(0).pool)
    rounds = _ROUNDS - (len(data.dev(0).rows) >= _MANY_DEV_ROWS)
    entered: list[tuple[Entrant, Seconds]] = []
    seen = set[tuple[str, int]]()
    left_out, shortened = defaultdict[str, list[str]](list), []
    for place, entrant in enumerate(entrants):
        try:
            settings = run_settings("select", entrant.point)
            wanted = _epochs(settings)
            entrant = _without_idle_sweeps(entrant, settings)
            if (key := (str(entrant), wanted)) in seen:
                continue
            seen.add(key)
            if entrant.point.is_optional and (why := _why_hopeless(settings, data)):
                left_out[why].append(str(entrant))
                continue
            fewer = [n for n in range(wanted - 1, 0, -1) if n * rows >= _LEAST_ROWS_SEEN]
            costs = {n: estimate(settings, data, n) for n in (wanted, *fewer)}
        except ShotcallerError as error:
            if not entrant.point.is_optional or not entered:
                raise
            left_out[str(error)].append(str(entrant))
            continue
        makes_way = not wanted and any(_is_tuned(later.point) for later in entrants[place + 1 :])
        room = seconds * (_SHARE_WITHOUT_EPOCHS if makes_way else 1)
        others = [cost for _, cost in entered]
        fitting = [
            n for n, cost in costs.items() if not hours or _total([*others, cost], rounds) <= room
        ]
        if not fitting and entered:
            left_out["too slow here"].append(str(entrant))
            continue
        if (epochs := next(iter(fitting), wanted)) < wanted:
            entrant = entrant._replace(point=_with_epochs(entrant.point, epochs))
            shortened.append(f" {entrant} gets {counted(epochs, 'epoch')} of {wanted}.")
        entered.append((entrant, costs[epochs]))

    names = dict.fromkeys(entrant.name for entrant, _ in entered)
    within = f", for at most {duration(seconds)}" if hours else ""
    log.info("Racing %s%s.%s", listing(names, 12), within, "".join(dict.fromkeys(shortened)))
    if left_out:
        reasons = (f"{listing(dict.fromkeys(its), 12)} ({why})" for why, its in left_out.items())
        more = " A higher selector.max_hours lets more in." * ("too slow here" in left_out)
        log.info("Left out: %s.%s", "; ".join(reasons), more)
    return [entrant for entrant, _ in entered]


def _without_idle_sweeps(entrant: Entrant, settings: RunSettings) -> Entrant:
    """A sweep of a whole field also goes over candidates that it has no bearing on."""
    kind, idle = settings.model.kind, set[str]()
    if kind in ("tfidf", "embedding", "encoder"):
        idle |= {"prompt", "wording"}
    if kind in ("tfidf", "embedding", "nli", "served") or not settings.trainer.max_epochs:
        idle |= {"optim", "trainer"}
    swept = (text for text in entrant.point.swept if not is_within(override_key(text), idle))
    return entrant._replace(point=replace(entrant.point, swept=tuple(swept)))


def _total(costs: Sequence[Seconds], rounds: int) -> float:
    return sum(c.once + rounds * c.run for c in costs) + max(c.finish for c in costs)


def _epochs(settings: RunSettings) -> int:
    return settings.trainer.max_epochs if settings.model.kind in ("encoder", "lm") else 0


def _is_tuned(point: Point) -> bool:
    config = point.config
    kind, epochs = config["model"]["kind"], config["trainer"]["max_epochs"]
    return kind in ("auto", "encoder", "lm") and bool(epochs)


def _why_hopeless(settings: RunSettings, data: SingleDataSet) -> str | None:
    """A small model that learns from no rows has only the labels' names to go by."""
    labels, kind = labels_of(data.test.rows), settings.model.kind
    learns = _epochs(settings) or (kind == "lm" and settings.prompt.retrieves)
    if not labels or kind not in ("lm", "nli") or learns:
        return None
    if len(labels) > _MOST_LABELS_UNTAUGHT:
        return f"hopeless without training on {len(labels)} labels"
    has_names = all(sum(map(str.isalpha, label)) > 1 for label in labels)
    return None if has_names else "hopeless without training, as the labels are no words"


def _with_epochs(point: Point, epochs: int) -> Point:
    config = point.config | {"trainer": point.config["trainer"] | {"max_epochs": epochs}}
    others = [text for text in point.overrides if override_key(text) != _EPOCHS]
    return replace(point, config=config, overrides=(*others, f"{_EPOCHS}={epochs}"))
