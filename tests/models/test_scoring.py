"""The fast path against one ordinary forward pass for each option."""

import platform
import random

import pytest
import torch
import transformers as hf
from torch.overrides import TorchFunctionMode

from shotcaller.errors import ShotcallerError
from shotcaller.learners.lm.models.language_model import LoadedModel
from shotcaller.learners.lm.models.packed import PackedScorer
from shotcaller.learners.lm.prompts import TokenRequest
from shotcaller.learners.lm.prompts.records import Characters
from shotcaller.learners.neural.cpu import operator_works
from shotcaller.learners.settings import ModelSettings

WINDOW = 256
SMALL = {"vocab_size": 97, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
SMALL |= {"initializer_range": 0.3, "bos_token_id": 1, "eos_token_id": 1, "pad_token_id": 0}
GROUPED = SMALL | {"num_key_value_heads": 2, "intermediate_size": 48}
MIXED = ["sliding_attention", "full_attention"]
FAST = {
    "gpt2": hf.GPT2Config(**SMALL),
    "gpt2-eager": hf.GPT2Config(**SMALL, attn_implementation="eager"),
    "neox": hf.GPTNeoXConfig(**SMALL, intermediate_size=48),
    "llama": hf.LlamaConfig(**GROUPED),
    "scaled-logits": hf.GraniteConfig(**GROUPED, logits_scaling=4.0),
    "mistral": hf.MistralConfig(**GROUPED, sliding_window=20),
    "gemma2": hf.Gemma2Config(**GROUPED, sliding_window=20, head_dim=8),
    "gemma3": hf.Gemma3TextConfig(**GROUPED, sliding_window=60, head_dim=8, layer_types=MIXED),
    "qwen2": hf.Qwen2Config(
        **GROUPED, use_sliding_window=True, sliding_window=3, layer_types=MIXED
    ),
}
# With the usual small weights, wrong packs move the losses of a short prompt very little.
FAINT = SMALL | {"initializer_range": 0.02}
SLOW = {
    "bloom": hf.BloomConfig(**SMALL),
    "rwkv": hf.RwkvConfig(**FAINT),
    "mpt": hf.MptConfig(**SMALL),
    "faint-mpt": hf.MptConfig(**FAINT),
    "mamba": hf.MambaConfig(**SMALL),
    "local": hf.GPTNeoConfig(**SMALL, attention_types=[[["global", "local"], 1]], window_size=20),
}


class Letters(Characters):
    end = 1

    def encode(self, text):
        return tuple(ord(letter) % 97 for letter in text)


def small(config, **settings):
    torch.manual_seed(0)
    module = hf.AutoModelForCausalLM.from_config(config).eval()
    return LoadedModel(module, Letters(), ModelSettings(**settings), WINDOW)


def episode(seed=0, vocabulary=97):
    """Few distinct tokens, so that requests share starts, repeat and contain one another."""
    rng = random.Random(seed)

    def tokens(least, most):
        return tuple(rng.choices([5, 6, vocabulary - 1], k=rng.randint(least, most)))

    prefix = tuple(rng.choices(range(vocabulary), k=90))
    rows = [(rng.choice([0, 40, 90, 90, 90]), tokens(1, rng.choice([2, 30]))) for _ in range(12)]
    return prefix, [TokenRequest(*row, tokens(1, 5)) for row in rows for _ in range(3)]


@torch.no_grad()
def plain_losses(module, prefix, requests):
    losses = []
    for shared, context, target in requests:
        tokens = torch.tensor([prefix[:shared] + context + target])
        labels = tokens.clone()
        labels[:, : -len(target)] = -100
        losses.append(module(input_ids=tokens, labels=labels).loss.item())
    return losses


@pytest.mark.parametrize("budget", [1, 40, 1000])
@pytest.mark.parametrize("name", FAST)
def test_shared_prefix_equals_plain_passes_at_any_budget(name, budget):
    model = small(FAST[name], token_budget=budget)
    prefix, requests = episode(seed=budget)
    assert model.shares_prefix
    expected = plain_losses(model.module, prefix, requests)
    assert model.losses(prefix, requests) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("budget", [1, 40, 1000])
@pytest.mark.parametrize("name", SLOW)
def test_other_models_are_detected_at_any_budget_and_still_right(name, budget, caplog):
    model = small(SLOW[name], token_budget=budget)
    prefix, requests = episode()
    requests = requests[:9]
    assert not model.shares_prefix
    assert "cannot share a prefix" in caplog.text
    expected = plain_losses(model.module, prefix, requests)
    assert model.losses(prefix, requests) == pytest.approx(expected, abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "tolerance"),
    [
        ("EleutherAI/pythia-14m", 5e-3),
        ("distilbert/distilgpt2", 1e-3),
        ("HuggingFaceTB/SmolLM2-135M", 1e-3),
    ],
)
def test_real_models_equal_transformers_own_loss(load, name, tolerance):
    model = load(name)
    encode = model.tokenizer.encode
    prefix = encode("A fine film.\npositive\n\n\nDull and long.\nnegative")
    requests = [
        TokenRequest(len(prefix), encode(f"\n\n\n{text}"), encode(f"\n{option}"))
        for text in ("I loved it.", "I left early.")
        for option in ("positive", "not at all positive")
    ]
    untouched = hf.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    assert model.shares_prefix
    expected = plain_losses(untouched, prefix, requests)
    with model.fixed_weights():
        assert model.losses(prefix, requests) == pytest.approx(expected, abs=tolerance)


