"""The sections put together, as files."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

from jinja2 import Environment, StrictUndefined

from shotcaller.reporting.report.canvas import styled
from shotcaller.reporting.report.course import course
from shotcaller.reporting.report.effects import effects
from shotcaller.reporting.report.epochs import epochs
from shotcaller.reporting.report.heat_map import heat_map
from shotcaller.reporting.report.held_out import held_out
from shotcaller.reporting.report.noise import noise, pairing_gain
from shotcaller.reporting.report.ranking import ranking
from shotcaller.reporting.report.study import Study
from shotcaller.reporting.report.units import one_line
from shotcaller.reporting.verdict import percent
from shotcaller.wording import counted

PAGE = "report.html"

_SECTIONS = (ranking, course, epochs, heat_map, noise, pairing_gain, effects)
_AT_THE_TOP = ("noise", "test")  # their warnings qualify the verdict and the final figure
_WHY = {
    "confident": "It stopped on reaching the confidence that was asked for.",
    "within_tolerance": "It stopped once no rival was likely to lead by more than the tolerance.",
}


@dataclass(frozen=True)
class Report:
    """The files to write, the lines for the terminal, and the numbers for result.json."""

    files: dict[str, bytes]  # by path within the report's folder
    summary: list[str]
    headlines: dict[str, Any]


def build_report(study: Study, formats: Sequence[str] = ("svg",)) -> Report:
    """Draw the figures in each of `formats`, and put the page together."""
    with styled():
        dev = [section for make in _SECTIONS if (section := make(study))]
        sections = [*dev, test := held_out(study)]
        figures = [section.figure for section in sections if section.figure]
        drawn = {figure.name: figure.files(formats) for figure in figures}
    written = {
        f"figures/{name}.{kind}": content
        for name, by_kind in drawn.items()
        for kind, content in by_kind.items()
    }
    for table in (table for section in sections for table in section.tables if table.rows):
        texts = {"csv": table.csv(), "md": table.markdown(), "tex": table.latex()}
        written |= {f"tables/{table.name}.{kind}": text.encode() for kind, text in texts.items()}

    depth = max(standing.runs for standing in study.standings)
    even_sweep = depth * len(study.standings)
    cost = _cost(study, depth, even_sweep)
    warnings = [
        *study.caveats,
        *study.evidence.findings,
        *(w for s in sections if s.name in _AT_THE_TOP for w in s.warnings),
    ]
    environment = Environment(
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: one_line(value) if type(value) is str else value,
    )
    template = files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    page = environment.from_string(template).render(
        study=study,
        cost=cost,
        tiles=_tiles(study, even_sweep),
        warnings=warnings,
        dev=dev,
        test=test,
        images={name: base64.b64encode(kinds["svg"]).decode() for name, kinds in drawn.items()},
    )
    headlines = {
        "selection_run_id": study.selection_id,
        "verdict": study.summary,
        "best": study.best,
        "confidence": study.confidence,
        "stop_reason": study.stop_reason,
        "metric": study.metric,
        "maximize": study.selector.maximize,
        "runs": len(study.outcomes),
        "even_sweep_runs": even_sweep,
        "notes": [*study.notes, *study.evidence.absent],
        "caveats": warnings,
        **{key: value for section in sections for key, value in section.headlines.items()},
    }
    summary = [study.summary, f"Selected on {study.reading}.", cost, *test.findings]
    return Report({PAGE: page.encode(), **written}, list(filter(None, summary)), headlines)


def _cost(study: Study, depth: int, even_sweep: int) -> str:
    if len(study.standings) < 2:
        return ""
    runs, why = len(study.outcomes), _WHY.get(study.stop_reason, "")
    if study.confidence is None:
        why = "It stopped because the others were retired."
    return (
        f"{why} It used {counted(runs, 'run')}; an even sweep of that depth, {depth} for each of "
        f"{len(study.standings)} candidates, takes "
        f"{'the same' if even_sweep == runs else even_sweep}."
    ).strip()


def _tiles(study: Study, even_sweep: int) -> list[tuple[str, str]]:
    """Figures and their labels."""
    runs, tiles = len(study.outcomes), []
    if study.confidence is not None and study.standings[0].belief is not None:
        claim = "within tolerance" if study.stop_reason == "within_tolerance" else "the best"
        kind = "guaranteed" if study.verdict.guaranteed else "posterior probability"
        label = f"{kind} that the {study.role} is {claim}"
        if study.selector.method == "kn" and study.role == "winner":
            label = "kn's guarantee"
        tiles.append((percent(study.confidence), label))
    against = f", against {even_sweep:,} for an even sweep" if even_sweep > runs else ""
    tiles.append((f"{runs:,}", f"{'run' if runs == 1 else 'runs'}{against}"))
    tiles.append((str(len(study.standings)), "candidates" if study.standings[1:] else "candidate"))
    return tiles
