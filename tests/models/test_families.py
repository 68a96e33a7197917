"""Kinds of checkpoint that need more than a plain load, and that none of them fetches code."""

import json
import socket
from contextlib import suppress
from importlib import import_module
from importlib.resources import files

import pytest
import torch
import transformers as hf
from safetensors.torch import load_file, save_file
from transformers.integrations import hub_kernels
from transformers.models.rwkv import modeling_rwkv

from shotcaller.errors import ShotcallerError
from shotcaller.learners.entailment_model import Entailment
from shotcaller.learners.lm.lora import add_adapters
from shotcaller.learners.lm.models.checking import check_model, check_trainable
from shotcaller.learners.lm.models.examining import plain_losses, random_episode, write_random_model
from shotcaller.learners.lm.models.loading import load_model
from shotcaller.learners.lm.models.tokenizer import load_tokenizer
from shotcaller.learners.lm.module import save_model
from shotcaller.learners.neural.kernels import without_hub_kernels
from shotcaller.learners.sentences.encoder import SentenceEncoder
from shotcaller.learners.settings import ModelSettings
from tests.learners.conftest import write_encoder
from tests.models.test_checking import configured

EPISODE = random_episode(rows=4, shared=70)
TEXT = {"vocab_size": 257, "hidden_size": 32, "intermediate_size": 48, "head_dim": 16}
TEXT |= {"num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2}
TEXT |= {"initializer_range": 0.1}
SIGHT = {"hidden_size": 16, "intermediate_size": 16}
QWEN_SIGHT = SIGHT | {"depth": 1, "num_heads": 2, "out_hidden_size": 32}
RECURRENT = {"layer_types": ["linear_attention", "full_attention"], "linear_num_key_heads": 2}
RECURRENT |= {"linear_num_value_heads": 4, "linear_key_head_dim": 8, "linear_value_head_dim": 8}
WITH_SIGHT = {
    "mistral3": (
        TEXT | {"model_type": "mistral"},
        SIGHT | {"num_hidden_layers": 1, "num_attention_heads": 2},
    ),
    "qwen3_vl": (TEXT, QWEN_SIGHT | {"deepstack_visual_indexes": [0]}),
    "qwen3_5": (TEXT | RECURRENT, QWEN_SIGHT),
}


def load(folder, **settings):
    return load_model(folder, ModelSettings(device="cpu", **settings), 256)


def losses_of(folder, kind=hf.AutoModelForCausalLM):
    with without_hub_kernels():
        return plain_losses(kind.from_pretrained(folder, use_kernels=False), *EPISODE)


@pytest.fixture(params=["cuda", "rocm"])
def fake_gpu(request, monkeypatch):
    """Starts the libraries' belief that they are on a GPU. The test fails if they reach out."""
    kernels, asked = pytest.importorskip("kernels"), []
    with without_hub_kernels(), suppress(ImportError):
        import_module("bitsandbytes")  # which would believe it too, and want a real driver

    def note(*args, **kwargs):
        asked.append(args)
        raise OSError("there is no network")

    def start():
        monkeypatch.delenv("USE_HUB_KERNELS", raising=False)
        monkeypatch.setattr(socket, "getaddrinfo", note)
        monkeypatch.setattr(socket.socket, "connect", note)
        monkeypatch.setattr(kernels, "get_kernel", note)
        monkeypatch.setattr(hub_kernels, "get_kernel_hub", note)
        monkeypatch.setattr(hub_kernels, "get_device_type", lambda _: request.param, raising=False)
        monkeypatch.setattr(hub_kernels, "_kernels_kernelize", note, raising=False)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda *_: (9, 0))
        monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
        monkeypatch.setattr("transformers.quantizers.quantizer_mxfp4.is_triton_available", bool)
        for name in ("is_ninja_available", "is_torch_cuda_available", "is_kernels_available"):
            monkeypatch.setattr(modeling_rwkv, name, lambda: True)
        return asked

    yield start
    assert not asked


def test_the_fake_gpu_makes_a_plain_load_reach_out(fake_gpu, tmp_path):
    write_random_model(tmp_path, "rwkv")
    asked = fake_gpu()
    hf.AutoModelForCausalLM.from_pretrained(tmp_path, use_kernels=False)
    assert "rwkv" in str(asked.pop())
    asked.clear()