def test_the_order_of_rows_changes_nothing():
    model = small(FAST["neox"], token_budget=40)
    prefix, requests = episode()
    assert model.losses(prefix, requests[::-1])[::-1] == model.losses(prefix, requests)


def test_new_weights_give_new_scores(monkeypatch):
    monkeypatch.setattr("shotcaller.learners.neural.onednn._LEAST_WEIGHTS", 0)
    model = small(FAST["llama"])
    prefix, requests = episode()
    with model.fixed_weights():
        before = model.losses(prefix, requests)
    with torch.no_grad():
        model.module.model.layers[0].self_attn.v_proj.weight.neg_()
    with model.fixed_weights():
        after = model.losses(prefix, requests)
    assert after != pytest.approx(before, abs=0.01)
    assert after == pytest.approx(plain_losses(model.module, prefix, requests), abs=1e-4)


def test_shared_tokens_run_once_and_only_targets_get_logits():
    model = small(FAST["gpt2"], token_budget=8)
    read, projected = [], []
    model.module.get_input_embeddings().register_forward_hook(
        lambda _, __, output: read.append(output.shape[1])
    )
    model.module.lm_head.register_forward_hook(
        lambda _, __, output: projected.append(output.shape[1])
    )
    contexts = [(first,) * 20 for first in (2, 3, 4)]
    options = [(9, 10), (9, 11), (9, 12, 13)]
    model.losses((7,) * 50, [TokenRequest(50, c, option) for c in contexts for option in options])
    assert sum(read) == 50 + 3 * (20 + 2)
    assert sum(projected) == 3 * 3


def test_memory_follows_the_budget_and_not_the_rows():
    model = small(FAST["gpt2"], token_budget=32)
    sizes = []
    model.module.lm_head.register_forward_hook(lambda _, __, output: sizes.append(output.shape[1]))
    model.losses((), [TokenRequest(0, (a, b), (3, 4, 5)) for a in range(20) for b in range(20)])
    assert sum(sizes) == 1200
    assert max(sizes) <= 2 * 32


@pytest.mark.parametrize("name", ["gpt2", "llama", "mistral", "gemma3", "bloom", "rwkv", "mamba"])
def test_generation_equals_transformers_own(name):
    model = small((FAST | SLOW)[name], token_budget=60)
    prefix, requests = episode()
    requests = [request._replace(target=()) for request in requests[::3]]

    def is_done(tokens):
        return tokens[-1] % 4 == 0 or len(tokens) == 6

    for (shared, context, _), answer in zip(
        requests, model.generate(prefix, requests, is_done), strict=True
    ):
        prompt = torch.tensor([prefix[:shared] + context])
        whole = model.module.generate(
            prompt,
            attention_mask=torch.ones_like(prompt),
            do_sample=False,
            max_new_tokens=6,
            eos_token_id=list(range(0, 97, 4)),
        )
        assert list(answer) == whole[0, prompt.shape[1] :].tolist()


