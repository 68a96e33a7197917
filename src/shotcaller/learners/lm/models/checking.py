"""Refusing a model that cannot be used, before any run.

Importing transformers takes seconds. So a folder is first read as plain files, and transformers is
asked only about the parts that do not look ordinary. It has the last word on those.
"""

import json
import re
from collections import defaultdict
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from tokenizers import Tokenizer

from shotcaller.errors import ShotcallerError, missing_extra
from shotcaller.learners.files import locate_model
from shotcaller.learners.hub import cached_folder, check_download

Config = dict[str, Any]
Shapes = dict[str, list[int]]

USABLE_KINDS = "a causal language model or an encoder-decoder"
# Computing in these formats takes kernels from the Hub, so their weights are widened as they load.
WIDENED = ("fp8", "mxfp4")
_OLDER_CLASSES = {"gpt2": "GPT2LMHeadModel", "t5": "T5ForConditionalGeneration"}
_LAYER = re.compile(r"(.*?)\.(\d+)\.(.*)")
_AGAIN = "download or save the model again"


def check_model(folder: Path, name: str, window: int) -> None:
    """Raises a ShotcallerError unless the model `name`, in `folder`, can read such a window."""
    config = _read_json(folder / "config.json", name)
    if str(config.get("architectures")).endswith("ForMaskedLM']"):
        raise ShotcallerError(f"model.name={name} is an encoder: name {USABLE_KINDS}")
    quantisation_of(config, name)
    ordinary, complete = _is_ordinary(config), _looks_complete(_shapes(folder, name), config)
    if ordinary and config["model_type"] != "t5":  # whose positions are relative, and unlimited
        positions = _first(config, "max_position_embeddings", "n_positions", "max_seq_len")
        check_window(name, window, positions)
    if not (ordinary and complete):
        from shotcaller.learners.lm.models.loading import read_config, read_weights  # noqa: PLC0415

        checked = read_config(folder, name, window)
        if not complete:
            read_weights(folder, name, checked, "auto", "meta")
    _check_tokenizer(folder, name, config.get("vocab_size"))


def quantisation_of(config: Config, name: str) -> str | None:
    """How the weights are quantised, if they are. Refuses a method that cannot be scored."""
    text = config.get("text_config") or {}
    if not (stated := config.get("quantization_config") or text.get("quantization_config")):
        return None
    is_bnb = stated.get("load_in_4bit") or stated.get("load_in_8bit")
    method = "bitsandbytes" if is_bnb else stated.get("quant_method", "an unnamed method")
    if method not in (*WIDENED, "bitsandbytes"):
        raise ShotcallerError(
            f"model.name={name} is quantised with {method}, which needs kernels of its own: "
            "name the model that it was made from, or run it in a server and use model=served"
        )
    if is_bnb and not find_spec("bitsandbytes"):
        raise ShotcallerError(missing_extra(f"the quantised model.name={name}", "bitsandbytes"))
    return str(method)


def check_trainable(folder: Path, name: str) -> None:
    """Refuses a model whose weights stay quantised, which no gradient can change."""
    if quantisation_of(_read_json(folder / "config.json", name), name) == "bitsandbytes":
        raise ShotcallerError(
            f"model.name={name} is quantised with bitsandbytes, so it can be scored but not "
            "trained: name the model that it was made from, or use `shotcaller eval`"
        )


def check_availability(name: str, revision: str | None, window: int) -> str:
    """Says where a run would find the model, or raises. Nothing is downloaded."""
    if Path(name).expanduser().is_dir():
        check_model(locate_model(name), name, window)
        return f"{name} is a folder with a usable model"
    cached = cached_folder(name, revision)
    if cached and any(cached.glob("*.safetensors")):
        check_model(cached, name, window)
        return f"{name} is cached at commit {cached.name[:8]}"
    check_download(name, revision)
    return f"{name} is on the Hub, and the first run will download it"


def _is_ordinary(config: Config) -> bool:
    """Whether it was saved as the language model of an architecture that transformers ships."""
    kind, spec = str(config.get("model_type")), find_spec("transformers")
    assert spec and spec.origin
    shipped = kind.isidentifier() and (Path(spec.origin).parent / "models" / kind).is_dir()
    usual = _OLDER_CLASSES.get(kind, f"{kind.replace('_', '')}ForCausalLM")
    saved_as_usual = str(config.get("architectures")).lower() == str([usual]).lower()
    return shipped and saved_as_usual


def _shapes(folder: Path, name: str) -> Shapes:
    """Those of the stored tensors. Only the files' headers are read."""
    files, index = ["model.safetensors"], folder / "model.safetensors.index.json"
    if not (folder / files[0]).exists() and index.exists():
        files = sorted(set(_read_json(index, name).get("weight_map", {}).values()))
    shapes: Shapes = {}
    for file in files:
        try:
            with safe_open(folder / file, "numpy") as tensors:
                shapes |= {key: tensors.get_slice(key).get_shape() for key in tensors.keys()}  # noqa: SIM118
        except FileNotFoundError:
            raise ShotcallerError(f"model.name={name} lacks its weights {file}: {_AGAIN}") from None
        except (OSError, SafetensorError) as error:
            raise ShotcallerError(
                f"model.name={name} has weights that are cut short or not in safetensors "
                f"({file}: {error}): {_AGAIN}"
            ) from error
    return shapes


def _looks_complete(shapes: Shapes, config: Config) -> bool:
    """Whether all layers have the same parts, between embeddings, a final norm and a head."""
    layers: dict[tuple[str, str], set[int]] = defaultdict(set)
    others = {}
    for key, shape in shapes.items():
        if not (layer := _LAYER.fullmatch(key)):
            others[key] = shape
        elif "relative_attention_bias" not in key:  # T5 has it in the first layer alone
            layers[layer[1], layer[3]].add(int(layer[2]))
    text = config.get("text_config") or config
    depth = _first(text, "num_hidden_layers", "n_layer", "n_layers", "num_layers")
    width = _first(text, "hidden_size", "n_embd", "d_model")
    embeddings = list(others.values()).count([text.get("vocab_size", 0), width])
    untied = False in (config.get("tie_word_embeddings"), config.get("scale_decoder_outputs"))
    return (
        {len(found) for found in layers.values()} == {depth}
        and embeddings >= (2 if untied else 1)
        and any(key.endswith("weight") and shape == [width] for key, shape in others.items())
    )


def _check_tokenizer(folder: Path, name: str, embeddings: object) -> None:
    try:
        size = Tokenizer.from_file(str(folder / "tokenizer.json")).get_vocab_size(False)
    except Exception:  # tokenizers raises nothing more precise
        size = 0
    if not size:  # it may still be there in an older form
        from shotcaller.learners.lm.models.tokenizer import load_tokenizer  # noqa: PLC0415

        load_tokenizer(str(folder))
    elif isinstance(embeddings, int) and size > embeddings:
        raise ShotcallerError(
            f"the tokenizer of {name} has {size} tokens, and the model only {embeddings}: "
            "save the model's own tokenizer into its folder"
        )


def _first(config: Config, *keys: str) -> Any:
    return next((config[key] for key in keys if key in config), None)


def _read_json(path: Path, name: str) -> Config:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise ShotcallerError(
            f"model.name={name} has a damaged {path.name} ({error}): {_AGAIN}"
        ) from error


def check_window(name: str, window: int, positions: object) -> None:
    """Refuses a window beyond the model's `positions`, if it has a limit."""
    if isinstance(positions, int) and 0 < positions < window:
        raise ShotcallerError(
            f"prompt.window={window} is more than {name} can read: set prompt.window={positions}"
        )
