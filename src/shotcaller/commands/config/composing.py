"""Composing configs with Hydra, and expanding a sweep into its points."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any, Self, TypeGuard, cast

from hydra import compose, initialize_config_dir
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from shotcaller import plugins
from shotcaller.commands import CONFIG_DIR
from shotcaller.commands.config.keys import (
    dict_keys,
    is_within,
    text_keys,
    unknown_key,
    whole_number_keys,
)
from shotcaller.commands.config.overrides import (
    Override,
    Range,
    override_key,
    python_override,
    quoted,
    typed_choices,
    with_literal_number,
)
from shotcaller.commands.config.ranges import sampled
from shotcaller.commands.config.wordings import is_wording, overridden, with_named_wording
from shotcaller.errors import ShotcallerError
from shotcaller.redaction import (
    HIDDEN,
    public_override,
    remember,
    stand_ins,
    variables_in,
    without_credentials,
)
from shotcaller.runs.settings import RunSettings
from shotcaller.spelling import leaves
from shotcaller.sweep_size import check_size, limited
from shotcaller.workers.launchers.choice import BY_CLASS, EXTRAS, LauncherChoice, why_unavailable

# An option of these groups that has no file is a plug-in's name, and goes to this key.
_PLUGIN_KEYS = {"selector": "selector.method", "train_data": "train_data.name"}
_RANGE = re.compile(r"(?:(?:int|float)\(\s*|tag\((?:\s*\w+\s*,)+\s*)*interval\(.*\)")
_OTHER_MODELS = ", or give a Hub id or folder as model.name, or your learner's module in plugins"

Choices = Sequence[Sequence[Override]]  # for each key, its one value or those that are swept


@dataclass(frozen=True)
class Point:
    """One point of a sweep: its resolved config, its overrides, and those that are swept."""

    config: dict[str, Any]
    overrides: tuple[str, ...]
    swept: tuple[str, ...]
    launcher: LauncherChoice | None = None
    is_optional: bool = False  # nobody asked for it by name, so it is left out if it cannot run


class Composer:
    """Composes one of conf/'s configs, whose keys are those of the settings class `kind`.

    Use it in a `with` block, after which a Hydra app that called it has its own state again.
    """

    def __init__(
        self, config_name: str, user_dir: Path | None = None, kind: type = RunSettings
    ) -> None:
        self._name, self.user_dir = config_name, user_dir
        self._whole_keys = whole_number_keys(kind)
        self._text_keys, self._dict_keys = text_keys(kind), dict_keys(kind)
        self._composed: dict[tuple[str, ...], DictConfig] = {}
        self._search_path = []
        if user_dir is not None:
            if not user_dir.is_dir():
                raise ShotcallerError(f"--config-dir {user_dir} is not a folder")
            self._search_path = [f"hydra.searchpath=[{quoted(f'file://{user_dir.resolve()}')}]"]

    def __enter__(self) -> Self:
        self._hydra = ExitStack()
        stand_ins.clear()
        if hosts := GlobalHydra.instance().hydra:
            GlobalHydra.instance().clear()
            self._hydra.callback(lambda: GlobalHydra.instance().initialize(hosts))
        self._hydra.enter_context(initialize_config_dir(str(CONFIG_DIR), version_base="1.3"))
        self._parser = OverridesParser.create(GlobalHydra.instance().config_loader())
        return self

    def __exit__(self, *_: object) -> None:
        self._hydra.close()

    def sweep(self, overrides: Sequence[str]) -> list[Point]:
        """Every combination of a command line's swept values, with those that a preset sweeps."""
        return self.points(self.typed(overrides))

    def typed(self, texts: Iterable[str]) -> list[list[Override]]:
        """The choices that the words of a command line give."""
        choices = [typed_choices(text, self._parser, self._text_keys) for text in texts]
        return [
            [replace(o, is_whole=True) if self._is_of_whole_numbers(o) else o for o in overrides]
            for overrides in choices
        ]

    def valued(
        self, settings: Mapping[str, Any], sweep: Mapping[str, Iterable[Any]] | None = None
    ) -> list[list[Override]]:
        """The same for Python values. Every key of `sweep` counts as swept, and wins."""
        sweep = sweep or {}
        choices = []
        for key, value in (self._flat(settings) | dict(sweep)).items():
            if isinstance(value, str) and key not in self._text_keys and _RANGE.fullmatch(value):
                choices += self.typed([f"{key}={value}"])
            elif key not in sweep:
                choices.append([python_override(key, value)])
            else:
                is_a_list = isinstance(value, Iterable) and not isinstance(value, str | Mapping)
                overrides = [python_override(key, v) for v in limited(value)] if is_a_list else []
                if not overrides:
                    raise ShotcallerError(f"sweep[{key!r}] must be a list of one value or more")
                choices.append(
                    list({o.text: replace(o, is_swept=True) for o in overrides}.values())
                )
        return choices

    def _is_of_whole_numbers(self, override: Override) -> TypeGuard[Range]:
        return isinstance(override, Range) and override.key in self._whole_keys

    def _flat(self, settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
        """{"optim": {"lr": 1}} is {"optim.lr": 1}."""
        flat: dict[str, Any] = {}
        for name, value in settings.items():
            key = f"{prefix}{name}"
            is_section = isinstance(value, Mapping) and key not in self._dict_keys
            flat |= self._flat(value, f"{key}.") if is_section else {key: value}
        return flat

    def points(self, choices: Choices) -> list[Point]:
        """Every combination of the choices, and of those that a preset sweeps."""
        points: list[Point] = []
        check_size(map(len, choices))
        for chosen in product(*self._with_literal_numbers(choices)):
            config = self._compose([one for one in chosen if not isinstance(one, Range)])
            given = {override.key for override in chosen}
            preset = config.hydra.sweeper.get("params") or {}
            more = self.typed(f"{k}={v}" for k, v in preset.items() if override_key(k) not in given)
            every = (*choices, *more)
            samples = _samples(config) if any(isinstance(one[0], Range) for one in every) else 1
            check_size([*map(len, every), samples])
            for overrides in (
                o for also in product(*more) for o in sampled(chosen + also, samples)
            ):
                swept = tuple(
                    override.text
                    for override, all_ in zip(overrides, every, strict=True)
                    if len(all_) > 1 or override.is_swept
                )
                whole = config if overrides == chosen else self._compose(overrides)
                launcher, texts = _launcher(whole), tuple(one.text for one in overrides)
                points.append(Point(_worded(whole, texts), texts, swept, launcher))
        return points

    def _with_literal_numbers(self, choices: Choices) -> Iterator[Sequence[Override]]:
        """Composing is slow, and the points that differ only in literal values need it once."""
        keys = [overrides[0].key for overrides in choices]
        for key, overrides in zip(keys, choices, strict=True):
            # Literal values are set last, which would undo a later override of the same key.
            is_alone = sum(is_within(key, [other]) for other in keys) == 1
            yield (
                [with_literal_number(o) for o in overrides]
                if is_alone and overrides[1:]
                else overrides
            )

    def _compose(self, overrides: Sequence[Override]) -> DictConfig:
        def composed(*words: str) -> DictConfig:
            if words not in self._composed:
                every = [*words, *self._search_path]
                self._composed[words] = compose(self._name, every, return_hydra_config=True)
            return deepcopy(self._composed[words])

        if copied := next((one.key for one in overrides if HIDDEN in one.text), None):
            raise ShotcallerError(f"{copied} has a secret that was not stored: replace {HIDDEN}")
        if "prompt.template" in self._text_keys:  # then `_worded` sets the wordings
            overrides = [override for override in overrides if not is_wording(override.text)]
        texts = [self._for_hydra(override) for override in overrides]
        try:
            config = composed(*(text for text in texts if not _sets_launcher(text)))
            # A defaults list cannot refer to the choice of launcher, so its preset is added here.
            launcher = config.hydra.runtime.choices["hydra/launcher"]
            if launcher in EXTRAS and "hydra/preset" in config.hydra.runtime.choices:
                config = composed(f"hydra/preset={launcher}", *texts)
            elif any(map(_sets_launcher, texts)):
                config = composed(*texts)
            for override, text in zip(overrides, texts, strict=True):
                if override.literal and text != override.text:
                    OmegaConf.update(config, override.key, *override.literal, force_add=True)
        except (HydraException, OmegaConfBaseException, YAMLError, ValueError) as error:
            if renamed := _with_plugin_named(error, overrides) or self._with_learner(
                error, overrides
            ):
                return self._compose(renamed)
            raise ShotcallerError(self._explain(error, overrides)) from error
        if config.hydra.runtime.choices["hydra/sweeper"] != "basic":
            raise ShotcallerError("hydra/sweeper cannot be changed: use `shotcaller select`")
        return config

    def _with_learner(
        self, error: Exception, overrides: Sequence[Override]
    ) -> list[Override] | None:
        """`model=mine` stands for `model.kind=mine`, if the user's plug-ins register that."""
        missing = str(error.missing_cfg_file) if isinstance(error, MissingConfigException) else ""
        group, _, name = missing.partition("/")
        others = [override for override in overrides if override.key != "model"]
        if group != "model" or len(others) == len(overrides):
            return None
        plugins.load_plugins(plugin_modules(_resolved(self._compose(others))))
        if not any((one.kind, one.name) == ("learner", name) for one in plugins.users_plugins()):
            return None
        return [*(Override(f"model.{key}={quoted(name)}") for key in ("name", "kind")), *others]

    def _for_hydra(self, override: Override) -> str:
        """Hydra checks the key of a literal value, and that value is set afterwards."""
        key, text = override.key, override.text
        is_group = "/" in key or (CONFIG_DIR / key).is_dir()
        if override.literal and not is_group and not key.startswith("hydra."):
            text = f"{text.partition('=')[0]}=null"
        is_new_name = key not in self._dict_keys and is_within(key, self._dict_keys)
        return f"++{text}" if is_new_name and text.startswith(key) else text

    def _explain(self, error: Exception, overrides: Sequence[Override]) -> str:
        first_line = str(error).strip().splitlines()[0]
        if isinstance(error, MissingConfigException) and error.options:
            group, _, option = str(error.missing_cfg_file).rpartition("/")
            if group == "hydra/launcher":
                return why_unavailable(option)
            if group.startswith("model/"):  # a Hub id
                group, _, option = str(error.missing_cfg_file).partition("/")
            other = _OTHER_MODELS if group == "model" else ""
            return f"{group}={option} is unknown: use one of {', '.join(error.options)}{other}"
        if unknown := re.match(r"Could not override '([^']+)'", first_line):
            if unknown[1].startswith("hydra.launcher."):
                return self._unknown_launcher_key(unknown[1], overrides)
            known = leaves(_resolved(self._compose([])))
            return unknown_key(unknown[1], known)
        if refused := re.match(r"Error merging override (.*)", first_line):
            cause = str(error.__cause__).partition("\n")[0]
            return without_credentials(f"{public_override(refused[1])} is not possible: {cause}")
        return without_credentials(first_line)

    def _unknown_launcher_key(self, key: str, overrides: Sequence[Override]) -> str:
        others = [override for override in overrides if not _sets_launcher(override.text)]
        if launcher := _launcher(self._compose(others)):
            return unknown_key(key, leaves({"hydra": {"launcher": launcher.options}}))
        return f"{key} needs a launcher: add hydra/launcher= with one of {', '.join(EXTRAS)}"


def plugin_modules(config: Mapping[str, Any]) -> list[str]:
    """The modules that a config names as its `plugins`."""
    named = config["plugins"]
    if not isinstance(named, list):
        raise ShotcallerError(f"plugins={named} must be a list: write plugins=[{named}]")
    return [str(name) for name in named]


def _with_plugin_named(error: Exception, overrides: Sequence[Override]) -> list[Override] | None:
    """`selector=mine` stands for `selector.method=mine`. The name is checked with the settings."""
    missing = str(error.missing_cfg_file) if isinstance(error, MissingConfigException) else ""
    group, _, option = missing.partition("/")
    if group not in _PLUGIN_KEYS or all(override.key != group for override in overrides):
        return None
    named = Override(f"{_PLUGIN_KEYS[group]}={quoted(option)}")
    return [named if override.key == group else override for override in overrides]


def _samples(config: DictConfig) -> int:
    samples = OmegaConf.select(config, "selector.samples", default=1)
    if type(samples) is not int or samples < 1:
        raise ShotcallerError(f"selector.samples must be a whole number, 1 or more, not {samples}")
    return samples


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


def _worded(config: DictConfig, overrides: Sequence[str]) -> dict[str, Any]:
    groups, values = dict(config.hydra.runtime.choices), _resolved(config)
    remember(values, _variables_for_plugins(config))
    if not isinstance(values.get("prompt"), dict):
        return values
    values = with_named_wording(values, groups, list(map(override_key, overrides)))
    return values | {"prompt": overridden(values["prompt"], overrides)}


def _variables_for_plugins(config: DictConfig) -> dict[str, str]:
    """Those whose values go to a user's code, where they may be anything."""
    written = leaves(cast("dict[str, Any]", OmegaConf.to_container(config)))
    users = {one.name for one in plugins.users_plugins()}
    built_in = {"auto", *plugins.names("learner")} - users if "model.kind" in written else set()
    keys = ["train_data.arguments", "train_data.mix", "trainer.callbacks"]
    keys += [] if written.get("model.kind") in built_in else ["model.arguments"]
    return variables_in([value for key, value in written.items() if is_within(key, keys)])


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
