"""A sentence encoder's files, and what they say of how it embeds. No model is loaded."""

import json
import re
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import Any, Self

from shotcaller.atomic import write_whole
from shotcaller.errors import ShotcallerError
from shotcaller.hashing import digest
from shotcaller.learners.files import (
    EXPORTED_FILES,
    file_hashes,
    locate_model,
    model_files,
)
from shotcaller.learners.hub import snapshot

DENSE_WEIGHTS = "model.safetensors"
_CARD = "README.md"
_MODEL_CONFIG = "config_sentence_transformers.json"
_MODULE_FILES = ["config.json", DENSE_WEIGHTS]
_ROOT_FILES = [*EXPORTED_FILES, "modules.json", "sentence_*_config.json", _MODEL_CONFIG]
# Each pooling and its switch in older configs, in the order in which those join several.
_POOLINGS = {
    "cls": "pooling_mode_cls_token",
    "max": "pooling_mode_max_tokens",
    "mean": "pooling_mode_mean_tokens",
    "mean_sqrt_len_tokens": "pooling_mode_mean_sqrt_len_tokens",
    "weightedmean": "pooling_mode_weightedmean_tokens",
    "lasttoken": "pooling_mode_lasttoken",
}
_ACTIVATION = re.compile(r"torch\.nn\.(?:[\w.]+\.)?(Identity|Tanh|ReLU|GELU|SiLU|Sigmoid)")
# The instruction in the cards of the e5 models. A card that merely shows a prefix does not match.
_PREFIX_IN_CARD = re.compile(rb'Each input text should start with "(query: )"')
_LENGTH_IF_UNSTATED = 512
_NO_LIMIT = 10**9  # a tokenizer without a limit claims 1e30


@dataclass(frozen=True)
class Dense:
    """A linear layer after the pooling. `path` is its subfolder, and `activation` is torch.nn's."""

    path: str
    in_features: int
    out_features: int
    bias: bool
    activation: str


@dataclass(frozen=True)
class Layout:
    """The steps from a text to its vector, around the network itself."""

    prefix: str
    lower_case: bool
    max_length: int  # in tokens, with the prefix and the special ones
    pooling: tuple[str, ...]  # the results of several are joined
    include_prompt: bool  # whether the prefix's tokens are pooled
    dense: tuple[Dense, ...]
    normalize: bool
    truncate_dim: int | None = None  # how many of a vector's numbers are kept

    @classmethod
    def read(cls, folder: Path, prefix: str | None = None) -> Self:
        """What a folder states, with another `prefix` if given. Pooling defaults to the mean."""
        modules = _modules(folder)
        settings: Any = next(map(_json, sorted(folder.glob("sentence_*_config.json"))), {})
        if settings.get("processing_kwargs") or "message" in settings.get("modality_config", ()):
            raise _unsupported(folder, "a chat template or processing options")
        pooling = _json(folder / modules[1][1] / "config.json") if modules else {}
        switched_on = [mode for mode, switch in _POOLINGS.items() if pooling.get(switch)]
        modes = pooling.get("pooling_mode") or switched_on or "mean"
        modes = (modes,) if isinstance(modes, str) else tuple(modes)
        if not _POOLINGS.keys() >= set(modes):
            raise _unsupported(folder, f"the pooling {', '.join(modes)}")
        return cls(
            prefix=_stated_prefix(folder) if prefix is None else prefix,
            lower_case=bool(settings.get("do_lower_case")),
            max_length=settings.get("max_seq_length") or stated_length(folder),
            pooling=modes,
            include_prompt=pooling.get("include_prompt", True),
            dense=tuple(_dense(folder, path) for kind, path in modules if kind == "Dense"),
            normalize=any(kind == "Normalize" for kind, _ in modules),
            truncate_dim=_json(folder / _MODEL_CONFIG, {}).get("truncate_dim"),
        )

    def write(self, folder: Path, width: int) -> None:
        """Writes what `read` and sentence-transformers read, for token vectors of that width."""
        modules = [("Transformer", ""), ("Pooling", "1_Pooling")]
        modules += [("Dense", layer.path) for layer in self.dense]
        if self.normalize:
            modules.append(("Normalize", f"{len(modules)}_Normalize"))
        files: dict[str, Any] = {
            "modules.json": [
                {
                    "idx": at,
                    "name": str(at),
                    "path": path,
                    "type": f"sentence_transformers.models.{kind}",
                }
                for at, (kind, path) in enumerate(modules)
            ],
            "sentence_bert_config.json": {
                "max_seq_length": self.max_length,
                "do_lower_case": self.lower_case,
            },
            _MODEL_CONFIG: {
                "prompts": {"query": self.prefix},
                "default_prompt_name": "query",
                "truncate_dim": self.truncate_dim,
            },
            "1_Pooling/config.json": {
                "word_embedding_dimension": width,
                "pooling_mode": self.pooling[0] if len(self.pooling) == 1 else self.pooling,
                "include_prompt": self.include_prompt,
            },
        }
        for config in map(asdict, self.dense):
            config["activation_function"] = f"torch.nn.{config.pop('activation')}"
            files[f"{config.pop('path')}/config.json"] = config
        for name, content in files.items():
            write_whole(folder / name, json.dumps(content, indent=2))


