"""How long a learner will take on one data set, from its model's config and the rows' lengths.

Nothing is timed, so that the same command on the same machine always makes the same plan.
"""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from shotcaller.data.episodes import fixed_episodes
from shotcaller.data.records import Example
from shotcaller.data.single import SingleDataSet
from shotcaller.gpus import visible_gpus
from shotcaller.learners.files import locate_tokenizer
from shotcaller.learners.settings import LearnerSettings
from shotcaller.learners.vocabulary import vocabulary_of
from shotcaller.threads import usable_cores

# Operations in a second. A CPU's are those of one core of a recent server, in scoring and training.
_SCORING, _TRAINING = 50e9, 35e9
_CORES_OF_A_GPU, _MOST_USEFUL_CORES = 100, 8
_OVERHEAD = 3.0  # seconds of any run
_LOADING = 3.0  # and of one that loads a network
_LINEAR_FIT = 1e-5  # seconds for each row and label
_WRITING = 8  # how much dearer a token is that must wait for the one before
_SAMPLE = 100
_DOWNLOAD = 5e6  # weights in a second, cached or not, so that a plan stays the same


class Seconds(NamedTuple):
    """What a candidate costs in a selection."""

    once: float  # in its first run alone
    run: float
    finish: float  # the refit and Test, if it wins


def estimate(settings: LearnerSettings, data: SingleDataSet, epochs: int) -> Seconds:
    """With so many epochs. A learner whose network is unknown is taken for a linear model."""
    dev, kind, test = data.dev(0, settings.suite.shots), settings.model.kind, data.test
    train, held = len(dev.pool), min(len(dev.rows), 2 * settings.eval.fold_rows)
    fold = min(len(data.held_out(0)[0]) if data.folds else held / 2, settings.eval.fold_rows)
    tested = len(test.rows[: settings.eval.max_rows]) * settings.eval.score_test
    growth = len(data.training(0, settings.suite.shots, on_all_rows=True).rows) / max(train, 1)
    linear = _LINEAR_FIT * train * max(len(dev.pool[0].options), 10)
    prompt, retrieval = settings.prompt, 0.0
    if retrieves := prompt.retrieves and kind in ("lm", "served"):  # each text is embedded once
        encoder = replace(settings.model, name=prompt.encoder, kind="embedding", revision=None)
        fetching, each, _ = _network_seconds(replace(settings, model=encoder), dev.name, dev.pool)
        retrieval = fetching + _LOADING + each * (train + held + tested)
    if kind not in ("embedding", "encoder", "nli", "lm"):
        return Seconds(retrieval, _OVERHEAD + 2 * linear, _OVERHEAD + 2 * linear * growth)

    once, scoring, training = _network_seconds(settings, dev.name, dev.pool)
    start = _OVERHEAD + _LOADING
    if kind == "embedding":  # each text is embedded once
        once += _LOADING + scoring * (train + held)
        return Seconds(once, _OVERHEAD + linear, start + linear + scoring * tested)
    if kind == "nli":
        return Seconds(once, start + scoring * fold, start + scoring * tested)
    head = linear + scoring * train if kind == "encoder" else 0
    if kind == "lm" and not retrieves:
        tested = tested * len(fixed_episodes([test], prompt.k, settings.eval))
    chooses = (settings.model.arguments or {}).get("choose_epoch", True)
    checks = (epochs + 1) * (head + scoring * (held - fold)) if epochs and chooses else head
    run = start + epochs * training * train + checks + scoring * fold
    refit = growth * (epochs * training * train + head) if data.folds else 0
    return Seconds(once + retrieval, run, start + refit + scoring * tested)


def _network_seconds(
    settings: LearnerSettings, task: str, rows: Sequence[Example]
) -> tuple[float, float, float]:
    """To fetch the network, to score one row, and to train on one row once."""
    model, prompt = settings.model, settings.prompt
    folder = locate_tokenizer(model.name, model.revision)
    config, length = _config(folder), vocabulary_of(str(folder), folder, model.name).length
    width = _first(config, "hidden_size", "d_model", "n_embd")
    weights = 12 * width**2 * _first(config, "num_hidden_layers", "num_layers", "n_layer")
    vocabulary, has_decoder = width * config.get("vocab_size", 0), config.get("is_encoder_decoder")
    fetching = ((2 if has_decoder else 1) * weights + vocabulary) / _DOWNLOAD
    sample = rows[:: max(len(rows) // _SAMPLE, 1)]
    text = fmean(min(length(row.input) + 2, prompt.window) for row in sample)
    if model.kind == "nli":
        scored = learned = 2 * weights * (text + 8) * len(sample[0].options)
    elif model.kind == "lm":
        text += length(prompt.wording_values(task)["template"] or "")
        answer = fmean(length(row.output) + 1 for row in sample)
        whole = min(text + prompt.k * (text + answer), prompt.window)
        each_written = weights + vocabulary
        options = len(sample[0].options)
        if prompt.retrieves and prompt.narrows(len(sample[0].options)):
            options = min(options, prompt.k)
        written = answer * (options or _WRITING)
        # A causal model reads an episode's demonstrations only once, if its rows share them.
        read = whole if has_decoder or prompt.retrieves else text
        scored = weights * read + each_written * written
        learned = weights * whole + each_written * answer
    else:
        scored = learned = weights * text
    cores = _cores(model.device)
    return fetching, 2 * scored / (_SCORING * cores), 6 * learned / (_TRAINING * cores)


def _cores(device: str) -> float:
    if device != "cpu" and visible_gpus():
        return _CORES_OF_A_GPU
    return min(usable_cores(), _MOST_USEFUL_CORES)


def _config(folder: Path) -> dict[str, Any]:
    """Whoever loads the model says what is wrong with a config that cannot be read."""
    try:
        config = json.loads((folder / "config.json").read_bytes())
        return {**config, **config.get("text_config", {})}
    except (OSError, ValueError, TypeError):
        return {}


def _first(config: dict[str, Any], *names: str) -> int:
    return next((config[name] for name in names if config.get(name)), 0)
