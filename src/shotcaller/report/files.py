"""Writing result.json, and a report's files into a folder that may hold other things too."""

import hashlib
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from shotcaller.atomic import write_whole
from shotcaller.errors import ShotcallerError

_MANIFEST = ".report-files.json"
_OWN_NAME = re.compile(r"report\.html|(tables|figures)/\w+\.\w+")


def write_result(folder: Path | None, result: Mapping[str, Any]) -> None:
    """Writes result.json into the folder, if there is one."""
    if folder is not None:
        text = json.dumps(result, indent=2, allow_nan=False)
        write_whole(folder / "result.json", text + "\n")


def write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    """Replaces and removes only what a report wrote, and only if it is still as written."""
    earlier = _read_manifest(folder / _MANIFEST)
    hashes = {name: [_hash(content)] for name, content in files.items()}
    known = {name: earlier.get(name, []) + hashes.get(name, []) for name in earlier | hashes}
    ours = {name for name in known if _is_one_of(folder / name, known[name])}
    for name in files:
        path = folder / name
        if path.parent != folder and path.parent.exists() and not path.parent.is_dir():
            raise _in_the_way(path.parent)
        if name not in ours and (path.exists() or path.is_symlink()):
            raise _in_the_way(path)

    # Both versions are listed first, so that the next report can take over from a killed one.
    write_whole(folder / _MANIFEST, json.dumps({"report_files": known}).encode())
    for name, content in files.items():
        write_whole(folder / name, content)
    for name in ours - files.keys():
        (folder / name).unlink()
    write_whole(folder / _MANIFEST, json.dumps({"report_files": hashes}, indent=1).encode())


def _read_manifest(path: Path) -> dict[str, list[str]]:
    if not path.exists():
        return {}
    try:
        listed = json.loads(path.read_bytes())["report_files"]
        return {name: list(hashes) for name, hashes in listed.items() if _OWN_NAME.fullmatch(name)}
    except (ValueError, LookupError, TypeError, AttributeError):
        raise _in_the_way(path) from None


def _is_one_of(path: Path, hashes: list[str]) -> bool:
    return path.is_file() and not path.is_symlink() and _hash(path.read_bytes()) in hashes


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _in_the_way(path: Path) -> ShotcallerError:
    return ShotcallerError(
        f"{path} was not written by a report, or has been edited since: move it, or choose "
        "another folder with out=DIR"
    )