@pytest.mark.parametrize("kind", ["llama", "mixtral", "mamba", "rwkv"])
def test_a_language_model_fetches_no_code(kind, fake_gpu, tmp_path):
    expected = losses_of(write_random_model(tmp_path, kind))
    configured(tmp_path, attn_implementation="kernels-community/flash-attn2")
    configured(tmp_path, experts_implementation="sonicmoe")
    fake_gpu()
    check_model(tmp_path, kind, 256)
    assert load(tmp_path).losses(*EPISODE) == pytest.approx(expected, abs=2e-4)


def test_an_encoder_and_an_entailment_model_fetch_no_code(fake_gpu, tmp_path):
    write_encoder(tmp_path, ("contradiction", "neutral", "entailment"))

    def answers():
        vectors = SentenceEncoder(tmp_path, "bert", "cpu", "auto").embed(["my card"])
        logits = Entailment(tmp_path, "bert", "cpu", "auto").logits([("my card", "fee")])
        return vectors.tolist(), logits.tolist()

    expected = answers()
    configured(tmp_path, attn_implementation="kernels-community/flash-attn2")
    fake_gpu()
    assert answers() == expected


def as_fp8(folder):
    """Quantises the folder's model, and returns the weights that its numbers stand for."""
    stored = load_file(write_random_model(folder) / "model.safetensors")
    meant = dict(stored)
    for key in [key for key in stored if key.endswith("proj.weight")]:
        scales = 2.0 ** -torch.randint(4, 9, [size // 32 for size in stored[key].shape])
        spread = scales.kron(torch.ones(32, 32))
        stored[key] = (stored[key] / spread).to(torch.float8_e4m3fn)
        stored[f"{key}_scale_inv"], meant[key] = scales, stored[key].float() * spread
    return stored, meant, {"quant_method": "fp8", "weight_block_size": [32, 32]}


def as_mxfp4(folder):
    sizes = {"head_dim": 16, "num_local_experts": 4, "num_experts_per_tok": 2}
    stored = load_file(write_random_model(folder, "gpt_oss", **sizes) / "model.safetensors")
    meant, sizes = dict(stored), torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    for key in [key for key in stored if "experts" in key and key.endswith("proj")]:
        experts, inputs, outputs = stored.pop(key).shape
        codes = torch.randint(16, (experts, outputs, inputs // 32, 32))
        stored[f"{key}_blocks"] = (codes[..., ::2] + 16 * codes[..., 1::2]).byte()
        stored[f"{key}_scales"] = torch.full(codes.shape[:3], 127 - 5).byte()
        meant[key] = (torch.cat([sizes, -sizes])[codes] / 2**5).flatten(2).mT.contiguous()
    return stored, meant, {"quant_method": "mxfp4"}


@pytest.mark.slow
@pytest.mark.parametrize("quantise", [as_fp8, as_mxfp4])
def test_fp8_and_mxfp4_become_plain_models_without_fetching_code(quantise, fake_gpu, tmp_path):
    stored, meant, stated = quantise(tmp_path)
    save_file(meant, tmp_path / "model.safetensors")
    expected = losses_of(tmp_path)
    save_file(stored, tmp_path / "model.safetensors")
    configured(tmp_path, quantization_config=stated)
    fake_gpu()
    check_model(tmp_path, "quantised", 256)
    check_trainable(tmp_path, "quantised")
    narrow = load(tmp_path, precision="bf16")
    assert narrow.losses(*EPISODE) == pytest.approx(expected, abs=0.3)
    matrices = [p for name, p in narrow.module.named_parameters() if "down_proj" in name]
    assert matrices[0].dtype == torch.bfloat16
    model = load(tmp_path)
    assert model.shares_prefix
    assert model.losses(*EPISODE) == pytest.approx(expected, abs=2e-4)
    add_adapters(model.module, rank=2, alpha=2)
    save_model(model, tmp_path / "saved")
    assert load(tmp_path / "saved").losses(*EPISODE) == pytest.approx(expected, abs=2e-4)


@pytest.mark.parametrize("method", ["gptq", "awq", "fbgemm_fp8", "novel"])
def test_other_quantised_checkpoints_are_refused_before_any_run(method, tmp_path):
    configured(write_random_model(tmp_path), quantization_config={"quant_method": method})
    for refuse in (lambda: check_model(tmp_path, "small", 256), lambda: load(tmp_path)):
        with pytest.raises(ShotcallerError, match=f"quantised with {method}.*model=served"):
            refuse()


def test_a_bitsandbytes_checkpoint_is_scored_but_not_trained(tmp_path):
    with without_hub_kernels():
        pytest.importorskip("bitsandbytes")
    packed = hf.AutoModelForCausalLM.from_pretrained(
        write_random_model(tmp_path),
        quantization_config=hf.BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4"),
        use_kernels=False,
    )
    packed.save_pretrained(tmp_path)
    expected = plain_losses(packed.dequantize(torch.float32), *EPISODE)
    check_model(tmp_path, "small", 256)
    for precision in ("float32", "bf16"):
        found = load(tmp_path, precision=precision).losses(*EPISODE)
        assert found == pytest.approx(expected, abs=0.1)
    with pytest.raises(ShotcallerError, match="scored but not trained"):
        check_trainable(tmp_path, "small")


@pytest.mark.slow
@pytest.mark.parametrize("kind", WITH_SIGHT)
def test_a_model_that_also_reads_images_is_scored_and_saved(kind, tmp_path):
    write_random_model(tmp_path)  # for its tokenizer
    text, sight = WITH_SIGHT[kind]
    config = hf.AutoConfig.for_model(kind, text_config=dict(text), vision_config=dict(sight))
    hf.AutoModelForImageTextToText.from_config(config).save_pretrained(tmp_path)
    expected = losses_of(tmp_path, hf.AutoModelForImageTextToText)
    check_model(tmp_path, kind, 256)
    assert load(tmp_path, precision="bf16").losses(*EPISODE) == pytest.approx(expected, abs=0.1)
    model = load(tmp_path, token_budget=200)
    assert model.shares_prefix
    assert model.losses(*EPISODE) == pytest.approx(expected, abs=2e-4)

    prefix, requests = EPISODE[0], [r._replace(target=(0,)) for r in EPISODE[1][::4]]
    answers = model.generate(prefix, requests, lambda answer: len(answer) == 3)
    for (shared, context, _), answer in zip(requests, answers, strict=True):
        logits = model.module(torch.tensor([prefix[:shared] + context + answer[:-1]])).logits
        assert tuple(logits[0, -3:].argmax(dim=-1).tolist()) == answer

    add_adapters(model.module, rank=2, alpha=2)
    save_model(model, tmp_path / "saved")
    assert load(tmp_path / "saved").losses(*EPISODE) == pytest.approx(expected, abs=2e-4)


@pytest.mark.long
def test_mistrals_tokens_are_those_of_its_own_library(tmp_path):
    tekken = pytest.importorskip("mistral_common.tokens.tokenizers.tekken")
    content = json.loads((files("mistral_common") / "data/tekken_240911.json").read_bytes())
    markers = [marker["token_str"] for marker in tekken.Tekkenizer.DEPRECATED_SPECIAL_TOKENS]
    markers += [f"<SPECIAL_{rank}>" for rank in range(len(markers), 1000)]
    content["special_tokens"] = [
        {"rank": rank, "token_str": text, "is_control": True} for rank, text in enumerate(markers)
    ]
    (tmp_path / "tekken.json").write_text(json.dumps(content))
    config = {"model_type": "mistral", "transformers_version": "4.43.0"}
    (tmp_path / "config.json").write_text(json.dumps(config))
    text = "'The' iPhone's lamp/fan costs 1234 €."
    expected = tekken.Tekkenizer.from_file(tmp_path / "tekken.json").encode(text, False, False)
    try:
        tokenizer = load_tokenizer(str(tmp_path))
    except ShotcallerError as error:
        assert "upgrade transformers" in str(error)
        pytest.skip("this transformers cannot read tekken.json, and is refused")
    assert list(tokenizer.encode(text)) == expected

    tokenizer.save(tmp_path)
    content = json.loads((tmp_path / "tokenizer.json").read_text())
    content["pre_tokenizer"]["pretokenizers"][0]["pattern"]["Regex"] = r"'s| ?\p{L}+|\p{N}{1,3}|."
    (tmp_path / "tokenizer.json").write_text(json.dumps(content))
    assert list(load_tokenizer(str(tmp_path)).encode(text)) == expected
