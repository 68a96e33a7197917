"""The sections put together, as files."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.resources import files
from typing import Any

from jinja2 import Environment, StrictUndefined

from shotcaller.data.findings import said_once
from shotcaller.report.cost import Cost
from shotcaller.report.names import ShortNames
from shotcaller.report.page.canvas import styled
from shotcaller.report.page.course import course
from shotcaller.report.page.dev_scores import epochs, heat_map
from shotcaller.report.page.effects import effects
from shotcaller.report.page.final_result import final_result, result_in_brief
from shotcaller.report.page.labels import labels
from shotcaller.report.page.learning_curve import learning_curve
from shotcaller.report.page.noise import noise, pairing_gain
from shotcaller.report.page.ranking import guarantee, ranking, runner_up
from shotcaller.report.page.results import describe_best, results_by_task
from shotcaller.report.page.study import Section, Study, Sweep
from shotcaller.report.tables import Table, percent, work_time
from shotcaller.wording import counted, one_line

PAGE = "report.html"

_SECTIONS = (ranking, guarantee, runner_up, course, epochs, heat_map, noise, pairing_gain, effects)
_SECTIONS_ON_SLICES = (ranking, guarantee, runner_up, effects)
_QUALIFYING = ("noise", "test")  # their warnings qualify the verdict and the final figure
_MOST_PRINTED = 7  # columns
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
    table: Table | None  # for the terminal


def build_report(study: Study, formats: Sequence[str] = ("svg",)) -> Report:
    """The report of a verdict, with its figures in each of `formats`."""
    names, evidence = study.names, study.evidence
    done, even = Cost.done(study.verdict), Cost.of_even_sweep(study.verdict)
    cost = _describe_cost(study, done, even)
    with styled():
        makers = _SECTIONS_ON_SLICES if study.on_slices else _SECTIONS
        dev = [section for make in makers if (section := make(study))]
        test, results = final_result(study), results_by_task(evidence.results)
        more = results, learning_curve(evidence.results), labels(evidence.labels)
        parts = [test, *filter(None, more)]
        qualifying = (w for s in (*dev, test) if s.name in _QUALIFYING for w in s.warnings)
        warnings = said_once([*study.caveats, *evidence.findings, *qualifying])
        written = _files(
            dev,
            parts,
            names,
            formats,
            study=study,
            experiment=study.experiment,
            source=study.selection_id and f"Selection {study.selection_id}.",
            headline=_in_two(names.shorten(study.summary), names.of.get(study.best or "", "")),
            is_stale=study.is_stale,
            final=result_in_brief(study),
            after=[cost],
            tiles=_tiles(study, done, even),
            warnings=list(map(names.shorten, warnings)),
            notes=[*study.notes, *evidence.absent],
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
        "notes": [*study.notes, *evidence.absent],
        "caveats": warnings,
        "runner_up": None,
        **{key: value for section in (*dev, *parts) for key, value in section.headlines.items()},
    }
    verdict = [names.shorten(study.summary), names.shared, f"Selected on {study.reading}."]
    summary = [*verdict, cost, *test.findings, *results.with_names(names).findings]
    return Report(written, list(filter(None, summary)), headlines, _to_print(results))


def build_sweep_report(sweep: Sweep, formats: Sequence[str] = ("svg",)) -> Report:
    """The report of runs that no verdict covers. It opens with their learning curve, if any."""
    names = sweep.results.names
    with styled():
        curve = learning_curve(sweep.results)
        results = results_by_task(sweep.results, with_figure=curve is None)
        parts = [part for part in (curve, results, labels(sweep.labels)) if part]
        findings = list(map(names.shorten, curve.findings if curve else []))
        findings = findings or [names.shorten(describe_best(sweep.results))]
        warnings = said_once([*sweep.caveats, *(w for part in parts for w in part.warnings)])
        written = _files(
            [],
            [replace(parts[0], findings=[]), *parts[1:]],
            names,
            formats,
            study=None,
            experiment=sweep.experiment,
            source=sweep.run_id and f"Sweep {sweep.run_id}.",
            headline=_in_two(findings[0]),
            is_stale=False,
            final=None,
            after=findings[1:],
            tiles=[],
            warnings=list(map(names.shorten, warnings)),
            notes=sweep.notes,
        )
    headlines = {
        "sweep_run_id": sweep.run_id,
        "notes": list(sweep.notes),
        "caveats": warnings,
        **{key: value for part in parts for key, value in part.headlines.items()},
    }
    return Report(written, findings, headlines, _to_print(results))


def _to_print(results: Section) -> Table | None:
    """The table of results, if it has more than the verdict says and fits a terminal."""
    table = next(iter(results.with_names(ShortNames({})).tables), None)
    if not table or len(table.rows) < 2 or len(table.columns) > _MOST_PRINTED:
        return None
    texts = [
        [
            " ".join(column.parts(cell)).strip()
            for column, cell in zip(table.columns, row, strict=True)
        ]
        for row in table.rows
    ]
    return replace(table, rows=texts)


def _in_two(verdict: str, leader: str = "") -> tuple[str, str]:
    """Up to the end of the first sentence that names the leader, and the rest."""
    end = verdict.find(". ", max(verdict.find(leader), 0) + len(leader))
    return (verdict[: end + 1], verdict[end + 2 :]) if end >= 0 else (verdict, "")


def _files(
    dev: Sequence[Section],
    parts: Sequence[Section],
    names: ShortNames,
    formats: Sequence[str],
    **top: Any,
) -> dict[str, bytes]:
    """The page, its figures and its tables. The first section's figure goes at the top."""
    written, images = dict[str, bytes](), {}
    for section in (*dev, *parts):
        if figure := section.figure:
            drawn = figure.files(formats)
            written |= {f"figures/{figure.name}.{kind}": data for kind, data in drawn.items()}
            narrow = section.narrow_figure and section.narrow_figure.files(["svg"])["svg"]
            images[figure.name] = [
                base64.b64encode(s or b"").decode() for s in (drawn["svg"], narrow)
            ]
        for table in (table for table in section.tables if table.rows):
            # Programs read the CSV, and match its whole names with those in MLflow and result.json.
            shown = table.with_names(section.names or names)
            texts = {"csv": table.csv(), "md": shown.markdown(), "tex": shown.latex()}
            written |= {f"tables/{table.name}.{k}": text.encode() for k, text in texts.items()}
    environment = Environment(
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: one_line(value) if type(value) is str else value,
    )
    template = files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    page = environment.from_string(template).render(
        dev=[section.with_names(names) for section in dev],
        parts=[part.with_names(names) for part in parts if part.findings or part.tables],
        first=(dev or parts)[0],
        shared=names.shared,
        images=images,
        **top,
    )
    return {PAGE: page.encode(), **written}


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
