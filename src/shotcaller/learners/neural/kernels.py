"""Keeping the libraries from fetching compiled code from the Hub and running it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from typing import NoReturn
from unittest.mock import patch

from transformers import PreTrainedConfig


@contextmanager
def without_hub_kernels() -> Iterator[None]:
    """In this block the Hub has no kernels, so whatever asks for one falls back on torch's own.

    RWKV, older versions' Mamba and bitsandbytes ask whatever `use_kernels` and USE_HUB_KERNELS say.
    """
    with ExitStack() as patches:
        if find_spec("kernels"):
            fetchers = "transformers.integrations.hub_kernels.get_kernel_hub", "kernels.get_kernel"
            for name in fetchers:
                patches.enter_context(patch(name, _no_kernel, create=True))
        yield


def drop_named_kernels(config: PreTrainedConfig) -> None:
    """Leaves attention and experts to torch, where config.json names a kernel for them."""
    config._attn_implementation = "eager" if config._attn_implementation == "eager" else None
    config._experts_implementation = None


def _no_kernel(name: str, *_: object, **__: object) -> NoReturn:
    raise FileNotFoundError(f"Shotcaller fetches no code, and so does without {name}")
