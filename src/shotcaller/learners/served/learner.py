"""The learner that prompts a model behind an OpenAI-compatible server."""

import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from importlib.util import find_spec
from pathlib import Path, PurePath
from typing import Any, ClassVar
from weakref import WeakValueDictionary

from shotcaller.data.episodes import Episode
from shotcaller.data.records import EvalTask
from shotcaller.data.suites import Suite
from shotcaller.data.training_data import TrainingData
from shotcaller.errors import ShotcallerError, missing_extra
from shotcaller.hashing import digest
from shotcaller.learners.base import CardText, Fitted, Identity
from shotcaller.learners.lm.checks import check_wording
from shotcaller.learners.lm.prompts.checking import check_rows, columns_digest, rows_by_task
from shotcaller.learners.prompted import PromptedLearner
from shotcaller.learners.served.endpoint import Endpoint
from shotcaller.learners.served.model import ServedModel
from shotcaller.learners.settings import (
    RETRIEVAL_KEYS,
    SERVER_KEYS,
    WORDING_KEYS,
    LearnerSettings,
    ModelSettings,
    PromptSettings,
)
from shotcaller.markdown import code
from shotcaller.scoring.records import Prediction, Usage
from shotcaller.spelling import leaves, wording_name
from shotcaller.wording import listing

log = logging.getLogger(__name__)

_ENDPOINT_FILE = "served.json"
_OWN_FIELDS = {"model", "messages", "stream", "n"}

# A sweep checks each of its points, and all the points of one command share their suite.
_announced: WeakValueDictionary[str, Suite] = WeakValueDictionary()


class ServedLearner(PromptedLearner):
    """It learns only from an episode's demonstrations, and needs no torch but to retrieve them."""

    default_arguments: ClassVar = {"constrain": True, "thinking_tokens": 4096, "request": None}

    def __init__(self, settings: LearnerSettings, start: Path | None) -> None:
        super().__init__(settings, start)
        self._endpoint = _endpoint_of(settings.model, start)
        self.start_digest = digest(settings.model.kind, asdict(self._endpoint))
        self._has_announced = False
        _check_arguments(**self.arguments)
        if (settings.model.input_price is None) != (settings.model.output_price is None):
            raise ShotcallerError(
                "model.input_price and model.output_price go together: give both, each for a "
                "million tokens"
            )

    @classmethod
    def locate(cls, model: ModelSettings) -> Path | None:
        folder = Path(model.name).expanduser()
        return folder.resolve() if (folder / _ENDPOINT_FILE).is_file() else None

    @classmethod
    def imports(cls, fits: bool) -> tuple[str, ...]:
        return (f"{__package__}.server",) if find_spec("openai") else ()

    @classmethod
    def check_availability(cls, settings: LearnerSettings) -> str:
        _require_client()
        from shotcaller.learners.served.connection import Connection  # noqa: PLC0415

        endpoint = _endpoint_of(settings.model, cls.locate(settings.model))
        names = Connection(endpoint, settings.model.api_key_env).models()
        if endpoint.name in names:
            return f"{endpoint.name} is served by {endpoint.host}"
        return f"{endpoint.host} answers, and lists {listing(names) or 'no models'}"

    @property
    def read_keys(self) -> tuple[str, ...]:
        keys = "k", "balanced", "names", *RETRIEVAL_KEYS, *WORDING_KEYS
        prompt = (f"prompt.{key}" for key in keys)
        return *super().read_keys, *(f"model.{key}" for key in SERVER_KEYS), *prompt

    @property
    def stem(self) -> str:
        run = self.settings.model.run
        return PurePath(self._endpoint.name).name + (f"@{run[:8]}" if run else "")

    def check(
        self,
        start: Path | None,
        suite: Suite,
        data: TrainingData | None,
        saved: Mapping[str, Any] | None,
    ) -> None:
        inherited = PromptSettings(**saved["prompt"]) if saved else None
        check_wording(self.settings, suite, data, inherited)
        if self.settings.has_own_data:
            self.check_texts((*suite.test, *suite.all_dev))
        destination = self._destination()
        if _announced.get(destination) is not suite:
            _announced[destination] = suite
            self._announce(destination)

    def identity(self, suite: Suite, data: TrainingData | None, on_test: bool) -> Identity:
        settings, influences = super().identity(suite, data, on_test)
        tasks = (*suite.all_dev, *(suite.test if on_test else ()))
        if columns := columns_digest(self.settings.prompt, rows_by_task(tasks)):
            influences = {**influences, "the columns that the template reads": columns}
        return self.with_retrieval(Identity(settings, influences), suite)

    def task_identity(self, task: EvalTask) -> list[object]:
        columns = columns_digest(self.settings.prompt, rows_by_task([task]))
        return [columns, *super().task_identity(task)]

    def naming(self, data: str | None, was_trained: bool) -> tuple[list[str], dict[str, Any]]:
        [stem], changed = super().naming(data, was_trained)
        wording, named = wording_name(leaves(self.settings.config()))
        words = list(dict.fromkeys([stem, "served", *([f"wording={wording}"] if wording else [])]))
        return words, {key: value for key, value in changed.items() if key not in named}

    def load(self, folder: Path | None) -> Fitted:
        return self.retrieving(ServedModel(self._endpoint, self.settings, self.arguments))

    def expected_usage(self, episodes: Sequence[Episode]) -> Usage | None:
        """About what those episodes would take. No request is sent, and no encoder is loaded."""
        if retriever := self.retriever:
            episodes = [one for its in episodes for one in retriever.row_by_row(its, loads=False)]
        return ServedModel(self._endpoint, self.settings, self.arguments).expected_usage(episodes)

    def answer(self, model: Fitted, episode: Episode) -> list[Prediction]:
        check_rows(self.settings.prompt, {"": [*episode.task.rows, *episode.demos]})
        if not self._has_announced:
            self._announce(self._destination())
            self._has_announced = True
        return super().answer(model, replace(episode, demos=self.of_callers(episode)))

    @property
    def libraries(self) -> tuple[str, ...]:
        return "openai", *super().libraries

    def own_files(self, folder: Path | None) -> Mapping[str, Path | str]:
        return {_ENDPOINT_FILE: json.dumps(asdict(self._endpoint), indent=2) + "\n"}

    def card_text(self, folder: Path | None, is_trained: bool) -> CardText:
        endpoint = self._endpoint
        summary = (
            f"A prompt for {code(endpoint.name)}, with no weights. Every input is sent to "
            f"{code(endpoint.base_url)}, which `{_ENDPOINT_FILE}` names. The folder holds no key."
        )
        key = f"If the server wants a key, export it as {code(endpoint.own_variable)}."
        return CardText(
            {"tags": ["shotcaller", "few-shot"]}, summary, [key, *self.about_retrieval()]
        )

    def _destination(self) -> str:
        """Refuses what would fail at the first request, and says where that would go."""
        _require_client()
        endpoint, given = self._endpoint, self.settings.model.api_key_env
        key = f"the key in {endpoint.key_variable(given)}" if endpoint.key(given) else "no key"
        is_open = endpoint.base_url.startswith("http:") and not endpoint.is_on_this_machine
        return (
            f"The rows that {endpoint.name} is asked about, and their demonstrations, go to "
            f"{endpoint.host}{' unencrypted' * is_open}, with {key}."
        )

    def _announce(self, destination: str) -> None:
        # A script shows only warnings, and must learn of rows that leave the machine.
        log.log(logging.INFO if self._endpoint.is_on_this_machine else logging.WARNING, destination)


