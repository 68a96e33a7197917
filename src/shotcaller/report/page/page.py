"""The sections put together, as files."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

from jinja2 import Environment, StrictUndefined

from shotcaller.report.page.canvas import styled
from shotcaller.report.page.cost import Cost, describe_cost, duration
from shotcaller.report.page.course import course
from shotcaller.report.page.effects import effects
from shotcaller.report.page.epochs import epochs
from shotcaller.report.page.final_result import final_result
from shotcaller.report.page.heat_map import heat_map
from shotcaller.report.page.noise import noise, pairing_gain
from shotcaller.report.page.ranking import guarantee, ranking, runner_up
from shotcaller.report.page.study import Study
from shotcaller.report.verdict import percent
from shotcaller.wording import one_line

PAGE = "report.html"

_SECTIONS = (ranking, guarantee, runner_up, course, epochs, heat_map, noise, pairing_gain, effects)
_SECTIONS_ON_SLICES = (ranking, guarantee, runner_up, effects)
_AT_THE_TOP = ("noise", "test")  # their warnings qualify the verdict and the final figure


@dataclass(frozen=True)
class Report:
    """The files to write, the lines for the terminal, and the numbers for result.json."""

    files: dict[str, bytes]  # by path within the report's folder
    summary: list[str]
    headlines: dict[str, Any]


def build_report(study: Study, formats: Sequence[str] = ("svg",)) -> Report:
    """Draw the figures in each of `formats`, and put the page together."""
    names = study.names
    with styled():
        makers = _SECTIONS_ON_SLICES if study.on_slices else _SECTIONS
        dev = [section for make in makers if (section := make(study))]
        sections = [*dev, test := final_result(study)]
        figures = [section.figure for section in sections if section.figure]
        drawn = {figure.name: figure.files(formats) for figure in figures}
    written = {
        f"figures/{name}.{kind}": content
        for name, by_kind in drawn.items()
        for kind, content in by_kind.items()
    }
    for table in (table for section in sections for table in section.tables if table.rows):
        # Programs read the CSV, and match its whole names with those in MLflow and result.json.
        shown = table.with_names(names)
        texts = {"csv": table.csv(), "md": shown.markdown(), "tex": shown.latex()}
        written |= {f"tables/{table.name}.{kind}": text.encode() for kind, text in texts.items()}

    done, even = Cost.done(study.verdict), Cost.of_even_sweep(study.verdict)
    cost = describe_cost(study, done, even)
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
        tiles=_tiles(study, done, even),
        headline=names.shorten(study.summary),
        warnings=list(map(names.shorten, warnings)),
        dev=[section.with_names(names) for section in dev],
        test=test.with_names(names),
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
        "runs": done.runs,
        "even_sweep_runs": even.runs,
        "slices": done.slices,
        "even_sweep_slices": even.slices,
        "seconds": done.seconds,
        "even_sweep_seconds": even.seconds,
        "notes": [*study.notes, *study.evidence.absent],
        "caveats": warnings,
        "runner_up": None,
        **{key: value for section in sections for key, value in section.headlines.items()},
    }
    verdict = [names.shorten(study.summary), names.shared, f"Selected on {study.reading}."]
    summary = [*verdict, cost, *test.findings]
    return Report({PAGE: page.encode(), **written}, list(filter(None, summary)), headlines)


def _tiles(study: Study, done: Cost, even: Cost) -> list[tuple[str, str]]:
    """Figures and their labels."""
    tiles = []
    has_figure = study.verdict.guaranteed or study.standings[0].belief is not None
    if study.confidence is not None and has_figure:
        claim = "within tolerance" if study.stop_reason == "within_tolerance" else "the best"
        kind = "guaranteed" if study.verdict.guaranteed else "posterior probability"
        label = f"{kind} that the {study.role} is {claim}"
        if study.selector.policy.claims_by == "indifference_zone" and study.role == "winner":
            label = f"{study.selector.method}'s guarantee"
        tiles.append((percent(study.confidence), label))
    counts = [] if study.on_slices else [("run", done.runs, even.runs)]
    if done.slices:
        counts.append(("slice", done.slices, even.slices))
    for noun, used, most in counts:
        against = f", against {most:,} for an even sweep" if most > used else ""
        tiles.append((f"{used:,}", f"{noun}{'' if used == 1 else 's'}{against}"))
    if done.seconds:
        tiles.append((duration(done.seconds), "of work, reused work included"))
    tiles.append((str(len(study.standings)), "candidates" if study.standings[1:] else "candidate"))
    return tiles
