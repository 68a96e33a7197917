"""The base model's licence, which a checkpoint does not hold and an exported model must."""

import logging
from pathlib import Path

from shotcaller.errors import ShotcallerError
from shotcaller.learners.files import LICENCE_FILES, locate_tokenizer

log = logging.getLogger(__name__)


def licence_files(name: str, revision: str | None) -> dict[str, Path]:
    """Those of a folder or Hub model, by name. Most models have none."""
    try:
        folder = locate_tokenizer(name, revision)
    except ShotcallerError:
        log.warning("%s is no longer to be found, so any licence file of it is left out.", name)
        return {}
    found = sorted(path for pattern in LICENCE_FILES for path in folder.glob(pattern))
    return {path.name: path for path in found if path.is_file()}
