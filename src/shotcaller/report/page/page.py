"""The sections put together, as files."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

from jinja2 import Environment, StrictUndefined

from shotcaller.report.page.canvas import styled
from shotcaller.report.page.course import course
from shotcaller.report.page.dev_scores import epochs, heat_map
from shotcaller.report.page.effects import effects
from shotcaller.report.page.final_result import final_result
from shotcaller.report.page.noise import noise, pairing_gain
from shotcaller.report.page.ranking import guarantee, ranking, runner_up
from shotcaller.report.page.study import Study
from shotcaller.report.tables import percent, work_time
from shotcaller.report.verdict import Cost
from shotcaller.wording import counted, one_line

PAGE = "report.html"

_SECTIONS = (ranking, guarantee, runner_up, course, epochs, heat_map, noise, pairing_gain, effects)
_SECTIONS_ON_SLICES = (ranking, guarantee, runner_up, effects)
_AT_THE_TOP = ("noise", "test")  # their warnings qualify the verdict and the final figure
_WHY = {
    "confident": "It stopped on reaching the confidence that was asked for.",
    "within_tolerance": "It stopped once no rival was likely to lead by more than the tolerance.",
    "rows_exhausted": "It stopped once more draws on these rows could not help.",
}
_WHY_IF_GUARANTEED = {
    "confident": "It stopped once every rival was ruled out.",
    "within_tolerance": "It stopped once no rival could lead by more than the tolerance.",
}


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
    cost = _describe_cost(study, done, even)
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
        kind = "confidence" if study.verdict.guaranteed else "posterior probability"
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
        tiles.append((work_time(done.seconds), "of work, reused work included"))
    tiles.append((str(len(study.standings)), "candidates" if study.standings[1:] else "candidate"))
    return tiles


def _describe_cost(study: Study, done: Cost, even: Cost) -> str:
    """Why the selection stopped, what it used, and what that saved. Empty without a rival."""
    if len(study.standings) < 2:
        return ""
    why = (_WHY_IF_GUARANTEED if study.verdict.guaranteed else _WHY).get(study.stop_reason, "")
    if study.confidence is None:
        why = "It stopped because the others were retired."
    if done.slices:
        sweep = f"takes {'the same' if str(even) == str(done) else even}"
    else:
        field = len(study.standings)
        sweep = f"{even.runs // field} for each of {field} candidates, "
        sweep += f"takes {'the same' if even.runs == done.runs else even.runs}"
    sentences = [
        why,
        f"It used {done}; an even sweep of that depth{' ' if done.slices else ', '}{sweep}.",
    ]
    if stopped := sum(bool(s.screened) and not s.runs for s in study.standings):
        sentences.append(f"The screen also began {counted(stopped, 'run')} and stopped early.")
    if done.seconds and even.seconds:
        saved = 1 - done.seconds / even.seconds
        share = f", {saved:.0%} less than that sweep would" if saved >= 0.01 else ""
        sentences.append(f"The work took {work_time(done.seconds)}{share}.")
    return " ".join(filter(None, sentences))
