"""Composing configs with Hydra, and expanding a sweep into its points."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import product
from pathlib import Path
from typing import Any, Self, cast

from hydra import compose, initialize_config_dir
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from shotcaller.errors import ShotcallerError
from shotcaller.execution.launchers.choice import BY_CLASS, EXTRAS, LauncherChoice, why_unavailable
from shotcaller.redaction import without_credentials
from shotcaller.tracking.schema import leaves

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel holds conf/ inside the package; a checkout holds it at the top.
CONFIG_DIR = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parents[1] / "conf"


@dataclass(frozen=True)
class Point:
    config: dict[str, Any]
    overrides: tuple[str, ...]
    swept: tuple[str, ...]
    launcher: LauncherChoice | None = None


def override_key(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


class Composer:
    def __init__(self, config_name: str, user_dir: Path | None = None) -> None:
        self._name = config_name
        self._search_path = []
        if user_dir is not None:
            if not user_dir.is_dir():
                raise ShotcallerError(f"--config-dir {user_dir} is not a folder")
            self._search_path = [f"hydra.searchpath=[{_quoted(f'file://{user_dir.resolve()}')}]"]

    def __enter__(self) -> Self:
        self._hydra = ExitStack()
        self._hydra.enter_context(initialize_config_dir(str(CONFIG_DIR), version_base="1.3"))
        self._parser = OverridesParser.create(GlobalHydra.instance().config_loader())
        return self

    def __exit__(self, *_: object) -> None:
        self._hydra.close()

    def sweep(self, overrides: Sequence[str]) -> list[Point]:
        """Every combination of the swept values, with those that a preset sweeps."""
        points = []
        for chosen, swept in self._expand(overrides):
            config = self._compose(chosen)
            given = {override_key(override) for override in chosen}
            preset = config.hydra.sweeper.get("params") or {}
            more = [f"{k}={v}" for k, v in preset.items() if override_key(k) not in given]
            for also, also_swept in self._expand(more):
                whole = self._compose(chosen + also) if also else config
                launcher = _launcher(whole)
                points.append(Point(_resolved(whole), chosen + also, swept + also_swept, launcher))
        return points

    def _expand(
        self, overrides: Sequence[str]
    ) -> Iterator[tuple[tuple[str, ...], tuple[str, ...]]]:
        choices = [self._choices(text) for text in overrides]
        for chosen in product(*choices):
            swept = (one for one, all_ in zip(chosen, choices, strict=True) if len(all_) > 1)
            yield chosen, tuple(swept)

    def _choices(self, text: str) -> list[str]:
        override = self._parse(text)
        if not override.is_sweep_override():
            return [str(override.input_line)]
        key = override.get_key_element()
        if override.is_hydra_override():
            raise ShotcallerError(f"{key} cannot be swept: give one value")
        values = list(override.sweep_string_iterator()) if override.is_discrete_sweep() else []
        if not values:
            raise ShotcallerError(f"{text} sweeps over no list of values: write {key}=a,b,c")
        return [f"{key}={value}" for value in dict.fromkeys(values)]

    def _parse(self, text: str) -> Override:
        key, equals, value = text.partition("=")
        attempts = [text]
        if equals and not re.search(r"^[\[{'\"]|,|^\w+\(.*\)$", value):
            # Hydra's grammar refuses ordinary paths, such as ~/données or "tasks (2).csv".
            attempts.append(f"{key}={_quoted(value)}")
        for attempt in attempts:
            try:
                return self._parser.parse_overrides([attempt])[0]
            except (OverrideParseException, HydraException):
                continue
        raise ShotcallerError(
            f"cannot read {without_credentials(text)}: write key=value, key=a,b or key=[a,b], "
            "with quotes around a value that has unusual characters, as in \"key=['é']\""
        )

    def _compose(self, overrides: Sequence[str]) -> DictConfig:
        def composed(*words: str) -> DictConfig:
            return compose(self._name, [*words, *self._search_path], return_hydra_config=True)

        try:
            config = composed(*(text for text in overrides if not _sets_launcher(text)))
            # A defaults list cannot refer to the choice of launcher, so its preset is added here.
            launcher = config.hydra.runtime.choices["hydra/launcher"]
            if launcher in EXTRAS and "hydra/preset" in config.hydra.runtime.choices:
                config = composed(f"hydra/preset={launcher}", *overrides)
            elif any(map(_sets_launcher, overrides)):
                config = composed(*overrides)
        except (HydraException, OmegaConfBaseException, YAMLError, ValueError) as error:
            raise ShotcallerError(self._explain(error, overrides)) from error
        if config.hydra.runtime.choices["hydra/sweeper"] != "basic":
            raise ShotcallerError("hydra/sweeper cannot be changed: use `shotcaller select`")
        return config

    def _explain(self, error: Exception, overrides: Sequence[str]) -> str:
        first_line = str(error).strip().splitlines()[0]
        if isinstance(error, MissingConfigException) and error.options:
            group, _, option = str(error.missing_cfg_file).rpartition("/")
            if group == "hydra/launcher":
                return why_unavailable(option)
            other = ", or give a Hub id or folder as model.name" if group == "model" else ""
            return f"{group}={option} is unknown: use one of {', '.join(error.options)}{other}"
        if unknown := re.match(r"Could not override '([^']+)'", first_line):
            if unknown[1].startswith("hydra.launcher."):
                return self._unknown_launcher_key(unknown[1], overrides)
            known = leaves(_resolved(self._compose([])))
            return unknown_key(unknown[1], known)
        if refused := re.match(r"Error merging override (.*)", first_line):
            cause = str(error.__cause__).partition("\n")[0]
            return without_credentials(f"{refused[1]} is not possible: {cause}")
        return without_credentials(first_line)

    def _unknown_launcher_key(self, key: str, overrides: Sequence[str]) -> str:
        others = [text for text in overrides if not _sets_launcher(text)]
        if launcher := _launcher(self._compose(others)):
            return unknown_key(key, leaves({"hydra": {"launcher": launcher.options}}))
        return f"{key} needs a launcher: add hydra/launcher= with one of {', '.join(EXTRAS)}"


def unknown_key(key: str, known: Collection[str]) -> str:
    last = key.rpartition(".")[2]
    close = [name for name in sorted(known) if name.endswith(f".{last}")] if "." not in key else []
    close = close or get_close_matches(key, {*known, *(name.split(".")[0] for name in known)}, n=1)
    hint = f"did you mean {' or '.join(close)}?" if close else "--show-config lists the keys"
    return f"{key} is not a setting: {hint}"


def _sets_launcher(override: str) -> bool:
    return override_key(override).startswith("hydra.launcher.")


def _launcher(config: DictConfig) -> LauncherChoice | None:
    target = config.hydra.launcher._target_
    if target.endswith(".BasicLauncher"):
        return None
    # By its class, so that a launcher config of the user's own may extend one of Hydra's.
    name = BY_CLASS.get(target.rpartition(".")[2])
    if name is None:
        raise ShotcallerError(why_unavailable(config.hydra.runtime.choices["hydra/launcher"]))
    logs, options = str(config.hydra.sweep.dir), _plain(config.hydra.launcher)
    if options.pop("submitit_folder", None) not in (None, f"{logs}/.submitit/%j"):
        raise ShotcallerError("hydra.launcher.submitit_folder is not used: set hydra.sweep.dir")
    return LauncherChoice(name, logs, options)


def _resolved(config: DictConfig) -> dict[str, Any]:
    with open_dict(config):
        config.pop("hydra")
    return _plain(config)


def _plain(config: DictConfig) -> dict[str, Any]:
    try:
        plain = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    except OmegaConfBaseException as error:
        reason = (
            "it needs a value" if "Missing" in type(error).__name__ else str(error).splitlines()[0]
        )
        raise ShotcallerError(f"{error.full_key}: {reason}") from error
    return cast("dict[str, Any]", plain)


def _quoted(value: str) -> str:
    return QuotedString(value, Quote.single).with_quotes()