@pytest.mark.parametrize("name", ["bloom", "rwkv", "mamba"])
def test_the_plain_path_scores_in_batches_and_generates_from_a_cache(name):
    model, shapes = small(SLOW[name], token_budget=50), []
    model.module.get_input_embeddings().register_forward_hook(
        lambda _, __, output: shapes.append(output.shape[:2])
    )
    options = [(9, 10), (9, 11), (12, 13)]
    model.losses((7,) * 20, [TokenRequest(20, (c,), option) for c in (2, 3) for option in options])
    assert shapes == [(2, 22), (2, 22)]
    shapes.clear()
    model.generate((7,) * 20, [TokenRequest(20, (2,), ())], lambda tokens: len(tokens) == 3)
    assert shapes == [(1, 21), (1, 1), (1, 1)]


def test_a_model_that_looks_ahead_is_refused():
    with pytest.raises(ShotcallerError, match="sees the tokens that it is to predict"):
        small(hf.BertConfig(**SMALL, intermediate_size=48))


@pytest.mark.parametrize(
    ("library", "operator", "gain"),
    [
        ("aten", "_scaled_dot_product_flash_attention_for_cpu", "split attention"),
        ("mkldnn", "_reorder_linear_weight", "weights laid out"),
        ("mkldnn", "_linear_pointwise", "weights laid out"),
    ],
)
def test_a_missing_private_operator_costs_only_its_own_gain(
    library, operator, gain, monkeypatch, caplog, request
):
    if library == "mkldnn" and platform.machine() not in ("x86_64", "AMD64"):
        pytest.skip("weights are laid out on x86 alone")
    monkeypatch.setattr("shotcaller.learners.neural.onednn._LEAST_WEIGHTS", 0)
    monkeypatch.setattr(getattr(torch.ops, library), operator, None)
    operator_works.cache_clear()
    request.addfinalizer(operator_works.cache_clear)
    model = small(hf.LlamaConfig(**GROUPED))
    with model.fixed_weights():
        losses = model.losses(*episode())
    assert model.shares_prefix
    assert losses == pytest.approx(plain_losses(model.module, *episode()), abs=1e-4)
    [warning] = caplog.messages
    assert gain in warning


@pytest.mark.parametrize("name", ["gpt2-eager", "bloom"])
def test_losses_come_to_the_host_once_for_all_packs(name):
    """On a GPU, each of these calls would wait for all the work before it."""
    model, reads = small((FAST | SLOW)[name], token_budget=10), []

    class Spy(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            if function.__name__ in ("item", "tolist", "cpu", "numpy", "__float__"):
                reads.append(function.__name__)
            return function(*args, **kwargs or {})

    with Spy():
        model.losses(*episode())
    assert reads == ["tolist"]


def test_running_out_of_memory_halves_the_budget(monkeypatch):
    model = small(FAST["gpt2"], token_budget=400)
    prefix, requests = episode()
    losses, tried, room = PackedScorer.losses, [], 100

    def limited(self, *args):
        tried.append(self.token_budget)
        if self.token_budget > room:
            raise torch.OutOfMemoryError
        return losses(self, *args)

    monkeypatch.setattr(PackedScorer, "losses", limited)
    expected = plain_losses(model.module, prefix, requests)
    assert model.losses(prefix, requests) == pytest.approx(expected, abs=1e-4)
    assert tried == [400, 200, 100]
    room = 0
    with pytest.raises(ShotcallerError, match="too little memory"):
        model.losses(prefix, requests)


@pytest.mark.parametrize("name", ["gpt2", "llama"])
def test_bf16_is_close_to_float32(name):
    model = small(FAST[name], precision="bf16")
    prefix, requests = episode()
    losses, exact = model.losses(prefix, requests), plain_losses(model.module, prefix, requests)
    assert losses == pytest.approx(exact, abs=0.3)
    assert losses != pytest.approx(exact, abs=1e-4)


def test_scoring_turns_dropout_off_and_back_on():
    model = small(FAST["gpt2"])
    expected = model.losses(*episode())
    model.module.train()
    assert model.losses(*episode()) == expected
    assert model.module.training
