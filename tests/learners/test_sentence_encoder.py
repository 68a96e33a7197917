"""Embeddings, against sentence-transformers."""

import json

import numpy as np
import pytest
import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from transformers import (
    AutoConfig,
    AutoModel,
    BertConfig,
    BertTokenizer,
    RobertaConfig,
    T5Config,
    T5EncoderModel,
)

from shotcaller.errors import ShotcallerError
from shotcaller.export.new_folder import fill_folder
from shotcaller.learners.sentences.encoder import SentenceEncoder
from shotcaller.learners.sentences.layout import (
    Layout,
    encoder_digest,
    encoder_files,
    locate_encoder,
)
from shotcaller.learners.sentences.packing import PACKABLE

TEXTS = ["A b", "b a", "", "  ", " c a b c d ", "天气", "a b c " * 200]
WORDS = ["[UNK]", "[PAD]", "[CLS]", "[SEP]", "[MASK]", "A", *"abcd:"]
TINY = {
    "vocab_size": len(WORDS),
    "hidden_size": 8,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 8,
    "max_position_embeddings": 16,
}


def load(folder, prefix=None, precision="auto", trainable=False):
    return SentenceEncoder(folder, "name", "cpu", precision, prefix, trainable)


def assert_same(encoder, folder, **options):
    expected = SentenceTransformer(str(folder), device="cpu").encode(TEXTS, batch_size=3, **options)
    np.testing.assert_allclose(encoder.embed(TEXTS), expected, atol=2e-5)


@pytest.fixture
def plain(tmp_path):
    torch.manual_seed(0)
    AutoModel.from_config(BertConfig(**TINY)).save_pretrained(tmp_path / "plain")
    vocabulary = {word: at for at, word in enumerate(WORDS)}
    BertTokenizer(vocabulary, do_lower_case=False).save_pretrained(tmp_path / "plain")
    return tmp_path / "plain"


@pytest.fixture
def layered(plain):
    steps = [
        modules.Transformer(str(plain), max_seq_length=12),
        modules.Pooling(8),
        modules.Dense(8, 6),
    ]
    steps += [modules.Dense(6, 4, bias=False, activation_function=None), modules.Normalize()]
    model = SentenceTransformer(modules=steps, device="cpu")
    model.save(str(plain.with_name("layered")), create_model_card=False)
    return plain.with_name("layered")


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "prefix", "length"),
    [("sentence-transformers/all-MiniLM-L6-v2", "", 256), ("intfloat/e5-small-v2", "query: ", 512)],
)
def test_real_encoders_and_their_copies(name, prefix, length, tmp_path):
    folder = locate_encoder(name)
    fill_folder(tmp_path, encoder_files(folder))
    assert Layout.read(tmp_path) == Layout(prefix, False, length, ("mean",), True, (), True)
    encoder = load(tmp_path)
    assert_same(encoder, folder, prompt=prefix)
    assert encoder.embed_and_cut(TEXTS)[:, -1].tolist() == [0] * 6 + [
        602 + 2 * bool(prefix) - length
    ]
    encoder.save(tmp_path / "saved")
    assert_same(encoder, tmp_path / "saved")


@pytest.mark.parametrize("include_prompt", [True, False])
def test_every_pooling_with_and_without_padding(plain, include_prompt):
    modes = modules.Pooling.POOLING_MODES[::-1]
    steps = [modules.Transformer(str(plain)), modules.Pooling(8, modes, include_prompt)]
    model = SentenceTransformer(modules=steps, prompts={"query": "d: "}, device="cpu")
    model.save(str(plain), create_model_card=False)
    encoder = load(plain)
    assert_same(encoder, plain, prompt_name="query")
    padded = encoder(encoder.tokenize(TEXTS)).detach()
    np.testing.assert_allclose(padded, encoder.embed(TEXTS), atol=1e-5)
    encoder.save(plain / "saved")
    assert_same(encoder, plain / "saved")


@pytest.mark.parametrize("kind", PACKABLE)
def test_packed_rows_have_the_vectors_and_gradients_of_each_row_alone(plain, kind):
    config = AutoConfig.for_model(kind, **TINY | {"num_hidden_layers": 2}, initializer_range=0.5)
    reference = AutoModel.from_config(config).eval()
    reference.save_pretrained(plain)
    encoder = load(plain, trainable=True)
    rows = [torch.randint(2, len(WORDS), (length,)) for length in (3, 9, 1, 4, 4, 7, 2)]
    expected = torch.stack([reference(row[None])[0][0].mean(0) for row in rows])
    found, direction = encoder([row.tolist() for row in rows], packed=True), torch.randn(7, 8)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)
    found.backward(direction)
    expected.backward(direction)
    for name, weight in reference.named_parameters():
        ours = encoder.network.get_parameter(name)
        torch.testing.assert_close(ours.grad, weight.grad, atol=1e-4, rtol=1e-3)


