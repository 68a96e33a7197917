"""Tiny tokenizers, built as each family builds its own."""

import json
from functools import cache

import pytest
import transformers as hf
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors
from tokenizers.trainers import BpeTrainer

from shotcaller.learners.files import locate_tokenizer

CORPUS = ["The lamp works.\ngood\n\n\nThe fan  leaks. It's a pen: bad a\na user assistant"] * 9
SPECIAL = {"unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>"}
BYTES = [f"<0x{byte:02X}>" for byte in range(256)]
HUB = {
    "gpt2": "distilbert/distilgpt2",
    "pythia": "EleutherAI/pythia-14m",
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "t5": "google/flan-t5-small",
}


def trained(pre_tokenizer, more=(), alphabet=()):
    base = Tokenizer(models.BPE())
    base.pre_tokenizer = pre_tokenizer
    trainer = BpeTrainer(
        special_tokens=[*SPECIAL.values(), *more], initial_alphabet=alphabet, show_progress=False
    )
    base.train_from_iterator(CORPUS, trainer)
    bpe = json.loads(base.to_str())["model"]
    return {"vocab": bpe["vocab"], "merges": [tuple(pair) for pair in bpe["merges"]]}


def assembled(model, normalizer, pre_tokenizer, decoder):
    backend = Tokenizer(model)
    backend.normalizer, backend.pre_tokenizer, backend.decoder = normalizer, pre_tokenizer, decoder
    backend.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    return hf.PreTrainedTokenizerFast(tokenizer_object=backend, **SPECIAL)


def build(family):
    pieces = trained(pre_tokenizers.Metaspace(), BYTES)
    fallback = models.BPE(**pieces, byte_fallback=True, fuse_unk=True, unk_token="<unk>")
    unmarking = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    stripping = decoders.Sequence([*unmarking, decoders.Strip(" ", 1, 0)])
    marking = normalizers.Replace(" ", "▁")
    match family:
        case "llama":
            return hf.LlamaTokenizer(**pieces, add_bos_token=True)
        case "llama_legacy":
            return hf.LlamaTokenizer(**pieces, add_bos_token=True, legacy=True)
        case "llama_unmarked":
            return hf.LlamaTokenizer(**pieces, add_prefix_space=False)
        case "prepend":
            prepend = normalizers.Sequence([normalizers.Prepend("▁"), marking])
            return assembled(fallback, prepend, None, stripping)
        case "metaspace":
            return assembled(fallback, None, pre_tokenizers.Metaspace(), stripping)
        case "gemma":
            return assembled(fallback, marking, None, decoders.Sequence(unmarking))
        case "prefix_space":
            level = pre_tokenizers.ByteLevel(add_prefix_space=True)
            return hf.GPT2Tokenizer(
                **trained(level, alphabet=level.alphabet()), add_prefix_space=True
            )


@pytest.fixture(scope="session")
def tokenizer_folder(tmp_path_factory):
    """The folder of a family's tokenizer."""

    @cache
    def folder_of(family):
        if family in HUB:
            return locate_tokenizer(HUB[family])
        folder = tmp_path_factory.mktemp(family)
        build(family).save_pretrained(folder)
        return folder

    return folder_of
