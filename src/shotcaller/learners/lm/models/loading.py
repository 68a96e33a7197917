"""Reading a model from its folder onto a device."""

import gc
import logging
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch
from torch import nn
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING,
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoModelForSeq2SeqLM,
    PreTrainedConfig,
    PreTrainedModel,
)
from transformers.activations import NewGELUActivation

from shotcaller.errors import ShotcallerError
from shotcaller.learners.lm.models.checking import (
    USABLE_KINDS,
    WIDENED,
    check_window,
    quantisation_of,
)
from shotcaller.learners.lm.models.language_model import LoadedModel
from shotcaller.learners.lm.models.tokenizer import load_tokenizer
from shotcaller.learners.neural.cpu import tune_process
from shotcaller.learners.neural.devices import find_device
from shotcaller.learners.neural.kernels import drop_named_kernels, without_hub_kernels
from shotcaller.learners.neural.precision import linear_weights_in_bf16
from shotcaller.learners.settings import ModelSettings


@without_hub_kernels()
def load_model(
    folder: Path, settings: ModelSettings, window: int, trains_all: bool = False
) -> LoadedModel:
    """The model in `folder`, ready for prompts of up to `window` tokens.

    Under bf16 most weights are held in bf16, unless the caller `trains_all` of them.
    """
    device = find_device(settings.device)
    config = read_config(folder, settings.name, window)
    tokenizer = load_tokenizer(str(folder))
    if device.type == "cpu":
        tune_process()
    else:
        gc.collect()  # a finished trainer's reference cycles still hold its model on the device
    narrow = settings.precision == "bf16" and not trains_all
    is_widened = quantisation_of(config.to_dict(), settings.name) in WIDENED
    with linear_weights_in_bf16(config.get_text_config().vocab_size) if narrow else nullcontext():
        # Without a dtype Pythia arrives in float16, and goes NaN after one training step.
        model = read_weights(folder, settings.name, config, torch.float32, device)
    if is_widened:
        # Older versions of transformers widen only to bf16, and quantise again when they save.
        vars(model).pop("_weight_conversions", None)
        if not narrow:
            model.float()
    _fuse_activations(model)
    return LoadedModel(model, tokenizer, settings, window)


def read_config(folder: Path, name: str, window: int) -> PreTrainedConfig:
    """The config of a kind of model that can be scored with this window."""
    with _explained(name):
        config: PreTrainedConfig = AutoConfig.from_pretrained(folder, trust_remote_code=False)
    both = config.is_encoder_decoder
    classes = _classes_for(config)[1]
    if type(config) not in classes:
        raise ShotcallerError(
            f"model.name={name} is a {config.model_type} model, an encoder or another kind that "
            f"predicts no text from text: name {USABLE_KINDS}"
        )
    # BERT and its kin have a causal class too, which is not the one that they were trained as.
    saved_as_causal = config.architectures == [classes[type(config)].__name__]
    if not both and getattr(config, "is_decoder", None) is False and not saved_as_causal:
        raise ShotcallerError(f"model.name={name} is an encoder: name {USABLE_KINDS}")
    text = config.get_text_config()
    positions = getattr(text, "max_position_embeddings", getattr(text, "max_seq_len", None))
    check_window(name, window, positions)
    drop_named_kernels(config)
    if quantisation_of(config.to_dict(), name) in WIDENED:
        stated = getattr(config, "quantization_config", None) or text.quantization_config
        stated["dequantize"] = True
    return config


def _classes_for(config: PreTrainedConfig) -> tuple[Any, Any]:
    """What loads such a model, and the classes that it chooses from."""
    if config.is_encoder_decoder:
        return AutoModelForSeq2SeqLM, MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING
    if type(config) in MODEL_FOR_CAUSAL_LM_MAPPING:
        return AutoModelForCausalLM, MODEL_FOR_CAUSAL_LM_MAPPING
    # Given text alone, a model that also reads images is a causal one.
    return AutoModelForImageTextToText, MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING


@without_hub_kernels()
def read_weights(
    folder: Path,
    name: str,
    config: PreTrainedConfig,
    dtype: torch.dtype | str,
    device: torch.device | str | None = None,
) -> PreTrainedModel:
    """The network, if the folder has all of it. Each weight goes from its file to the device."""
    with _explained(name), _without_advice_on_tying():
        loaded: Any = _classes_for(config)[0].from_pretrained(
            folder,
            config=config,
            dtype=dtype,
            device_map=device,
            use_safetensors=True,
            weights_only=True,
            trust_remote_code=False,
            use_kernels=False,
            ignore_mismatched_sizes=True,
            output_loading_info=True,
        )
    model: PreTrainedModel = loaded[0]
    if missing := loaded[1]["missing_keys"]:
        raise ShotcallerError(
            f"model.name={name} has no weights for {min(missing)}, which would be random: "
            "name a complete language model"
        )
    if misshapen := loaded[1]["mismatched_keys"]:
        raise ShotcallerError(
            f"model.name={name} has weights for {min(misshapen)[0]} of another shape than its "
            "config.json says: save the model again with save_pretrained()"
        )
    if model.get_output_embeddings().weight is not model.get_input_embeddings().weight:
        # T5's config claims tied weights even where, as in Flan-T5, the output layer has its own.
        # A saved model must not, or its reader may put the embeddings in that layer's place.
        model.config.tie_word_embeddings = False
    return model


@contextmanager
def _without_advice_on_tying() -> Iterator[None]:
    """transformers asks for tie_word_embeddings=False even of a T5 whose config.json has it."""

    def is_other(record: logging.LogRecord) -> bool:
        return "`tie_word_embeddings=False` to silence" not in str(record.msg)

    logger = logging.getLogger("transformers.modeling_utils")
    logger.addFilter(is_other)
    try:
        yield
    finally:
        logger.removeFilter(is_other)


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except UnpicklingError as error:
        raise ShotcallerError(
            f"model.name={name} refers to a pickle that holds more than weights, which is never "
            "loaded: use a model in safetensors"
        ) from error
    except torch.OutOfMemoryError as error:
        raise ShotcallerError(
            f"model.name={name} does not fit the device's free memory: set model.precision=bf16, "
            "which halves it for scoring and LoRA, or use a smaller model"
        ) from error
    except MemoryError:
        raise
    except Exception as error:  # transformers, safetensors and the config's checks have their own
        cause = " ".join(str(error).split()).partition(". ")[0].rstrip(".")
        raise ShotcallerError(
            f"model.name={name} does not load ({cause}): "
            f"name {USABLE_KINDS} that transformers supports"
        ) from error


def _fuse_activations(model: nn.Module) -> None:
    """GPT-2 and T5 spell their GELU as eight operations; torch has the same function as one."""
    for module in list(model.modules()):
        for name, child in module.named_children():
            if isinstance(child, NewGELUActivation):
                setattr(module, name, nn.GELU(approximate="tanh"))
