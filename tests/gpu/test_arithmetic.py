"""Each precision on the device, against transformers' own float32 passes on the CPU."""

import warnings
from contextlib import nullcontext

import pytest
import torch
import transformers as hf
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode

from shotcaller.learners.lm.lora import add_adapters
from shotcaller.learners.lm.models import language_model
from shotcaller.learners.lm.models.attention import ungroup_attention
from shotcaller.learners.lm.models.examining import plain_losses, random_episode
from shotcaller.learners.lm.module import save_model

EPISODE = random_episode(rows=4, shared=70)
KINDS = {
    "llama": {"tie_word_embeddings": True},
    "gpt2": {},
    "gpt_neox": {},
    "gemma3_text": {"head_dim": 16, "sliding_window": 40},
    "bloom": {},
}


def on_the_cpu(folder):
    return plain_losses(hf.AutoModelForCausalLM.from_pretrained(folder), *EPISODE)


@pytest.mark.parametrize("kind", KINDS)
def test_every_precision_gives_the_cpus_losses(kind, folder_of, on_device, device):
    folder = folder_of(kind, **KINDS[kind])
    expected = on_the_cpu(folder)
    for precision, tolerance in {"float32": 2e-4, "auto": 1e-2, "bf16": 0.1}.items():
        model = on_device(folder, precision=precision, token_budget=64)
        assert model.module.device.type == device
        assert model.shares_prefix == (kind != "bloom")
        assert model.losses(*EPISODE) == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize("kind", KINDS)
def test_weights_held_in_bf16_change_no_loss(kind, folder_of, on_device):
    folder = folder_of(kind, **KINDS[kind])
    narrow, wide = (on_device(folder, trains, precision="bf16") for trains in (False, True))
    assert narrow.losses(*EPISODE) == wide.losses(*EPISODE)
    assert {p.dtype for p in wide.module.parameters()} == {torch.float32}
    for name, weight in narrow.module.named_parameters():
        is_in_a_layer = any(part.isdigit() for part in name.split("."))
        assert (weight.dtype == torch.bfloat16) == (is_in_a_layer and weight.ndim == 2)


def test_adapters_on_a_bf16_base_are_float32_and_merge_whole(folder_of, on_device, tmp_path):
    model = on_device(folder_of("llama"), precision="bf16")
    layer = model.module.model.layers[0].mlp
    base = layer.up_proj.weight.float()
    add_adapters(model.module, rank=4, alpha=4)
    adapters = [p for p in model.module.parameters() if p.requires_grad]
    assert {p.dtype for p in adapters} == {torch.float32}
    for adapter in adapters:
        torch.nn.init.constant_(adapter, 1e-3)
    save_model(model, tmp_path)
    merged = hf.AutoModelForCausalLM.from_pretrained(tmp_path).model.layers[0].mlp.up_proj.weight
    # bf16 would round so small a change away.
    torch.testing.assert_close(merged, base.cpu() + 4e-6, atol=1e-7, rtol=0)
    assert layer.up_proj.weight.dtype == torch.bfloat16


def test_scoring_sets_the_tf32_switch_and_puts_it_back(folder_of, on_device):
    matmul, seen = torch.backends.cuda.matmul, []
    before = matmul.fp32_precision
    model = on_device(folder_of("llama"), precision="float32")
    model.module.register_forward_hook(lambda *_: seen.append(matmul.fp32_precision))
    for model.precision, switch in {"tf32": "tf32", "float32": "ieee"}.items():
        seen.clear()
        model.losses(*EPISODE)
        assert (set(seen), matmul.fp32_precision) == ({switch}, before)


def test_attention_is_never_cudnns_and_the_switch_is_put_back(folder_of, on_device):
    model, seen = on_device(folder_of("llama"), precision="bf16"), set()
    enabled = torch.backends.cuda.cudnn_sdp_enabled
    model.module.register_forward_hook(lambda *_: seen.add(enabled()))
    model.losses(*EPISODE)
    assert (seen, enabled()) == ({False}, True)


def test_bf16_does_not_round_large_logits(folder_of, on_device):
    """GPT-2's logits share a large offset, which changes no probability."""
    model = on_device(folder_of("llama"), precision="bf16")
    expected, head = model.losses(*EPISODE), model.module.get_output_embeddings()
    head.bias = torch.nn.Parameter(head.weight.new_full([head.out_features], -100))
    assert model.losses(*EPISODE) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("kind", ["llama", "gpt_neox", "gemma3_text"])
def test_rotary_angles_are_never_made_in_tf32(kind, folder_of, on_device, monkeypatch):
    monkeypatch.setattr(language_model, "choose_precision", lambda *_: "tf32")
    model, seen = on_device(folder_of(kind, **KINDS[kind])), set()

    class Spy(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            if function.__name__ in ("cos", "linear"):
                seen.add((function.__name__, torch.backends.cuda.matmul.fp32_precision))
            return function(*args, **kwargs or {})

    with Spy():
        model.losses(*EPISODE)
    assert seen == {("cos", "ieee"), ("linear", "tf32")}


def test_grouped_attention_in_float32_suits_the_fused_kernel(folder_of, on_device, device):
    folder, heads = folder_of("llama"), set()

    class Spy(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            if function is torch.nn.functional.scaled_dot_product_attention:
                heads.add((args[0].shape[1], args[1].shape[1]))
            return function(*args, **kwargs or {})

    if device == "cuda":
        module = on_device(folder, precision="float32").module
    else:
        ungroup_attention(module := hf.AutoModelForCausalLM.from_pretrained(folder))
    fused = sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION) if device == "cuda" else nullcontext()
    with Spy(), fused:
        losses = plain_losses(module, *EPISODE)
    assert heads == {(4, 4)}
    assert losses == pytest.approx(on_the_cpu(folder), abs=2e-4)


@pytest.mark.parametrize("kind", KINDS)
def test_the_host_waits_no_more_often_for_more_rows(kind, folder_of, on_device, device):
    if device != "cuda":
        pytest.skip("only CUDA reports its waits")
    model, waits = on_device(folder_of(kind, **KINDS[kind]), token_budget=64), []
    for rows in (4, 40):
        with warnings.catch_warnings(record=True, action="always") as caught:
            torch.cuda.set_sync_debug_mode("warn")
            try:
                model.losses(*random_episode(rows, shared=70))
            finally:
                torch.cuda.set_sync_debug_mode("default")
        waits.append(sum("synchronizing CUDA" in str(warning.message) for warning in caught))
    assert 0 < waits[1] <= waits[0]
