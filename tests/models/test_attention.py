"""The CPU's own attention, against torch's and against plain passes."""

import pytest
import torch
import transformers as hf
from torch.nn.functional import scaled_dot_product_attention

from shotcaller.learners.lm.models import attention
from shotcaller.learners.lm.models.packed import pack_requests
from shotcaller.learners.lm.prompts import TokenRequest
from shotcaller.learners.neural.onednn import attend_by_head, has_onednn

pytestmark = pytest.mark.skipif(not has_onednn(), reason="oneDNN is used on x86 alone")


@pytest.mark.parametrize("key_heads", [6, 2])
@pytest.mark.parametrize("masked", [False, True])
def test_attention_head_by_head_equals_torchs(key_heads, masked):
    torch.manual_seed(0)
    query, (key, value) = 5 * torch.randn(1, 6, 9, 8), torch.randn(2, 1, key_heads, 20, 8)
    hidden = (torch.rand(1, 1, 9, 20) < 0.5) & masked
    mask = torch.zeros(hidden.shape).masked_fill(hidden, torch.finfo().min)
    output, total = attend_by_head(query, key, value, mask if masked else None, 0.7)
    expected = scaled_dot_product_attention(query, key, value, mask, scale=0.7, enable_gqa=True)
    scores = 0.7 * query @ key.repeat_interleave(6 // key_heads, dim=1).mT + mask
    torch.testing.assert_close(output, expected, atol=1e-5, rtol=0)
    torch.testing.assert_close(total, scores.logsumexp(dim=-1))


@pytest.mark.slow
def test_a_loaded_model_takes_it_for_long_prompts_and_gives_the_same_losses(load, monkeypatch):
    name, calls = "distilbert/distilgpt2", []
    monkeypatch.setattr(attention, "_LEAST_QUERIES_PER_THREAD", 1)
    monkeypatch.setattr(
        attention, "attend_by_head", lambda *a: calls.append(1) or attend_by_head(*a)
    )
    prefix = tuple(range(1000, 1170))
    requests = [TokenRequest(shared, (11, 12, 13), (14, 15)) for shared in (170, 20, 0)]
    losses = load(name).losses(prefix, requests)
    assert calls
    plain = hf.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    for (shared, context, target), loss in zip(requests, losses, strict=True):
        tokens = torch.tensor([prefix[:shared] + context + target])
        labels = torch.tensor([(-100,) * (shared + len(context)) + target])
        with torch.no_grad():
            assert loss == pytest.approx(plain(tokens, labels=labels).loss.item(), abs=1e-3)


def test_rows_that_begin_alike_attend_to_their_own_tokens_and_not_to_the_whole_pack():
    [pack] = pack_requests([TokenRequest(0, (1, 2) + (row,) * 16, (9,)) for row in range(40)], 999)
    visible = torch.from_numpy(pack.visible())
    attended = torch.zeros_like(visible)
    for queries, keys in attention.Layout.of(visible, visible, torch.tensor([]), 0).runs:
        attended[queries, keys] = True
    assert attended[visible].all()
    assert attended.sum(dim=1).max() <= 64 + 18
