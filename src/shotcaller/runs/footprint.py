"""What a candidate's model would cost in use: its time for a row, its size and its tokens."""

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from shotcaller.data.episodes import Episode
from shotcaller.learners.base import Fitted, Learner
from shotcaller.scoring.records import Prediction, Usage
from shotcaller.store import schema

_SECONDS, _FEW_ROWS, _MOST_ROWS = 4.0, 8, 512


def footprint_tags(
    learner: Learner, model: Fitted, episode: Episode, folders: Sequence[Path | None]
) -> dict[str, str]:
    """Measures both. `folders` are what its fit stored, if anything, and what it started from."""
    size = 0
    for folder, pattern in zip(folders, ("**/*", "*.safetensors"), strict=True):
        files = [path for path in folder.glob(pattern) if path.is_file()] if folder else []
        size += sum(path.stat().st_size for path in files)
        if any(path.name == "config.json" for path in files):
            break  # a whole network was stored
    size += learner.further_bytes
    seconds = _seconds_for_a_row(learner, model, episode)
    return {schema.MS_PER_ROW: f"{1000 * seconds:.3g}", schema.BYTES: str(size)}


def token_tags(predictions: Sequence[Prediction]) -> dict[str, str]:
    """A served model's tokens for one row, and its misses. Prices may change, and come later."""
    if not (usage := Usage.total(one.usage for one in predictions)):
        return {}
    counts = zip(schema.TOKENS, (usage.input_tokens, usage.output_tokens), strict=True)
    missed = schema.UNANSWERED, sum(bool(one.miss) for one in predictions)
    return {tag: str(count / len(predictions)) for tag, count in (*counts, missed)}


def _seconds_for_a_row(learner: Learner, model: Fitted, episode: Episode) -> float:
    """After a first call, which loads things, and on many rows, since small batches are slow."""
    task = replace(episode.task, rows=[*episode.task.rows, *episode.task.pool][:_MOST_ROWS])

    def timed(count: int) -> float:
        rows, started = tuple(range(len(task.rows))[:count]), time.perf_counter()
        model.predict([replace(episode, task=task, rows=rows)])
        return (time.perf_counter() - started) / len(rows)

    uses_cache, learner.uses_cache = learner.uses_cache, False
    try:
        timed(1)
        rough = timed(_FEW_ROWS)
        count = int(_SECONDS / max(rough, _SECONDS / _MOST_ROWS))
        return timed(count) if count > _FEW_ROWS else rough
    finally:
        learner.uses_cache = uses_cache
