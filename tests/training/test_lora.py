import pytest
import torch
import transformers as hf

from shotcaller.learners.lm.lora import add_adapters
from shotcaller.learners.lm.models.loading import load_model
from shotcaller.learners.lm.models.tokenizer import load_tokenizer
from shotcaller.learners.lm.module import save_model
from shotcaller.learners.lm.prompts import TokenRequest
from shotcaller.learners.settings import ModelSettings

# Wide enough for scoring on a CPU to lay out the layers' weights.
SIZE = {"vocab_size": 257, "hidden_size": 256, "num_hidden_layers": 2, "num_attention_heads": 4}


@pytest.mark.parametrize("config", [hf.GPT2Config, hf.GPTNeoXConfig, hf.LlamaConfig])
def test_the_fast_path_scores_adapters_as_transformers_scores_the_checkpoint(
    config, tiny_model, tmp_path
):
    torch.manual_seed(0)
    start = hf.AutoModelForCausalLM.from_config(config(**SIZE, intermediate_size=1024))
    start.save_pretrained(tmp_path / "start")
    load_tokenizer(str(tiny_model())).save(tmp_path / "start")
    model = load_model(tmp_path / "start", ModelSettings(device="cpu"), 64)
    prefix, targets = tuple(range(5, 25)), [(30, 31), (30, 40, 41), (50,)]
    requests = [TokenRequest(len(prefix), (1, 2), target) for target in targets]
    before = model.losses(prefix, requests)

    add_adapters(model.module, rank=4, alpha=16)
    for adapter in filter(lambda p: p.requires_grad, model.module.parameters()):
        torch.nn.init.normal_(adapter, std=0.05)
    with model.fixed_weights():
        losses = model.losses(prefix, requests)
    save_model(model, tmp_path / "merged")

    merged, expected = hf.AutoModelForCausalLM.from_pretrained(tmp_path / "merged"), []
    for target in targets:
        labels = torch.tensor([(-100,) * (len(prefix) + 2) + target])
        expected.append(merged(torch.tensor([(*prefix, 1, 2, *target)]), labels=labels).loss.item())
    assert model.shares_prefix
    assert losses == pytest.approx(expected, abs=1e-4)
    assert losses != pytest.approx(before, abs=1e-2)