def locate_encoder(name: str, revision: str | None = None) -> Path:
    """The folder that holds the encoder, downloading it first if `name` is a Hub id."""
    folder = locate_model(name, revision)
    return folder if Path(name).expanduser().is_dir() else _complete_download(name, folder)


@cache
def _complete_download(name: str, folder: Path) -> Path:
    return snapshot(name, folder.name, [_CARD, *_module_files(folder)], [], "*.safetensors")


def encoder_files(folder: Path, prefix: str | None = None) -> dict[str, Path | str]:
    """A complete copy: by relative name, each file or its text. It has that `prefix`, if given."""
    # The original may state its prefix only in its card, which is not copied.
    prompts = {"query": _stated_prefix(folder) if prefix is None else prefix}
    config = _json(folder / _MODEL_CONFIG, {}) | {
        "prompts": prompts,
        "default_prompt_name": "query",
    }
    files = model_files(folder, [*_ROOT_FILES, *_module_files(folder)])
    return {**files, _MODEL_CONFIG: json.dumps(config, indent=2)}


def encoder_digest(folder: Path) -> str:
    """A hash of its files, wherever they lie. Of the card, only the prefix counts."""
    hashes = file_hashes(folder, [*_ROOT_FILES, *_module_files(folder)])
    return digest(hashes, _stated_prefix(folder))


def stated_length(folder: Path) -> int:
    """The most tokens that both a model's config and its tokenizer's allow."""
    stated = _json(folder / "tokenizer_config.json", {}) | _json(folder / "config.json")
    limits = [
        stated.get(key) for key in ("model_max_length", "max_position_embeddings", "n_positions")
    ]
    return min((int(n) for n in limits if n and 0 < n < _NO_LIMIT), default=_LENGTH_IF_UNSTATED)


def _stated_prefix(folder: Path) -> str:
    config = _json(folder / _MODEL_CONFIG, {})
    prompts = {name.lower(): text for name, text in (config.get("prompts") or {}).items()}
    if default := config.get("default_prompt_name"):
        return prompts.get(default.lower()) or ""
    # sentence-transformers saves an empty query prompt where it knows of none.
    if prompt := prompts.get("classification") or prompts.get("query"):
        return str(prompt)
    found = (folder / _CARD).is_file() and _PREFIX_IN_CARD.search((folder / _CARD).read_bytes())
    return found[1].decode() if found else ""


def _modules(folder: Path) -> list[tuple[str, str]]:
    """The kind and subfolder of each step in modules.json."""
    modules = [
        (
            re.sub(r"^sentence_transformers\.(\w+\.)*", "", each.get("type", "")),
            each.get("path", ""),
        )
        for each in _json(folder / "modules.json", [])
    ]
    kinds = ", ".join(kind for kind, _ in modules)
    if modules and not re.fullmatch("Transformer, Pooling(, Dense)*(, Normalize)?", kinds):
        raise _unsupported(folder, f"the modules {kinds}")
    for kind, path in modules:
        if not re.fullmatch("" if kind == "Transformer" else r"[\w-]+", path):
            raise _unsupported(folder, f"its {kind} module in {path!r}")
    return modules


def _dense(folder: Path, path: str) -> Dense:
    config = _json(folder / path / "config.json")
    function = config.get("activation_function", "torch.nn.Tanh")
    if not (activation := _ACTIVATION.fullmatch(function)):
        raise _unsupported(folder, f"the activation {function}")
    reads = config.get("module_input_name", "sentence_embedding")
    if config.get("use_residual") or {reads, config.get("module_output_name") or reads} != {
        "sentence_embedding"
    }:
        raise _unsupported(folder, "a Dense layer with a residual or another input or output")
    if not (folder / path / DENSE_WEIGHTS).is_file():
        raise ShotcallerError(
            f"the encoder in {folder} lacks {path}/{DENSE_WEIGHTS}, and no pickle is loaded: "
            "save it again with sentence-transformers, and name that folder"
        )
    sizes = config["in_features"], config["out_features"]
    return Dense(path, *sizes, config.get("bias", True), activation[1])


def _module_files(folder: Path) -> list[str]:
    return [f"{path}/{name}" for _, path in _modules(folder)[1:] for name in _MODULE_FILES]


def _json(path: Path, if_absent: Any = None) -> Any:
    if if_absent is not None and not path.exists():
        return if_absent
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise ShotcallerError(
            f"{path} cannot be read ({error}): download or copy the whole model again"
        ) from error


def _unsupported(folder: Path, what: str) -> ShotcallerError:
    return ShotcallerError(
        f"the encoder in {folder} has {what}, which Shotcaller does not run: name another, "
        "or register an estimator that calls sentence-transformers"
    )
