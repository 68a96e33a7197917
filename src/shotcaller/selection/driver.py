"""Runs a policy to its verdict: logged runs first, then new ones."""

from collections.abc import Callable, Iterable, Sequence

from shotcaller.selection.progress import Progress
from shotcaller.selection.records import (
    WHOLE_RUNS_ONLY,
    Outcome,
    PartialWork,
    Request,
    SelectionInterrupted,
    StopReason,
    Verdict,
)
from shotcaller.selection.settings import SelectorSettings
from shotcaller.selection.state import Selection

Launch = Callable[[Sequence[Request]], Iterable[Outcome]]


def run_selection(
    names: Sequence[str],
    settings: SelectorSettings,
    logged: Sequence[Outcome] = (),
    launch: Launch | None = None,
    partial: PartialWork = WHOLE_RUNS_ONLY,
    watch: Callable[[Progress], object] | None = None,
) -> Verdict:
    """Select among `names`. Without `launch`, stop when the logged runs are not enough.

    `launch` starts the runs that it is given, which may be more than `batch_size` (the first runs,
    or a whole round), and yields outcomes as they come. It may return while runs are under way, as
    soon as it has yielded one and has a worker free. It is then called again, perhaps with no new
    runs. An interrupt raises `SelectionInterrupted`, which has the verdict so far.

    `watch` is given the standing before each launch, and after each run.
    """
    selection = Selection(names, settings, logged, partial)
    try:
        while not isinstance(step := selection.ask(can_launch=launch is not None), Verdict):
            assert launch is not None
            if watch:
                watch(selection.progress())
            for outcome in launch(step):
                selection.tell(outcome)
                if watch and not outcome.is_slice:
                    watch(selection.progress())
    except KeyboardInterrupt:
        raise SelectionInterrupted(selection.verdict(StopReason.INTERRUPTED)) from None
    return step
