"""A Hugging Face tokenizer, as the prompt builder needs it."""

from pathlib import Path

from transformers import AutoTokenizer, PreTrainedTokenizerBase

from shotcaller.errors import ShotcallerError
from shotcaller.models.files import locate_tokenizer
from shotcaller.prompts import Tokens


class HubTokenizer:
    def __init__(self, tokenizer: PreTrainedTokenizerBase) -> None:
        self._tokenizer = tokenizer
        bos, eos = tokenizer.bos_token_id, tokenizer.eos_token_id
        wants_bos = bos is not None and tokenizer.encode("a")[0] == bos
        self.start: Tokens = (bos,) if wants_bos else ()
        self.end: int = next((token for token in (eos, bos) if token is not None), 0)

    def encode(self, text: str) -> Tokens:
        # A row that spells "<s>" or "<|endoftext|>" is still text.
        return tuple(
            self._tokenizer.encode(
                text, add_special_tokens=False, split_special_tokens=True, verbose=False
            )
        )

    def decode(self, tokens: Tokens) -> str:
        return str(self._tokenizer.decode(list(tokens), clean_up_tokenization_spaces=False))

    def save(self, folder: Path) -> None:
        self._tokenizer.save_pretrained(folder)


def load_tokenizer(name: str, revision: str | None = None) -> HubTokenizer:
    """The tokenizer of a Hub model or of a model folder."""
    folder = locate_tokenizer(name, revision)
    try:
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        # Given only config.json, transformers builds a tokenizer that knows no words.
        if not tokenizer.encode("a", add_special_tokens=False):
            raise ValueError("its vocabulary is empty")
    except (OSError, ValueError, TypeError, KeyError) as error:
        raise ShotcallerError(
            f"the tokenizer of {name} does not load ({str(error).splitlines()[0]}): "
            "save it into the model's folder with save_pretrained()"
        ) from error
    return HubTokenizer(tokenizer)
