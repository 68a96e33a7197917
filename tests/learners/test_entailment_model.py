"""Entailment logits, against transformers' zero-shot pipeline."""

from contextlib import nullcontext
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from scipy.special import softmax
from tokenizers.pre_tokenizers import ByteLevel
from transformers import (
    AutoConfig,
    AutoModelForSequenceClassification,
    BertTokenizer,
    RobertaTokenizer,
    pipeline,
)

from shotcaller.errors import ShotcallerError
from shotcaller.learners import entailment
from shotcaller.learners.entailment_model import Entailment
from shotcaller.learners.files import locate_model

NLI = ("neutral", "ENTAILMENT", "contradiction")


def tiny(kind, folder, labels=NLI):
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    if kind == "bart":
        words = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", *sorted(ByteLevel.alphabet())]
        tokenizer = RobertaTokenizer({word: at for at, word in enumerate(words)}, [])
        sizes |= {"decoder_layers": 1, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8, "init_std": 0.5}
    else:
        words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"abcd"]
        tokenizer = BertTokenizer({word: at for at, word in enumerate(words)})
        sizes |= {"intermediate_size": 8, "initializer_range": 0.5}
    config = AutoConfig.for_model(kind, vocab_size=len(words), max_position_embeddings=32, **sizes)
    config.id2label = dict(enumerate(labels))
    config.label2id = {label: at for at, label in enumerate(labels)}
    torch.manual_seed(0)
    AutoModelForSequenceClassification.from_config(config).save_pretrained(folder)
    tokenizer.model_max_length = 32
    tokenizer.save_pretrained(folder)
    return Entailment(folder, "tiny", "cpu", "auto")


def assert_as_pipeline(model, folder, texts, labels, template):
    logits = model.logits([(text, template.format(label)) for text in texts for label in labels])
    reference = pipeline("zero-shot-classification", str(folder), device="cpu")
    answers = reference(texts, labels, hypothesis_template=template)
    expected = [
        [each["scores"][each["labels"].index(label)] for label in labels] for each in answers
    ]
    assert np.ptp(expected) > 0.01
    np.testing.assert_allclose(softmax(logits.reshape(len(texts), -1), axis=1), expected, atol=1e-4)


@pytest.mark.parametrize("kind", ["bart", "bert"])
def test_tiny_models_agree_with_the_pipeline(kind, tmp_path):
    texts = ["a b", "c d a b", "b a", " ", "a b c d " * 20]
    assert_as_pipeline(tiny(kind, tmp_path), tmp_path, texts, ["a", "b", "c d"], "d {}")


def test_the_cache_is_read_once_for_many_steps_of_progress(plans, tickets, entailer, monkeypatch):
    [plan] = plans(*tickets, f"model.name={entailer}", command="eval")
    model, [episode] = plan.learner.load(entailer), plan.fixed_episodes("test")
    monkeypatch.setattr(entailment, "_PAIRS_PER_STEP", 6)
    monkeypatch.setattr(
        entailment, "cached_vectors", cache := Mock(wraps=entailment.cached_vectors)
    )
    cold, warm = [], []
    first = model.predict([episode], lambda _: nullcontext(cold.append))
    assert model.predict([episode], lambda _: nullcontext(warm.append)) == first
    assert (cache.call_count, max(cold), sum(cold), warm) == (2, 2, len(episode.rows), [sum(cold)])


def test_only_the_premise_is_cut(tmp_path):
    model, hypothesis = tiny("bart", tmp_path), "b" * 20
    pairs = [("a" * 8, hypothesis), ("a" * 8 + "ccc", hypothesis)]
    assert model.cut_tokens(pairs) == [0, 3]
    assert np.ptp(model.logits(pairs)) < 1e-5
    with pytest.raises(ShotcallerError, match="leaves no room"):
        model.logits([("a", "b" * 28)])


def test_odd_texts_are_only_text(tmp_path):
    model = tiny("bart", tmp_path)
    texts = ["", "\ud800", "</s>", "a", "abcd"]
    assert np.isfinite(model.logits([(text, "a") for text in texts])).all()
    assert model.logits([]).shape == (0,)


def test_a_classifier_without_entailment_is_refused(tmp_path):
    with pytest.raises(ShotcallerError, match="no entailment label among bad, good"):
        tiny("bert", tmp_path, ("bad", "good"))


@pytest.mark.long
def test_bart_large_agrees_with_the_pipeline():
    folder = locate_model("facebook/bart-large-mnli")
    texts = ["The striker scored twice.", "Shares fell after the bank's warning."]
    model = Entailment(folder, "bart", "cpu", "auto")
    assert_as_pipeline(model, folder, texts, ["sport", "business"], "This example is {}.")
