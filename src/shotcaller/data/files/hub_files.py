"""The files of a Hub data set's splits.

`datasets.load_dataset` would find them too, but it rewrites text that looks like a date or a
missing value. So the files are fetched as they are and read like any others.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import PurePath, PurePosixPath
from typing import Any

import yaml

from shotcaller.data.files.origins import Origin
from shotcaller.data.files.sheets import DATA_SUFFIXES, class_names
from shotcaller.data.files.splits import SHARD, SPLITS, FilePart
from shotcaller.data.formats.opening import format_of, unzipped
from shotcaller.data.formats.yaml_nodes import compose, construct
from shotcaller.data.hub import HubDataset, open_hub_dataset
from shotcaller.errors import ShotcallerError
from shotcaller.wording import listing, suggestion

_FRONT_MATTER = re.compile(r"\s*---\s*\n(.*?)\n---", re.DOTALL)
_CONVERTED = re.compile(r"[^/]+/(?:partial-)?(\w+)/\d+\.parquet")
_NOT_DATA = ("dataset_infos.json", "dataset_info.json", "dataset_dict.json", "config.json")


def fetch(
    task: Origin, repo_id: str, subset: str | None, revision: str, wanted: Mapping[FilePart, str]
) -> Origin:
    """The YAML task with its wanted splits or files downloaded: by default train, dev and test."""
    remedy = f"download its files and name them in {task.definition} in place of `hub`"
    dataset = open_hub_dataset(repo_id, revision, remedy)
    data = [
        name
        for name in dataset.files
        if format_of(PurePosixPath(name)) in DATA_SUFFIXES and not name.endswith(_NOT_DATA)
    ]
    where = f"{task.definition}: {repo_id}"
    if not data and any(name.endswith(".py") for name in dataset.files):
        raise ShotcallerError(
            f"{where} has only a loading script, which is not run. Add `revision: "
            f"refs/convert/parquet` for the Hub's own copy of its rows, or {remedy}."
        )
    if not data:
        raise ShotcallerError(f"{where} has no {', '.join(DATA_SUFFIXES)} files; {remedy}.")
    names_files = wanted and all(_matching(data, [entry]) for entry in wanted.values())
    try:
        card = _card(dataset)
        config = {} if names_files and not subset else _config(card, subset, where)
        splits = _declared(config, data) or _by_name(
            data, config.get("data_dir", subset), where, bool(names_files)
        )
        classes = class_names(_features(card, config.get("config_name")))
    except (yaml.YAMLError, AttributeError, KeyError, TypeError) as error:
        raise ShotcallerError(f"{where} has a card that cannot be followed; {remedy}.") from error
    wanted = wanted or _usual_splits(splits, where)
    files = []
    for split, entry in wanted.items():
        if not (names := splits.get(entry) or _matching(data, [entry])):
            known = [*splits, *data]
            raise ShotcallerError(
                f"{where} has no split or file {entry}; {suggestion(entry, known)}"
            )
        files += [(dataset.fetch(name), split) for name in names]
    return replace(task, files=files, source=str(dataset), class_names=classes)


def _usual_splits(names: Collection[str], where: str) -> dict[FilePart, str]:
    """Which split plays which part, where their names leave no doubt."""
    parts = {name: SPLITS[name] for name in names if name in SPLITS}
    if parts.keys() >= {"dev", "validation"} and "train" not in parts.values():
        parts["dev"] = "train"  # As in MMLU, whose demonstrations these are.
    wanted = {part: name for name, part in parts.items()}
    # A data set of one split is not divided yet. Beside other splits, train is not for scoring.
    if (
        len(wanted) < len(parts)
        or (wanted.keys() <= {"train"} and len(names) > len(wanted))
        or not wanted
    ):
        raise ShotcallerError(f"{where}: set `train` and `test` to two of {listing(names, 12)}.")
    return wanted if len(wanted) > 1 else {"": next(iter(parts))}


def _card(dataset: HubDataset) -> dict[str, Any]:
    if "README.md" not in dataset.files:
        return {}
    match = _FRONT_MATTER.match(dataset.fetch("README.md").read_text("utf-8-sig", "replace"))
    return dict((match and construct(compose(match[1]))) or {})


def _config(card: dict[str, Any], subset: str | None, where: str) -> dict[str, Any]:
    configs = {c["config_name"]: c for c in card.get("configs", ()) if isinstance(c, dict)}
    if not configs:
        return {"config_name": subset}
    if subset is None:
        defaults = (name for name, config in configs.items() if config.get("default") == "true")
        subset = next(iter(configs)) if len(configs) == 1 else next(defaults, "default")
        if subset not in configs:
            raise ShotcallerError(
                f"{where} has several subsets: set `subset` to one of {listing(configs, 12)}."
            )
    if subset not in configs:
        raise ShotcallerError(f"{where} has no subset {subset}; {suggestion(subset, configs)}")
    return configs[subset]


def _features(card: dict[str, Any], subset: str | None) -> Any:
    infos = card.get("dataset_info") or []
    infos = infos if isinstance(infos, list) else [infos]
    matching = (info for info in infos if len(infos) == 1 or info.get("config_name") == subset)
    return next((info.get("features", []) for info in matching), [])


def _declared(config: dict[str, Any], data: Sequence[str]) -> dict[str, list[str]]:
    """The card's `data_files`: patterns by split, or bare patterns for one training split."""
    splits: dict[str, list[str]] = {}
    for entry in _as_list(config.get("data_files") or []):
        split, paths = (
            (entry["split"], entry["path"]) if isinstance(entry, dict) else ("train", entry)
        )
        splits.setdefault(split, []).extend(_matching(data, _as_list(paths)))
    return splits


def _by_name(
    data: Sequence[str], subset: str | None, where: str, optional: bool
) -> dict[str, list[str]]:
    """The Hub's convention: a split's name is a word of its files' paths."""
    if subset:
        data = [name for name in data if f"/{subset.strip('/')}/" in f"/{_stem(name)}/"]
        if not data:
            raise ShotcallerError(f"{where} has no folder or file for the subset {subset}.")
    splits: dict[str, list[str]] = {}
    for name in data:
        words = re.split(r"[^a-z]+", name.lower())
        split = next((word for word in reversed(words) if word in SPLITS), "train")
        # The Hub's own copies have a folder for each split, such as validation_matched.
        if converted := _CONVERTED.fullmatch(name):
            split = converted[1]
        splits.setdefault(split, []).append(name)
    for split, names in splits.items():
        stems = {re.sub(r"\d+$", "", SHARD.sub("", str(_stem(name)))) for name in names}
        if len(stems) > 1 and not optional:
            raise ShotcallerError(
                f"{where}: {listing(names)} could each be the {split} split. Set `subset`, or name "
                "files in `train` and `test`."
            )
    return splits


def _matching(names: Sequence[str], patterns: Sequence[str]) -> list[str]:
    return [name for name in names if any(_matches(name, pattern) for pattern in patterns)]


def _matches(name: str, pattern: str) -> bool:
    if "**" in pattern:
        return fnmatchcase(name, pattern.replace("**/", "*"))
    return name.count("/") == pattern.count("/") and fnmatchcase(name, pattern)


def _stem(name: str) -> PurePath:
    return unzipped(PurePosixPath(name)).with_suffix("")


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
