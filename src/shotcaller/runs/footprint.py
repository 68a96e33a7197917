"""What a candidate's model would cost in use: its time for a row, its size and its tokens."""

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from shotcaller.data.episodes import Episode
from shotcaller.learners.base import Fitted, Learner
from shotcaller.scoring.records import Prediction, Usage
from shotcaller.store import schema

_LONG_ENOUGH = 0.5  # seconds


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
    """On ever more rows, since the first call loads things and small batches are slow."""
    uses_cache, learner.uses_cache, count = learner.uses_cache, False, 1
    try:
        while True:
            rows, started = episode.rows[:count], time.perf_counter()
            model.predict([replace(episode, rows=rows)])
            seconds = time.perf_counter() - started
            if count > 1 and (seconds > _LONG_ENOUGH or count >= len(episode.rows)):
                return seconds / len(rows)
            count *= 8 if count == 1 else 4
    finally:
        learner.uses_cache = uses_cache
