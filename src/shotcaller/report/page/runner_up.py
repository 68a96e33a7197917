"""The winner beside the runner-up, on the same Dev rows."""

from shotcaller.report import side_by_side
from shotcaller.report.page.section import Section
from shotcaller.report.page.study import Study

_MOST_LISTED = 100


def runner_up(study: Study) -> Section | None:
    """None unless the two have predictions or slices in common."""
    if (comparison := study.evidence.runner_up) is None:
        return None
    labels = [f"the {study.role}", "the runner-up"]
    headline = comparison.to_json()
    return Section(
        "runner-up",
        f"The {study.role} and the runner-up",
        findings=[
            f"The runner-up is {comparison.names[1]}.",
            *side_by_side.findings(comparison, labels),
        ],
        warnings=list(comparison.result.caveats),
        tables=[
            *side_by_side.summary_tables(comparison, labels, _MOST_LISTED),
            side_by_side.rows_table(comparison, labels, _MOST_LISTED),
        ],
        method=[side_by_side.method(comparison)],
        headlines={"runner_up": {k: v for k, v in headline.items() if k != "disagreements"}},
    )
