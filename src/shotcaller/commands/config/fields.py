"""A field: a YAML file that lists candidates one by one, each with settings of its own."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from shotcaller.commands import CONFIG_DIR
from shotcaller.data.formats.text import decode
from shotcaller.errors import ShotcallerError
from shotcaller.learners.texts import as_words
from shotcaller.sweep_size import check_size
from shotcaller.wording import suggestion

Entry = dict[str, Any]  # a candidate's settings, by their keys on the command line

_LABELS = "{labels}"
_WORDED = ("prompt.template", "prompt.instruction")
_FORM = "write `candidates:`, and below it a line such as `small: {model: minilm}` for each"


def read_field(name: str, user_dir: Path | None) -> dict[str, Entry]:
    """Each candidate by name, with the settings that all share. `name` may be a path."""
    path = _locate(name, user_dir)
    try:
        # Unlike YAML itself, OmegaConf reads 1e-4 as a number, and refuses a repeated name.
        text = decode(path.read_bytes(), str(path), None)
        field: Any = OmegaConf.to_container(OmegaConf.create(text))
    except (yaml.YAMLError, OmegaConfBaseException, AssertionError) as error:
        cause = " ".join(str(error).split()) or "it holds no keys"
        raise ShotcallerError(f"{path} is not a field ({cause}): {_FORM}") from None
    if not isinstance(field, dict) or not _is_filled_mapping(field.get("candidates")):
        raise ShotcallerError(f"{path} lists no candidates: {_FORM}")
    if unknown := field.keys() - {"settings", "candidates"}:
        raise ShotcallerError(f"{path}: move {min(map(str, unknown))} under `settings:`")
    check_size([len(field["candidates"])])
    shared = field.get("settings") or {}
    for candidate, own in {"settings": shared, **field["candidates"]}.items():
        if not isinstance(own, dict):
            raise ShotcallerError(f"{path}: {candidate} must hold keys, as in {{model: minilm}}")
    return {str(candidate): shared | own for candidate, own in field["candidates"].items()}


def needs_labels(entry: Mapping[str, Any]) -> bool:
    """Whether its wording has a place for the labels' names."""
    return any(_LABELS in str(entry.get(key)) for key in _WORDED)


def worded(entry: Entry, labels: Sequence[str]) -> Entry:
    """With the labels' words in that place, and as the answers to score."""
    if not needs_labels(entry):
        return entry
    given = {str(label): str(word) for label, word in (entry.get("prompt.labels") or {}).items()}
    words = {label: given.get(label) or _word(label) for label in sorted(labels)}
    if len(set(words.values())) < len(words):
        words = {label: given.get(label, label) for label in words}
    *others, last = words.values()
    listed = f"{', '.join(others)} or {last}"
    # A template's braces name columns, and an instruction's are text.
    texts = (listed.replace("{", "{{").replace("}", "}}"), listed)
    filled = {
        key: entry[key].replace(_LABELS, text)
        for key, text in zip(_WORDED, texts, strict=True)
        if isinstance(entry.get(key), str)
    }
    changed = {label: word for label, word in words.items() if word != label}
    return entry | filled | ({"prompt.labels": changed} if changed else {})


def _word(label: str) -> str:
    words = as_words(label)
    return words.lower() if words.isupper() and len(words) > 4 else words  # but not HR


def _is_filled_mapping(value: object) -> bool:
    return isinstance(value, dict) and bool(value)


def _locate(name: str, user_dir: Path | None) -> Path:
    if name.lower().endswith((".yaml", ".yml")):
        if not (path := Path(name).expanduser()).is_file():
            raise ShotcallerError(f"field={name} does not exist: give a YAML file or a name")
        return path
    folders = [CONFIG_DIR, *filter(None, [user_dir])]
    known = {path.stem: path for folder in folders for path in sorted(folder.glob("field/*.yaml"))}
    if name not in known:
        raise ShotcallerError(
            f"field={name} is neither a YAML file nor a known name; "
            f"{suggestion(name, ['auto', *known])}"
        )
    return known[name]