def _endpoint_of(model: ModelSettings, export: Path | None) -> Endpoint:
    """An export's own, unless the settings say that its model has moved or changed."""
    if export:
        try:
            saved = Endpoint(**json.loads((export / _ENDPOINT_FILE).read_bytes()))
            url, revision = model.base_url or saved.base_url, model.revision or saved.revision
            model = replace(model, name=str(saved.name), base_url=url, revision=revision)
        except (ValueError, TypeError) as error:
            raise ShotcallerError(
                f"{export / _ENDPOINT_FILE} is damaged: export the model again"
            ) from error
    if not model.base_url:
        raise ShotcallerError(
            "model=served needs the server's address: add model.base_url=URL, as in "
            "http://127.0.0.1:8080/v1, and model.name=NAME"
        )
    url = model.base_url.rstrip("/").removesuffix("/chat/completions")
    return Endpoint(model.name, url, model.revision)


def _check_arguments(constrain: object, thinking_tokens: object, request: object) -> None:
    if not isinstance(constrain, bool):
        raise ShotcallerError("model.arguments.constrain is not possible: write true or false")
    if type(thinking_tokens) is not int or thinking_tokens < 0:
        raise ShotcallerError("model.arguments.thinking_tokens is not possible: write a count")
    if request is not None and (not isinstance(request, dict) or _OWN_FIELDS & request.keys()):
        raise ShotcallerError(
            "model.arguments.request is not possible: give further fields of a request, as in "
            f"model.arguments.request.reasoning_effort=low, but not {listing(sorted(_OWN_FIELDS))}"
        )


def _require_client() -> None:
    if find_spec("openai") is None:
        raise ShotcallerError(missing_extra("model=served", "served"))
