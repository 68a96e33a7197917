"""What is refused before any run."""

import json
import shutil
import subprocess
import sys

import pytest
import transformers as hf
from safetensors.torch import load_file, save_file

from shotcaller.errors import ShotcallerError
from shotcaller.learners.files import locate_model
from shotcaller.learners.lm.models.checking import check_model
from tests.models.test_encoder_decoder import BART, T5
from tests.models.test_scoring import GROUPED, SMALL

PYTHIA = "EleutherAI/pythia-14m"


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(locate_model(PYTHIA), tmp_path / "model")


def saved(folder, kind, config, **options):
    """Another network, with Pythia's tokenizer."""
    (folder / "model.safetensors").unlink()
    config.vocab_size = 50304
    kind.from_config(config).save_pretrained(folder, **options)


def configured(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def without(folder, part):
    weights = load_file(path := folder / "model.safetensors")
    save_file({key: value.clone() for key, value in weights.items() if part not in key}, path)


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-10])


def without_a_shard(folder):
    saved(folder, hf.AutoModelForCausalLM, hf.LlamaConfig(**GROUPED), max_shard_size="1MB")
    max(folder.glob("*.safetensors")).unlink()


BERT = SMALL | {"intermediate_size": 48}
FAULTS = {
    "is an encoder": lambda f: saved(f, hf.AutoModelForMaskedLM, hf.BertConfig(**BERT)),
    "an encoder: name": lambda f: saved(f, hf.AutoModel, hf.RobertaConfig(**BERT)),
    "is a whisper model": lambda f: configured(f, model_type="whisper", is_encoder_decoder=True),
    "does not load .*novel": lambda f: configured(f, model_type="novel"),
    "damaged config.json": lambda f: cut_short(f / "config.json"),
    "cut short": lambda f: cut_short(f / "model.safetensors"),
    "lacks its weights model-0": without_a_shard,
    r"no weights for .*5\.mlp": lambda f: without(f, ".5.mlp"),
    r"no weights for .*layers\.6": lambda f: configured(f, num_hidden_layers=7),
    "no weights for .*(embed_out|lm_head)": lambda f: without(f, "embed_out"),
    "no weights for .*final_layer_norm": lambda f: without(f, "final_layer_norm"),
    "of another shape": lambda f: configured(f, hidden_size=64),
    "tokenizer .* does not load": lambda f: [path.unlink() for path in f.glob("*token*")],
    "the tokenizer of": lambda f: cut_short(f / "tokenizer.json"),
    "set prompt.window=100": lambda f: configured(f, max_position_embeddings=100),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_model_that_cannot_be_used_is_refused_in_one_line(folder, message):
    FAULTS[message](folder)
    with pytest.raises(ShotcallerError, match=message) as raised:
        check_model(folder, "mine", 256)
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize(
    ("kind", "config"),
    [
        (hf.AutoModelForSeq2SeqLM, hf.BartConfig(**BART)),
        (hf.AutoModelForSeq2SeqLM, hf.T5Config(**T5, num_decoder_layers=1)),
        (hf.AutoModelForCausalLM, hf.Gemma3TextConfig(**GROUPED, head_dim=8)),
        (hf.AutoModelForCausalLM, hf.MambaConfig(**SMALL)),
    ],
)
def test_an_unusual_model_that_works_is_accepted(folder, kind, config):
    saved(folder, kind, config)
    check_model(folder, "mine", 1024)
    without(folder, ".1.")
    with pytest.raises(ShotcallerError, match="no weights for"):
        check_model(folder, "mine", 1024)


def test_ordinary_models_are_checked_without_importing_torch():
    names = [PYTHIA, "distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M", "google/flan-t5-small"]
    code = (
        "import sys, pathlib; from shotcaller.learners.lm.models.checking import check_model\n"
        "for name in sys.argv[1:]:\n"
        "    check_model(pathlib.Path(name), name, 1024)\n"
        "    assert not {'torch', 'transformers'} & set(sys.modules), name"
    )
    subprocess.run([sys.executable, "-c", code, *map(locate_model, names)], check=True)
