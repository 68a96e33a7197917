"""What the verdict guarantees, who may still be the best, and whom no guarantee covers."""

from shotcaller.report.page.section import Section
from shotcaller.report.page.study import Study
from shotcaller.report.verdict import assumed_shape, describe_guarantee, why_screened
from shotcaller.wording import listing

_MOST_NAMED = 12


def guarantee(study: Study) -> Section | None:
    """None if nothing was compared."""
    verdict, in_points = study.verdict, study.unit.points
    if study.confidence is None or study.best is None:
        return None
    section = Section("guarantee", "What is guaranteed")
    if verdict.guaranteed:
        section.findings.append(
            "Under the assumptions below, the verdict is wrong with a probability of at most "
            f"{study.selector.risk:g}, however small the gaps are and whenever the selection stops."
        )
    else:
        if study.standings[0].belief is not None:
            section.findings.append(
                "P(best) is a posterior probability, and no guarantee: it overstates where "
                "candidates are close."
            )
        section.findings.append(describe_guarantee(verdict, study.selector, in_points))
    screened = {
        s.name: why for s in study.standings if (why := why_screened(s, study.selector, in_points))
    }
    if rivals := verdict.not_ruled_out[1:]:
        section.findings.append(
            f"Besides the {study.role}, these are not ruled out as the best: "
            f"{listing(rivals, _MOST_NAMED)}."
        )
    elif verdict.not_ruled_out:
        some_left = screened or any(standing.retired for standing in study.standings)
        which = " that stayed in" if some_left else ""
        section.findings.append(f"Every rival{which} is ruled out as the best.")
    if screened:
        reasons = [f"{name} ({why})" for name, why in screened.items()]
        section.warnings.append(
            f"Screened out: {listing(reasons, _MOST_NAMED)}. No guarantee covers them, since a "
            "candidate that starts badly can still end best."
        )
    section.method.append(
        f"This assumes that the draws are independent, and that the difference between two "
        f"candidates on one {study.piece} is {assumed_shape(verdict, study.selector)} about its "
        "mean. That fails if only some candidates sometimes collapse, or if two differ on so few "
        "rows that their scores are mostly equal. A lead that rarely shows can then be missed."
    )
    section.headlines |= {
        "guaranteed": verdict.guaranteed,
        "gap_bound": verdict.gap_bound,
        "not_ruled_out": list(verdict.not_ruled_out),
        "screened_out": list(screened),
    }
    return section