def test_a_network_may_change_a_layers_output_in_place(plain):
    layer, rows = load(plain, trainable=True).network.pooler.dense, torch.randn(2, 3, 8)
    layer(rows).mul_(2).sum().backward()
    torch.testing.assert_close(layer.weight.grad, 2 * rows.sum((0, 1)).expand(8, 8))


def test_a_tuned_encoder_is_saved_with_its_layers_case_and_prefix(layered, tmp_path):
    edit(layered / "sentence_bert_config.json", do_lower_case=True)
    edit(layered / "config_sentence_transformers.json", truncate_dim=3)
    encoder = load(layered, prefix="c: ", trainable=True).train()
    assert_same(encoder, layered, prompt="c: ")
    before = encoder.embed(TEXTS)
    assert all(module.training for module in encoder.modules())
    encoder(encoder.tokenize(TEXTS))[:, 0].sum().backward()
    torch.optim.SGD(encoder.parameters(), lr=0.1).step()
    assert not np.allclose(encoder.embed(TEXTS), before, atol=1e-3)
    encoder.save(tmp_path / "saved")
    assert_same(encoder, tmp_path / "saved")
    np.testing.assert_array_equal(load(tmp_path / "saved").embed(TEXTS), encoder.embed(TEXTS))


def test_a_plain_encoder_pools_by_the_mean_and_takes_odd_input(plain):
    encoder = load(plain)
    assert_same(encoder, plain)
    assert encoder.embed([]).shape == (0, 8)
    np.testing.assert_array_equal(encoder.embed(["a\ud800"]), encoder.embed(["a\ufffd"]))
    np.testing.assert_allclose(
        load(plain, precision="bf16").embed(TEXTS), encoder.embed(TEXTS), atol=0.05
    )


def test_t5_needs_no_decoder_and_roberta_no_pooler(plain):
    T5EncoderModel(T5Config(vocab_size=11, d_model=8, d_ff=8, num_layers=1)).save_pretrained(plain)
    edit(plain / "tokenizer_config.json", model_max_length=20)
    assert_same(load(plain), plain)
    AutoModel.from_config(RobertaConfig(**TINY), add_pooling_layer=False).save_pretrained(plain)
    assert (load(plain).layout.max_length, load(plain).embed(TEXTS).shape) == (14, (7, 8))


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({"prompts": {"x": "x", "classification": "c"}, "default_prompt_name": "x"}, "x"),
        ({"prompts": {"query": "q", "Classification": "c"}}, "c"),
        ({"prompts": {"query": "q"}}, "q"),
        ({"prompts": {"query": ""}}, "query: "),
        ({"prompts": {"query": ""}, "default_prompt_name": "query"}, ""),
    ],
)
def test_the_prefix_comes_from_the_config_and_else_the_card(tmp_path, config, expected):
    (tmp_path / "config.json").write_text("{}")
    (tmp_path / "README.md").write_text('Each input text should start with "query: " or')
    (tmp_path / "config_sentence_transformers.json").write_text(json.dumps(config))
    assert (Layout.read(tmp_path).prefix, Layout.read(tmp_path, "").prefix) == (expected, "")


def test_the_digest_follows_what_changes_a_vector(layered):
    first = encoder_digest(layered)
    (layered / "README.md").write_text("Notes")
    (layered / "head.safetensors").write_text("stray")
    assert encoder_digest(layered) == first
    edit(layered / "1_Pooling/config.json", pooling_mode="cls")
    assert encoder_digest(layered) != first


@pytest.mark.parametrize(
    ("file", "changes", "message"),
    [
        ("1_Pooling/config.json", {"pooling_mode": "median"}, "the pooling median"),
        ("1_Pooling/config.json", None, "copy the whole model"),
        ("2_Dense/config.json", {"activation_function": "mine.Swish"}, "the activation mine"),
        ("2_Dense/config.json", {"use_residual": True}, "residual"),
        ("2_Dense/model.safetensors", None, "no pickle"),
        ("config.json", {"num_hidden_layers": 2}, "would be random"),
        ("config.json", {"quantization_config": {"quant_method": "fp8"}}, "quantised"),
        ("tokenizer.json", None, "tokenizer"),
    ],
)
def test_what_cannot_be_obeyed_is_refused(layered, file, changes, message):
    edit(layered / file, **changes) if changes else (layered / file).unlink()
    with pytest.raises(ShotcallerError, match=message):
        load(layered)


def test_an_unknown_module_is_refused(layered):
    path = layered / "modules.json"
    path.write_text(path.read_text().replace('.Normalize"', '.LayerNorm"'))
    with pytest.raises(ShotcallerError, match="Dense, LayerNorm"):
        Layout.read(layered)
