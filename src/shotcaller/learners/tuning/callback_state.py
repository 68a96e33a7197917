"""A callback's `state_dict()` as JSON, since nothing that a run stores is pickled.

Tuples therefore come back as lists, and keys as text. Whatever lies outside `state_dict()` starts
anew when a run is resumed, and so does `trainer.global_step`.
"""

import json
import logging
from functools import cache
from typing import Any

import torch
from pytorch_lightning import Callback

log = logging.getLogger(__name__)


def state_of(callback: Callback) -> str | None:
    """None, with a warning, if the state holds more than JSON's values and tensors."""
    try:
        return json.dumps(callback.state_dict(), default=_from_tensor)
    except (TypeError, ValueError) as error:
        _warn_once(type(callback).__name__, str(error))
        return None


def restore_state(callback: Callback, state: str | None) -> None:
    """Undoes `state_of`. As in Lightning, an empty state is not loaded."""
    if state and (values := json.loads(state, object_hook=_to_tensor)):
        callback.load_state_dict(values)


def _from_tensor(value: Any) -> dict[str, Any]:
    if not isinstance(value, torch.Tensor):
        raise TypeError(f"it holds a {type(value).__name__}")
    return {"_tensor_": value.tolist(), "dtype": str(value.dtype).removeprefix("torch.")}


def _to_tensor(values: dict[str, Any]) -> Any:
    if "_tensor_" not in values:
        return values
    return torch.tensor(values["_tensor_"], dtype=getattr(torch, values["dtype"]))


@cache
def _warn_once(name: str, reason: str) -> None:
    log.warning("The state of %s is not saved (%s), so it starts anew on resuming.", name, reason)
