"""The file in which every command leaves its result."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any


def write_result(folder: Path | None, result: Mapping[str, Any]) -> None:
    if folder is not None:
        folder.mkdir(parents=True, exist_ok=True)
        text = json.dumps(result, indent=2, allow_nan=False)
        (folder / "result.json").write_text(text + "\n", encoding="utf-8")
