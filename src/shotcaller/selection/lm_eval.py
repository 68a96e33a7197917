"""Reads the folder that lm-evaluation-harness writes with --log_samples."""

import logging
import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shotcaller.data.formats.json_values import read_json, stream_json
from shotcaller.data.formats.opening import Limits, files_under
from shotcaller.data.records import Place
from shotcaller.errors import ShotcallerError
from shotcaller.wording import listing

logger = logging.getLogger(__name__)

SAMPLES = re.compile(r"samples_(?P<task>.+?)(?P<date>_\d{4}-\d\d-\d\dT[\d.:-]+)?\.jsonl(\.gz)?")
# For the versions of lm-eval whose lines do not list their metrics.
_USUAL_METRICS = ("acc", "acc_norm", "exact_match", "em", "f1")
# Arguments of a model that do not make it another candidate.
_INCIDENTAL = re.compile("batch_size|device|parallel|trust_remote_code|token$|key$|url$|memory")

Scores = dict[tuple[str, str, str], float]  # by candidate, task and row


@dataclass(frozen=True)
class _Samples:
    """One task's file, and the results file of the same call, which is empty if there is none."""

    path: Path
    task: str
    results: Mapping[str, Any]

    def settings(self) -> set[str]:
        """What the call was given, as `key=value`, beside its model's name."""
        config = _part(self.results, "config")
        given = config.get("model_args") or ""
        if isinstance(given, dict):
            pairs = [f"{key}={value}" for key, value in given.items()]
        else:
            pairs = str(given).split(",")
        if config.get("gen_kwargs"):
            pairs.append(f"gen_kwargs={config['gen_kwargs']}")
        if self.results.get("chat_template"):
            pairs.append("chat=true")
        if self.task in (shots := _part(self.results, "n-shot")):
            pairs.append(f"shots={shots[self.task]}")
        return {pair for pair in pairs if pair and not _INCIDENTAL.search(pair.partition("=")[0])}


def read_samples(folder: Path, metric: str | None) -> tuple[Scores, dict[str, bool | None]]:
    """The rows' scores, and for each metric whether higher is better, if the results files say.

    `metric` is written as in lm-eval's results: `acc_norm`, or `exact_match,flexible-extract` with
    a filter. By default it is each task's first that gives a row a score from 0 to 1. Where the
    tasks differ in direction, a score that is better when lower counts as 1 less that score.
    """
    files, scores = _by_candidate(folder), Scores()
    measures: dict[str, tuple[str, str]] = {}  # by task, so that all candidates have the same
    documents: dict[tuple[str, str], Any] = {}
    for (name, task), samples in files.items():
        for where, line in stream_json(samples.path):
            if not isinstance(line, dict) or "doc_id" not in line:
                raise ShotcallerError(
                    f"{where} has no doc_id, so lm-eval did not write it: remove it."
                )
            if task not in measures:
                measures[task] = _measure(line, metric)
            key, wanted_filter = measures[task]
            if not key:
                break
            if line.get("filter", wanted_filter) != wanted_filter:
                continue
            row, document = str(line["doc_id"]), line.get("doc_hash")
            if document and documents.setdefault((task, row), document) != document:
                raise ShotcallerError(
                    f"{where}: document {row} of {task} differs between the candidates: "
                    "run them on the same version of the task."
                )
            if (name, task, row) in scores:
                raise ShotcallerError(
                    f"{where}: document {row} is there twice, and no filter tells the two "
                    "apart: keep one line for each document."
                )
            scores[name, task, row] = _score(line, key, where)
    if not scores:
        wanted = f"selector.metric={metric}" if metric else "a score from 0 to 1, such as acc"
        raise ShotcallerError(f"No sample under {folder} has {wanted}: check selector.metric.")
    scored = dict.fromkeys(task for _, task, _ in scores)
    if left_out := [task for task in measures if task not in scored]:
        logger.warning("Left out for having no such score of a row: %s.", listing(left_out))
    used = dict.fromkeys(",".join(measures[task]) for task in scored)
    logger.info("Read lm-eval's samples of %s, scored by %s.", listing(scored), listing(used))
    metrics = {task: measures[task][0] for task in scored}
    return _in_one_direction(scores, metrics, list(files.values()))


