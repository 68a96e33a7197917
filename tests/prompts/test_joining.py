"""The pieces of a prompt, joined, are the intended text in every family of tokenizers."""

from functools import cache

import pytest
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoTokenizer

from shotcaller.data.records import Example
from shotcaller.learners.lm.models.tokenizer import HubTokenizer
from shotcaller.learners.lm.models.tokenizer_rules import tokenizer_corrections
from shotcaller.learners.lm.prompts import PromptBuilder, PromptSettings

MARKING = ["llama", "llama_legacy", "prepend", "metaspace", "prefix_space"]
PLAIN = ["gpt2", "pythia", "smollm2", "gemma", "llama_unmarked"]
WORDS = ["The", "lamp", "a", "bad", "'s", ".", "7", " ", "  ", "\n", "\t", "é", "猫", "🙂", "</s>"]
texts = st.lists(st.sampled_from(WORDS), min_size=1, max_size=6).map("".join)


@cache
def both(folder):
    original = AutoTokenizer.from_pretrained(folder)
    return original, HubTokenizer(original)


def prompt(tokenizer, pairs, **settings):
    """The tokens before the last pair's target, and that target."""
    builder = PromptBuilder(tokenizer, PromptSettings(**settings))
    demos = builder.demonstrations([Example(*pair) for pair in pairs[:-1]])
    [(shared, context, target)] = builder.query(demos, pairs[-1][0], [pairs[-1][1]]).requests
    return demos.tokens[:shared] + context, target


@pytest.mark.parametrize("family", MARKING + PLAIN)
@given(
    pairs=st.lists(st.tuples(texts, texts), min_size=1, max_size=3),
    method=st.sampled_from(["direct", "channel"]),
    separator=st.sampled_from(["newline", "space"]),
)
def test_joined_pieces_decode_to_the_intended_text(
    tokenizer_folder, family, pairs, method, separator
):
    original, tokenizer = both(tokenizer_folder(family))
    before, target = prompt(tokenizer, pairs, method=method, separator=separator)
    between, within = ("\n\n\n", "\n") if separator == "newline" else (" ", " ")
    ordered = [pair[::-1] if method == "channel" else pair for pair in pairs]
    decoded = original.decode(
        before + target, skip_special_tokens=True, clean_up_tokenization_spaces=False
    )
    assert decoded == between.join(map(within.join, ordered))
    assert tokenizer.decode(target) == within + ordered[-1][1]


@pytest.mark.parametrize("family", ["llama", "prepend", "t5"])
@pytest.mark.parametrize("separator", ["newline", "space"])
def test_ordinary_text_has_the_tokens_that_it_has_as_a_whole(tokenizer_folder, family, separator):
    original, tokenizer = both(tokenizer_folder(family))
    before, target = prompt(
        tokenizer, [("The pen", "lamp"), ("The fan", "bad")], separator=separator
    )
    text = "The pen\nlamp\n\n\nThe fan\nbad"
    text = text if separator == "newline" else " ".join(text.split())
    whole = original.encode(text, add_special_tokens=False)
    assert before + target == (*tokenizer.start, *whole)


def test_a_target_has_no_start_mark(tokenizer_folder):
    original, tokenizer = both(tokenizer_folder("llama"))
    _, target = prompt(tokenizer, [("The fan", "The")])
    assert "".join(original.convert_ids_to_tokens(target)) == "\nThe"


@pytest.mark.parametrize("family", PLAIN)
@given(text=texts)
def test_unmarked_tokenizers_keep_their_tokens(tokenizer_folder, family, text):
    original, tokenizer = both(tokenizer_folder(family))
    expected = original.encode(text, add_special_tokens=False, split_special_tokens=True)
    assert (tokenizer.opening, list(tokenizer.encode(text))) == ("", expected)


@pytest.mark.parametrize("family", MARKING + PLAIN)
def test_only_marking_tokenizers_are_corrected(tokenizer_folder, family):
    assert bool(tokenizer_corrections(tokenizer_folder(family))) == (family in MARKING)


def test_the_saved_tokenizer_is_the_original(tokenizer_folder, tmp_path):
    folder = tokenizer_folder("llama")
    _, tokenizer = both(folder)
    tokenizer.encode("\nbad")
    tokenizer.save(tmp_path)
    assert (tmp_path / "tokenizer.json").read_text() == (folder / "tokenizer.json").read_text()
