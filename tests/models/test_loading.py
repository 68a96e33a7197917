import json
import os
import shutil

import pytest
import torch
import transformers as hf
from safetensors.torch import load_file, save_file
from tokenizers.processors import TemplateProcessing

from shotcaller.data.records import Example
from shotcaller.errors import ShotcallerError
from shotcaller.learners.files import locate_model, model_digest
from shotcaller.learners.lm.models.loading import load_model
from shotcaller.learners.lm.models.tokenizer import HubTokenizer
from shotcaller.learners.lm.prompts import PromptBuilder, PromptSettings
from shotcaller.learners.settings import ModelSettings

PYTHIA = "EleutherAI/pythia-14m"


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(locate_model(PYTHIA), tmp_path / "copy")


def test_half_precision_weights_load_as_float32(pythia):
    assert pythia.module.dtype == torch.float32


def test_the_digest_follows_the_content_and_not_the_place(copy, tmp_path):
    assert model_digest(copy) == model_digest(locate_model(PYTHIA))
    changed = shutil.copytree(copy, tmp_path / "changed")
    weights = load_file(changed / "model.safetensors")
    weights[min(weights)] = weights[min(weights)] + 1
    save_file(weights, changed / "model.safetensors")
    assert model_digest(changed) != model_digest(copy)


def test_a_tokenizer_that_wants_bos_gets_exactly_one():
    tokenizer = hf.AutoTokenizer.from_pretrained(locate_model(PYTHIA))
    assert HubTokenizer(tokenizer).start == ()
    tokenizer.backend_tokenizer.post_processor = TemplateProcessing(
        single="<|endoftext|> $A", special_tokens=[("<|endoftext|>", 0)]
    )
    builder = PromptBuilder(HubTokenizer(tokenizer), PromptSettings())
    demos = builder.demonstrations([Example("one <|endoftext|>", "a"), Example("two", "b")])
    [(shared, context, target)] = builder.query(demos, "three", ["c"]).requests
    tokens = demos.tokens[:shared] + context + target
    assert (tokens[0], tokens.count(0)) == (0, 1)


def test_a_token_that_would_span_input_and_output_leaves_the_target_whole(pythia):
    tokenizer = pythia.tokenizer
    assert len(tokenizer.encode("x\n\n")) == len(tokenizer.encode("x\n"))
    builder = PromptBuilder(tokenizer, PromptSettings())
    [request] = builder.query(builder.demonstrations([]), "x\n", [""]).requests
    assert tokenizer.decode(request.target) == "\n"


def test_pickled_weights_are_refused(copy):
    (copy / "model.safetensors").rename(copy / "pytorch_model.bin")
    with pytest.raises(ShotcallerError, match="safetensors"):
        locate_model(str(copy))


def test_a_pickle_behind_the_index_runs_no_code(copy, tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    weights = load_file((copy / "model.safetensors").rename(copy / "unused.safetensors"))
    torch.save({**weights, "extra": MakesFolder()}, copy / "shard.bin")
    index = {"metadata": {}, "weight_map": dict.fromkeys(weights, "shard.bin")}
    (copy / "model.safetensors.index.json").write_text(json.dumps(index))
    with pytest.raises(ShotcallerError, match="safetensors"):
        load_model(locate_model(str(copy)), ModelSettings(), 1024)
    assert not (tmp_path / "ran").exists()


def test_code_in_a_model_folder_is_not_run(copy, tmp_path):
    (copy / "custom_generate").mkdir()
    for name in ("own.py", "custom_generate/generate.py"):
        (copy / name).write_text(f"import os; os.mkdir({str(tmp_path / 'ran')!r})")
    classes = {"AutoConfig": "own.A", "AutoModelForCausalLM": "own.B"}
    classes["AutoTokenizer"] = ["own.C", "own.C"]
    for path in (copy / "config.json", copy / "tokenizer_config.json"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"auto_map": classes}))
    assert type(load_model(copy, ModelSettings(), 1024).module) is hf.GPTNeoXForCausalLM
    assert not (tmp_path / "ran").exists()


def test_an_adapter_beside_the_weights_is_refused(copy):
    (copy / "adapter_config.json").write_text("{}")
    with pytest.raises(ShotcallerError, match="merge_and_unload"):
        locate_model(str(copy))


def test_missing_weights_are_not_made_up(copy):
    weights = load_file(copy / "model.safetensors")
    save_file({k: v for k, v in weights.items() if ".5.mlp" not in k}, copy / "model.safetensors")
    with pytest.raises(ShotcallerError, match=r"no weights for .*5\.mlp"):
        load_model(copy, ModelSettings(), 1024)


def test_a_missing_tokenizer_is_named(copy):
    for path in copy.glob("*token*"):
        path.unlink()
    with pytest.raises(ShotcallerError, match="tokenizer"):
        load_model(copy, ModelSettings(), 1024)


def test_a_window_beyond_the_model_is_refused():
    with pytest.raises(ShotcallerError, match=r"set prompt\.window=2048"):
        load_model(locate_model(PYTHIA), ModelSettings(), 4096)
