"""One adaptive sweep. The leading underscore keeps Hydra from importing this at start-up."""

import inspect
import json
import logging
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import yaml
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.core.utils import JobReturn
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf

from shotcaller.atomic import write_whole
from shotcaller.code_hash import hash_of_function, module_of
from shotcaller.console import out
from shotcaller.errors import ShotcallerError
from shotcaller.hashing import digest
from shotcaller.own_modules import hashes_of_imports, with_parents
from shotcaller.redaction import (
    public,
    public_override,
    remember,
    secret_variables,
    variables_in,
    without_credentials,
    without_secrets,
)
from shotcaller.report.standings import print_verdict
from shotcaller.selection.driver import attempt, run_selection
from shotcaller.selection.records import Draw, Outcome, Request, SelectionInterrupted, Verdict
from shotcaller.selection.settings import SelectorSettings
from shotcaller.sweep_size import check_size, swept_texts

logger = logging.getLogger("shotcaller.sweeper")

_DOTTED_NAME = re.compile(r"(?<=')[^\W\d]\w*(?:\.\w+)+(?=')")


class Sweep:
    """Turns a selection's requests into Hydra jobs, and their return values into scores."""

    def __init__(
        self,
        context: HydraContext,
        config: DictConfig,
        launcher: Launcher,
        selector: Mapping[str, Any],
        app: Callable[..., object],
    ) -> None:
        self._app = app
        self._loader, self._config, self._launcher = context.config_loader, config, launcher
        self._settings = SelectorSettings(**selector)
        self._folder = Path(config.hydra.sweep.dir).resolve()
        self._jobs = 0

    def run(
        self,
        arguments: Sequence[str],
        seed_keys: Mapping[str, str | None],
        tracking: Mapping[str, Any],
    ) -> Verdict:
        """Run the sweep that the overrides describe. With any `tracking` key, log it to MLflow."""
        parsed = OverridesParser.create(self._loader).parse_overrides(list(arguments))
        # A later override replaces an earlier one, so the command line wins over `params`.
        overrides = list({override.get_key_element(): override for override in parsed}.values())
        candidates = _candidates(overrides)
        # Composing every candidate now shows a mistyped one before any job has run.
        configs = [self._loader.load_sweep_config(self._config, c) for c in candidates.values()]
        keys = _keys_to_vary(seed_keys, overrides, configs)
        self._folder.mkdir(parents=True, exist_ok=True)
        for written in map(_as_written, configs):
            remember(written, [*variables_in(written), *secret_variables()], all_users=True)
        OmegaConf.save(_public_config(self._config), self._folder / "multirun.yaml")

        def job(request: Request) -> list[str]:
            draw = asdict(Draw.at(request.draw, self._settings.fixed_split))
            seeds = [f"++{key}={draw[role]}" for role, key in keys.items()]
            return candidates[request.candidate] + seeds

        def launch(requests: Sequence[Request]) -> Iterator[Outcome]:
            # A launcher returns nothing until its batch ends. A serial one gets a job at a time,
            # so that an interrupt loses no finished run.
            serial = self._config.hydra.runtime.choices["hydra/launcher"] == "basic"
            for batch in [[request] for request in requests] if serial else [requests]:
                yield from self._launch(batch, [job(request) for request in batch])

        report = None
        try:
            if tracking:
                # MLflow takes seconds to import, and most sweeps do without it.
                from shotcaller.study.logged_calls import run_logged_selection  # noqa: PLC0415

                hashes = (_fingerprint(config, keys, self._app) for config in configs)
                fingerprints = dict(zip(candidates, hashes, strict=True))
                record = run_logged_selection(fingerprints, self._settings, launch, tracking)
                verdict, report = record.verdict, record.report
            else:
                verdict = run_selection(list(candidates), self._settings, (), launch)
        except SelectionInterrupted as interrupt:
            self._report(interrupt.verdict)
            raise SystemExit(130) from None
        self._report(verdict)
        if report:
            out.print(f"Report: {report}", soft_wrap=True)
        return verdict

    def _launch(self, requests: Sequence[Request], jobs: list[list[str]]) -> Iterator[Outcome]:
        started = time.perf_counter()
        returns = self._launcher.launch(jobs, initial_job_idx=self._jobs)
        # What one job of several took is not known.
        seconds = time.perf_counter() - started if len(jobs) == 1 else None
        for request, returned in zip(requests, returns, strict=True):
            outcome = attempt(request, partial(_score_of, returned))
            outcome = replace(outcome, seconds=seconds)
            with (self._folder / "scores.jsonl").open("a" if self._jobs else "w") as file:
                print(json.dumps({"job": self._jobs, **asdict(outcome)}), file=file)
            self._jobs += 1
            yield outcome

    def _report(self, verdict: Verdict) -> None:
        record = asdict(verdict)
        del record["outcomes"], record["next_requests"]
        write_whole(self._folder / "verdict.json", json.dumps(record, indent=2) + "\n")
        print_verdict(verdict, self._settings)


