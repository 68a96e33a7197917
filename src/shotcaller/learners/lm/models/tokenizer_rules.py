"""What decides a model's tokens, read from its files without loading anything."""

import json
import logging
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import cache
from pathlib import Path
from typing import Any

from shotcaller.errors import ShotcallerError
from shotcaller.learners.hub import cached_folder

log = logging.getLogger(__name__)

TOKENIZER_FILES = ("tokenizer_config.json", "tokenizer.json")


def tokenizer_corrections(folder: Path) -> dict[str, int]:
    """The version of each corrected rule that applies to the tokenizer in a model's folder.

    Version 1 of `joining` repeated a tokenizer's start mark before every piece of a prompt. The
    result is empty for a tokenizer without such a mark, whose earlier runs therefore stay valid.
    """
    return {"joining": 2} if _marks_starts(folder) else {}


def has_older_tekken(folder: Path) -> bool:
    """Whether the tokenizer is Mistral's, as transformers 4 converted it."""
    config = _read(folder / "config.json") if (folder / "tekken.json").exists() else None
    return config is not None and str(config.get("transformers_version", "4")).startswith("4")


def has_encoder(folder: Path) -> bool:
    """Whether the model in a folder is an encoder-decoder."""
    return bool(_read(folder / "config.json").get("is_encoder_decoder"))


def sees_images(folder: Path) -> bool:
    """Whether the model in a folder has a part for images too."""
    return "vision_config" in _read(folder / "config.json")


def chat_template(folder: Path) -> str | None:
    """The text of the chat template that the model in a folder can be prompted with, if any."""
    if has_encoder(folder):
        return None
    if (path := folder / "chat_template.jinja").is_file():
        return path.read_text(encoding="utf-8", errors="replace")
    template = _read(folder / "tokenizer_config.json").get("chat_template")
    if isinstance(template, list):  # several, each with a name
        template = {one["name"]: one["template"] for one in template}.get("default")
    return template or None


def template_in_use(folder: Path, model: str, chat: bool | str) -> str | None:
    """The chat template that `prompt.chat` asks for. Says so, once, if one goes unused."""
    template = chat_template(folder)
    if chat is True and not template:
        raise ShotcallerError(f"{model} has no chat template for prompt.chat=true: set it to auto")
    if template and not chat:
        _note_unused(model)
    return template if chat else None


@cache
def _note_unused(model: str) -> None:
    log.info("%s has a chat template, which is not used: prompt.chat=true would use it.", model)


def _marks_starts(folder: Path) -> bool:
    settings, pipeline = (_read(folder / name) for name in TOKENIZER_FILES)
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


def tokenizer_rules_apply(
    model: tuple[str, str | None] | Callable[[str], AbstractContextManager[Path]],
) -> bool:
    """Whether a tokenizer rule corrects this model's. False if the model is not on this machine.

    Takes the model's name and revision, or a function that lends a file of its checkpoint.
    """
    if isinstance(model, tuple):
        local = Path(model[0]).expanduser()
        folder = local if local.is_dir() else cached_folder(*model)
        return bool(folder and tokenizer_corrections(folder))
    with tempfile.TemporaryDirectory(prefix="shotcaller-") as copy:
        for name in TOKENIZER_FILES:  # and not the weights, which may be on a server
            with model(name) as path:
                shutil.copyfile(path, Path(copy, name))
        return bool(tokenizer_corrections(Path(copy)))
