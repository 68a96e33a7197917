"""Encoder-decoder models against transformers' own loss and generation."""

import logging
import random

import pytest
import torch
import transformers as hf

from shotcaller.learners.lm.models.encoder_decoder import TreeScorer
from shotcaller.learners.lm.models.language_model import LoadedModel
from shotcaller.learners.lm.models.loading import read_config, read_weights
from shotcaller.learners.lm.module import episode_loss
from shotcaller.learners.lm.prompts import TokenRequest
from shotcaller.learners.lm.training_data import Sample, collate
from shotcaller.learners.settings import ModelSettings
from tests.models.test_scoring import WINDOW, Letters, episode

COMMON = {"vocab_size": 97, "d_model": 32, "decoder_start_token_id": 0, "pad_token_id": 0}
T5 = COMMON | {"d_kv": 8, "d_ff": 48, "num_layers": 2, "num_heads": 4}
BART = COMMON | {"encoder_layers": 2, "decoder_layers": 1, "init_std": 0.3}
BART |= {"encoder_ffn_dim": 48, "decoder_ffn_dim": 48, "forced_eos_token_id": None}
CONFIGS = {
    "t5": hf.T5Config(**T5),
    "gated-t5": hf.T5Config(**T5, feed_forward_proj="gated-gelu", tie_word_embeddings=False),
    "bart": hf.BartConfig(**BART),
}
KIN = {
    "eager-t5": hf.T5Config(**T5, attn_implementation="eager"),
    "mt5": hf.MT5Config(**T5),
    "umt5": hf.UMT5Config(**T5),  # with a bias in every layer
    "longt5": hf.LongT5Config(**T5, local_radius=7),
    "marian": hf.MarianConfig(**BART),
}


def small(name, **settings):
    torch.manual_seed(0)
    module = hf.AutoModelForSeq2SeqLM.from_config((CONFIGS | KIN)[name]).eval()
    return LoadedModel(module, Letters(), ModelSettings(**settings), WINDOW)


def plain_loss(module, prompt, target):
    return module(input_ids=torch.tensor([prompt]), labels=torch.tensor([target])).loss


@pytest.mark.parametrize("budget", [1, 1000])
@pytest.mark.parametrize("name", CONFIGS)
def test_losses_equal_transformers_own(name, budget):
    model, (prefix, requests) = small(name, token_budget=budget), episode()
    expected = [plain_loss(model.module, prefix[:n] + c, t).item() for n, c, t in requests]
    assert model.losses(prefix, requests) == pytest.approx(expected, abs=1e-4)
    assert model.losses(prefix, requests[::-1])[::-1] == model.losses(prefix, requests)


@pytest.mark.parametrize("name", ["t5", *KIN])
def test_many_options_that_begin_alike_have_transformers_own_losses(name):
    model, rng = small(name, token_budget=700), random.Random(0)
    options = [tuple(rng.choices(range(2, 7), k=rng.randint(1, 12))) for _ in range(80)]
    rows = {(8, 9, 1): options, (9,) * 30: options[:9], (7, 1): options[5:20]}
    requests = [TokenRequest(0, prompt, each) for prompt in rows for each in rows[prompt]]
    assert isinstance(model._scorer, TreeScorer) == (name != "marian")
    expected = [plain_loss(model.module, *request[1:]).item() for request in requests[::7]]
    assert model.losses((), requests)[::7] == pytest.approx(expected, abs=1e-4)


def test_what_options_begin_with_is_decoded_once():
    model, rows = small("t5"), []
    for layer in (model.module.decoder.embed_tokens, model.module.lm_head):
        layer.register_forward_hook(lambda _, __, output: rows.append(output.shape[:2].numel()))
    model.losses((), [TokenRequest(0, (2, 1), each) for each in [(9, 10), (9, 11, 12), (13,)]])
    assert rows == [3, 3]


def test_a_prompt_is_encoded_and_projected_once_for_all_its_options():
    model, read = small("t5", token_budget=2), []
    cross_attention = model.module.decoder.block[0].layer[1].EncDecAttention
    for layer in (model.module.encoder.embed_tokens, cross_attention.k):
        layer.register_forward_hook(lambda _, __, output: read.append(output.shape[:2].numel()))
    options = [(9, 10), (9, 11, 12), (13,), (14, 15, 16, 17)]
    model.losses((7,) * 50, [TokenRequest(50, (c,) * 10, each) for c in (2, 3) for each in options])
    assert read == [60, 60, 60, 60]


@pytest.mark.parametrize("name", ["gated-t5", "bart"])
def test_generation_equals_transformers_own(name):
    model, (prefix, requests) = small(name, token_budget=400), episode()
    requests = [request._replace(target=()) for request in requests[::3]]
    # A random model with tied weights would only repeat itself.
    model.module.lm_head.weight = torch.nn.Parameter(torch.randn(97, 32))
    answers = model.generate(prefix, requests, lambda new: new[-1] % 4 == 0 or len(new) == 6)
    for (shared, context, _), answer in zip(requests, answers, strict=True):
        prompt = torch.tensor([prefix[:shared] + context])
        whole = model.module.generate(
            prompt,
            attention_mask=torch.ones_like(prompt),
            do_sample=False,
            max_new_tokens=6,
            eos_token_id=list(range(0, 97, 4)),
        )
        assert list(answer) == whole[0, 1:].tolist()
    assert len(set(map(len, answers))) > 1


@pytest.mark.parametrize("name", CONFIGS)
def test_training_loss_and_gradients_equal_unpadded_passes(name):
    pairs = [((5, 6, 7, 8, 9, 1), (10,)), ((11, 1), (12, 13, 14, 15, 16, 17, 1)), ((1,), (18, 1))]
    samples = [Sample(p + target, range(len(p), len(p + target))) for p, target in pairs]
    ours, plain = small(name).module, small(name).module
    loss = episode_loss(ours, collate(samples))
    expected = sum(plain_loss(plain, *pair) for pair in pairs) / len(pairs)
    (loss + expected).backward()
    assert loss.item() == pytest.approx(expected.item(), abs=1e-4)
    for mine, theirs in zip(ours.parameters(), plain.parameters(), strict=True):
        torch.testing.assert_close(mine.grad, theirs.grad, atol=1e-4, rtol=1e-3)


def test_an_output_layer_of_its_own_loads_without_a_warning(tmp_path, caplog, monkeypatch):
    saved = small("gated-t5").module
    saved.lm_head.weight = torch.nn.Parameter(torch.randn(97, 32))
    saved.save_pretrained(tmp_path)
    monkeypatch.setattr(logging.getLogger("transformers"), "propagate", True)
    caplog.set_level(logging.WARNING, "transformers")
    loaded = read_weights(tmp_path, "t5", read_config(tmp_path, "t5", 8), torch.float32)
    assert torch.equal(loaded.lm_head.weight, saved.lm_head.weight)
    assert "tie_word_embeddings" not in caplog.text
