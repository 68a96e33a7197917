"""Reading a folder's tokenizer, the same whatever else is installed."""

from pathlib import Path
from typing import Any

from transformers import AutoTokenizer, PreTrainedConfig, TokenizersBackend
from transformers.models.auto.tokenization_auto import TOKENIZER_MAPPING_NAMES


def read_tokenizer(folder: Path) -> Any:
    """It runs none of the folder's code."""
    kind = PreTrainedConfig.get_config_dict(folder)[0].get("model_type", "")
    # Where mistral_common is installed, transformers would take that package's tokenizer, which
    # has no markers and no chat template.
    is_diverted = TOKENIZER_MAPPING_NAMES.get(kind) == "MistralCommonBackend"
    reader: Any = TokenizersBackend if is_diverted else AutoTokenizer
    # Beside Mistral's own file, older versions wrote a tokenizer.json that splits words otherwise.
    is_tekken = (folder / "tekken.json").exists()
    mended = {"fix_mistral_regex": True} if is_tekken else {}
    tokenizer = reader.from_pretrained(folder, trust_remote_code=False, **mended)
    if is_tekken and tokenizer.convert_tokens_to_ids("a") == ord("a"):  # markers should come first
        raise ValueError("upgrade transformers, as this version misnumbers tekken.json's tokens")
    return tokenizer
