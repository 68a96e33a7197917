"""Which corrections change a model's tokens, judged from its files without loading anything."""

import json
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any


@cache
def tokenizer_corrections(folder: Path) -> dict[str, int]:
    """The version of each corrected rule that applies to the tokenizer in a model's folder.

    Version 1 of `joining` repeated a tokenizer's start mark before every piece of a prompt. The
    result is empty for a tokenizer without such a mark, whose earlier runs therefore stay valid.
    """
    return {"joining": 2} if _marks_starts(folder) else {}


def _marks_starts(folder: Path) -> bool:
    settings, pipeline = _read(folder / "tokenizer_config.json"), _read(folder / "tokenizer.json")
    if settings.get("add_prefix_space"):
        return True
    if not pipeline:
        return any(folder.glob("*.model"))  # SentencePiece's own file
    for step in (*_steps(pipeline.get("normalizer")), *_steps(pipeline.get("pre_tokenizer"))):
        if step.get("type") in ("Prepend", "Strip") or step.get("add_prefix_space"):
            return True
        if step.get("type") == "Metaspace":
            # transformers' own classes rebuild this step, with the mark unless told otherwise.
            is_off = step.get("prepend_scheme") == "never"
            return not (is_off and settings.get("add_prefix_space") is False)
    return False


def _steps(step: dict[str, Any] | None) -> Iterator[dict[str, Any]]:
    if step:
        yield step
        for inner in step.get("normalizers") or step.get("pretokenizers") or ():
            yield from _steps(inner)


def _read(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}  # loading the tokenizer reports a damaged file
    return content if isinstance(content, dict) else {}