def _by_candidate(folder: Path) -> dict[tuple[str, str], _Samples]:
    """By candidate and task. Of a task's files with the same settings, the latest counts."""
    by_model: dict[tuple[str, str], list[_Samples]] = defaultdict(list)
    results: dict[Path, Mapping[str, Any]] = {}
    for path in sorted(files_under(folder)):
        if match := SAMPLES.fullmatch(path.name):
            beside = path.with_name(f"results{match['date'] or ''}.json")
            if beside not in results:
                found = next(iter(read_json(beside, Limits())), ()) if beside.exists() else ()
                results[beside] = found[1] if found and isinstance(found[1], dict) else {}
            model = str(results[beside].get("model_name") or "")
            place = path.parent.relative_to(folder).as_posix()
            by_model[place, model].append(_Samples(path, match["task"], results[beside]))
    if not by_model:
        raise ShotcallerError(
            f"{folder} holds no samples_*.jsonl: give lm-eval's --output_path after a run with "
            "--log_samples, or a file of scores."
        )
    latest: dict[tuple[str, str], _Samples] = {}
    for (place, model), files in by_model.items():
        # A folder names its model, unless it holds several.
        is_shared = sum(its == place and bool(name) for its, name in by_model) > 1
        name = (Path(place) / model).as_posix() if is_shared or place == "." else place
        varied = _varied_keys(files)
        for samples in files:
            own = sorted(pair for pair in samples.settings() if pair.partition("=")[0] in varied)
            key = " ".join([name, *own]), samples.task
            if key in latest:
                earlier = latest[key].path
                logger.warning("%s is passed over for the later %s.", earlier, samples.path.name)
            latest[key] = samples
    return latest


def _varied_keys(files: Sequence[_Samples]) -> set[str]:
    """The settings, such as a revision, in which one model's calls on the same task differ."""
    first: dict[str, set[str]] = {}
    return {
        pair.partition("=")[0]
        for samples in files
        if samples.results
        for pair in samples.settings() ^ first.setdefault(samples.task, samples.settings())
    }


def _in_one_direction(
    scores: Scores, metrics: Mapping[str, str], files: Sequence[_Samples]
) -> tuple[Scores, dict[str, bool | None]]:
    higher: dict[str, bool | None] = dict.fromkeys(metrics)
    for samples in files:
        of_task = _part(_part(samples.results, "higher_is_better"), samples.task)
        if isinstance(said := of_task.get(metrics.get(samples.task, "")), bool):
            higher[samples.task] = said
    lower = [task for task in higher if higher[task] is False]
    if 0 < len(lower) < len(higher):
        logger.info("Lower is better in %s, so a score there counts as 1 less it.", listing(lower))
        scores = {at: 1 - score if at[1] in lower else score for at, score in scores.items()}
        higher |= dict.fromkeys(lower, True)
    return scores, {metrics[task]: direction for task, direction in higher.items()}


def _part(results: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    return part if isinstance(part := results.get(key), dict) else {}


def _measure(line: Mapping[str, Any], metric: str | None) -> tuple[str, str]:
    """The metric and the filter to read, given a task's first line. The metric may be empty."""
    key, _, wanted_filter = (metric or "").partition(",")
    shares = (name for name in _metrics_of(line) if _is_share(name, line[name]))
    return key or next(shares, ""), wanted_filter or str(line.get("filter", "none"))


def _is_share(metric: str, value: Any) -> bool:
    try:
        # A row's "perplexity" is its log-likelihood, which may round to 0.
        return metric != "perplexity" and (value is None or 0 <= float(value) <= 1)
    except (TypeError, ValueError):
        return False


def _metrics_of(line: Mapping[str, Any]) -> list[str]:
    listed = line.get("metrics")
    return [
        str(key)
        for key in (listed if isinstance(listed, list) else _USUAL_METRICS)
        if str(key) in line
    ]


def _score(line: Mapping[str, Any], key: str, where: Place) -> float:
    try:
        return math.nan if line[key] is None else float(line[key])
    except (KeyError, TypeError, ValueError):
        raise ShotcallerError(
            f"{where} has no single number for {key}: set selector.metric to a mean over rows. "
            f"Its metrics are: {listing(_metrics_of(line)) or 'not listed'}."
        ) from None