def _score_of(job: JobReturn) -> object:
    """Raises what the job raised, less any secret, since the message is printed and stored."""
    try:
        return job.return_value
    except Exception as error:
        if (message := without_credentials(str(error))) == str(error):
            raise
        raise type(type(error).__name__, (Exception,), {})(message) from None


def _candidates(overrides: Sequence[Override]) -> dict[str, list[str]]:
    """The overrides of each point of the sweep, under a name made of the swept ones."""
    fixed, choices = [], []
    for override in overrides:
        key = override.get_key_element()
        if not override.is_sweep_override():
            fixed.append(str(override.input_line))
        elif override.is_discrete_sweep():
            choices.append([f"{key}={value}" for value in swept_texts(override)])
        else:
            raise ShotcallerError(f"{override.input_line} is no list of values: write {key}=a,b,c.")
    if not choices:
        raise ShotcallerError("Nothing is swept: give the candidates, as in model=a,b,c.")
    check_size(map(len, choices))
    for texts in choices:
        if len({_public(text) for text in texts}) < len({*texts}):
            raise ShotcallerError(
                f"The values of {texts[0].partition('=')[0]} differ only in a secret, which cannot "
                "name a candidate: give one value, or rename the key if it is no secret."
            )
    return {" ".join(map(_public, point)): [*fixed, *point] for point in product(*choices)}


def _public(override: str) -> str:
    return public_override(override, all_users=True)


def _public_config(config: DictConfig) -> Any:
    whole: Any = OmegaConf.to_container(config)
    typed = whole["hydra"].pop("overrides")
    whole["hydra"]["job"].pop("override_dirname", None)
    shown = public(whole, all_users=True)
    shown["hydra"]["overrides"] = {part: list(map(_public, typed[part])) for part in typed}
    return shown


def _keys_to_vary(
    seed_keys: Mapping[str, str | None], overrides: Sequence[Override], apps: Sequence[DictConfig]
) -> dict[str, str]:
    """The app's key for each seed of a draw, unless it has none or the user has pinned it."""
    given = {override.key_or_group: override for override in overrides}
    keys = {}
    for role, key in seed_keys.items():
        if key in given and given[key].is_sweep_override():
            raise ShotcallerError(f"{key} is drawn for each run: leave it out of the sweep.")
        if key is None or key in given:
            continue
        if any(_has(app, key) for app in apps):
            keys[role] = key
        elif key != role:
            raise ShotcallerError(f"hydra.sweeper.{role}_key={key} is not a key of the app.")
    if not keys:
        logger.warning(
            "No seed is varied, so the app must bring its own randomness, and candidates share no "
            "luck. To vary one, name its key in hydra.sweeper.seed_key and do not override it."
        )
    return keys


def _as_written(config: DictConfig) -> Any:
    """The app's config, not resolved."""
    app = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
    return OmegaConf.to_container(app, enum_to_str=True)


def _fingerprint(
    config: DictConfig, seed_keys: Mapping[str, str], app: Callable[..., object]
) -> str:
    """Of the app's code and settings, with those from the environment, but without secrets."""
    written = _as_written(config)
    settings = without_secrets([written, variables_in(written)], all_users=True)
    # What the config names, as a `_target_` or otherwise, is code too.
    named = [part for name in _DOTTED_NAME.findall(str(written)) for part in with_parents(name)]
    module = module_of(inspect.unwrap(app))
    sources = hashes_of_imports([module, *named], packages=[module])
    code = sources if module in sources else hash_of_function(app)
    return digest(yaml.dump(settings), seed_keys, code)


def _has(config: DictConfig, key: str) -> bool:
    """Also if its value is still missing (???)."""
    path, _, last = key.rpartition(".")
    parent = OmegaConf.select(config, path) if path else config
    return isinstance(parent, DictConfig) and last in list(parent)
