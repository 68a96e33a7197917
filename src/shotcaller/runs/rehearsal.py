"""Building a prompt of each task before any run, to refuse those that cannot be built."""

from pathlib import Path

from shotcaller.data.records import EvalTask
from shotcaller.data.suites import Suite
from shotcaller.errors import ShotcallerError
from shotcaller.learners.lm.models.tokenizer_rules import chat_template
from shotcaller.learners.lm.prompts import PromptBuilder, Tokenizer
from shotcaller.runs.settings import RunSettings


class Rehearsal:
    """Finds a chat template that fails, and a wording that does not fit the window.

    That takes the tokenizer, and seconds to import transformers. So a plain prompt whose wording
    is clearly short enough is not built.
    """

    def __init__(self) -> None:
        self._tokenizers: dict[str, Tokenizer] = {}

    def check(self, settings: RunSettings, suite: Suite, folder: Path, weights: str) -> None:
        """Raises what a run of the model in `folder`, whose hash is `weights`, would raise."""
        uses_chat = settings.prompt.chat and chat_template(folder)
        for task in suite.all_dev + suite.test:
            if uses_chat or _may_fill_the_window(settings, task):
                try:
                    _build(self._tokenizer(folder, weights), settings, task)
                except ShotcallerError as error:
                    raise ShotcallerError(
                        f"{settings.model.name} cannot be prompted for {task.name}: {error}"
                    ) from error

    def _tokenizer(self, folder: Path, weights: str) -> Tokenizer:
        from shotcaller.learners.lm.models.tokenizer import load_tokenizer  # noqa: PLC0415

        if weights not in self._tokenizers:
            self._tokenizers[weights] = load_tokenizer(str(folder))
        return self._tokenizers[weights]


def _may_fill_the_window(settings: RunSettings, task: EvalTask) -> bool:
    """No token is shorter than a byte."""
    wording = settings.prompt.wording_values(task.name)
    size = sum(len((wording[key] or "").encode()) for key in ("instruction", "template"))
    return size > 0 and size + settings.eval.max_new_tokens >= settings.prompt.window


def _build(tokenizer: Tokenizer, settings: RunSettings, task: EvalTask) -> None:
    """The prompt of the task's first row, without demonstrations, which can always be dropped."""
    row, builder = task.rows[0], PromptBuilder(tokenizer, settings.prompt)
    builder = (builder.for_task if row.options else builder.for_generation)(task.name)
    builder.ask(builder.demonstrations([]), row, settings.eval.max_new_tokens)
