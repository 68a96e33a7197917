"""Going through the jobs of a sweep, of which one may fail without stopping the rest."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from shotcaller.errors import ShotcallerError
from shotcaller.workflows.output import write_result
from shotcaller.workflows.planning import Plan

log = logging.getLogger(__name__)

Result = dict[str, Any]


def sweep(
    plans: Sequence[Plan], run: Callable[[Plan], Result], show: Callable[[list[Result]], None]
) -> None:
    """Jobs that share an `out` get a numbered folder each, and a list of all in result.json."""
    folders = {plan.settings.out for plan in plans}
    shared = folders.pop() if len(plans) > 1 and len(folders) == 1 else None
    results, failures = [], []
    for number, plan in enumerate(plans):
        if shared:
            plan = replace(plan, settings=replace(plan.settings, out=shared / str(number)))
        log.info("%s%s", f"[{number + 1}/{len(plans)}] " if len(plans) > 1 else "", plan.run_name)
        try:
            results.append(run(plan))
        except ShotcallerError as error:
            if len(plans) == 1:
                raise
            log.error("%s", error)
            failures.append({"run": plan.run_name, "error": str(error)})
        else:
            write_result(plan.settings.out, results[-1])
    write_result(shared, {"runs": results, "failures": failures})
    if results:
        show(results)
    if failures:
        raise ShotcallerError(f"{len(failures)} of {len(plans)} runs failed: the causes are above")
