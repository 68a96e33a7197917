"""The file in which every command leaves its result."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from shotcaller.atomic import write_whole


def write_result(folder: Path | None, result: Mapping[str, Any]) -> None:
    """Writes result.json into the folder, if there is one."""
    if folder is not None:
        text = json.dumps(result, indent=2, allow_nan=False)
        write_whole(folder / "result.json", text + "\n")
