"""Which of the corrections in `MODEL_VERSIONS` bear on a language model's runs."""

from contextlib import suppress
from functools import cache
from pathlib import Path

from shotcaller.errors import ShotcallerError
from shotcaller.learners.lm.models.tokenizer_rules import chat_template, has_older_tekken
from shotcaller.scoring.rules import MODEL_VERSIONS


def model_rules(folder: Path | None, uses_chat: bool, precision: str) -> dict[str, str]:
    """Their versions, by their names as influences. Without the model's folder, fewer are known."""
    template = folder and uses_chat and chat_template(folder)
    applies = {
        "bf16_logits": precision == "bf16",
        "chat_answers": template and _departs_from_cue(folder, template),
        "tekken_words": folder and has_older_tekken(folder),
    }
    return {f"the rule {rule}": str(MODEL_VERSIONS[rule]) for rule in applies if applies[rule]}


@cache
def _departs_from_cue(folder: Path, template: str) -> bool:
    """It is asked again if the template changes."""
    from shotcaller.learners.lm.models.tokenizer import load_tokenizer  # noqa: PLC0415

    with suppress(ShotcallerError):  # the checks before a run say what is wrong
        chat = load_tokenizer(str(folder)).chat
        return bool(chat and chat.departs_from_cue)
    return True
