"""UnpredicTable (Chan et al. 2022): tasks made from web tables, in 57 subsets."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

from shotcaller.data.files.splits import SPLITS
from shotcaller.data.formats.opening import files_under
from shotcaller.data.hub import open_hub_dataset
from shotcaller.data.metaicl import read_lines
from shotcaller.data.records import Example, TrainTask
from shotcaller.data.settings import SourceSettings
from shotcaller.errors import ShotcallerError


def unpredictable_files(settings: SourceSettings) -> tuple[list[Path], Mapping[str, str]]:
    """The subset's JSON Lines files, and where they came from."""
    if path := settings.path:
        files = [file for file in files_under(path) if file.suffix == ".jsonl" or file == path]
        # A folder may hold several subsets under their published names.
        if any(file.name.startswith("unpredictable_") for file in files) and path.is_dir():
            files = [file for file in files if file.stem == f"unpredictable_{settings.subset}"]
        if not files:
            raise ShotcallerError(
                f"train_data.path={path} has no unpredictable_{settings.subset}.jsonl; change "
                "train_data.subset, or give the path of one file."
            )
        return files, {"path": str(path)}

    # These repositories have loading scripts, which `datasets` refuses, so read their files.
    remedy = "set train_data.path to a JSON Lines file of the subset, or a folder with it"
    hub = open_hub_dataset(f"MicPie/unpredictable_{settings.subset}", settings.revision, remedy)
    names = [name for name in hub.files if name.endswith(".jsonl")]
    if not names:
        raise ShotcallerError(f"The Hub data set {hub} has no .jsonl file; {remedy}.")
    hub.prefetch(names)
    return [hub.fetch(name) for name in names], {"hub": str(hub)}


def read_unpredictable(files: Sequence[Path]) -> Iterator[TrainTask]:
    """Each stretch of lines that belong to one task, without those of a dev or test split."""
    for file in files:
        lines = (line for line in read_lines(file) if "split" not in line[1] or _trains(*line))
        for name, stretch in groupby(lines, key=lambda line: line[1].get("task")):
            rows, fields = zip(*stretch, strict=True)
            if not isinstance(name, str) or not name:
                raise ShotcallerError(
                    f'{rows[0].source}: "task" is missing; name the row\'s task, or use '
                    "train_data=files."
                )
            source = str(fields[0].get("url") or file.name)
            yield TrainTask(_storable(name), list(rows), _storable(source))


def _trains(row: Example, fields: Mapping[str, Any]) -> bool:
    split = str(fields["split"] or "train").strip().lower()
    if split not in SPLITS:
        raise ShotcallerError(
            f"{row.source}: the split {split!r:.40} is not train, dev or test. Rename its column."
        )
    return SPLITS[split] == "train"


def _storable(text: str) -> str:
    """Names are cut from page titles, sometimes in the middle of an emoji."""
    return text.encode("utf-8", "backslashreplace").decode()
