"""MLflow's settings for Shotcaller's own calls, in a program that may use MLflow itself.

MLflow reads its settings from the environment, which all threads share. So each one that matters
here first asks whether it is being read within a call of ours. Outside those nothing changes.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from mlflow import environment_variables

ANSWER_SECONDS = 5

_is_our_call = ContextVar("is_our_call", default=False)
_is_urgent = ContextVar("is_urgent", default=False)


@contextmanager
def our_settings(urgent: bool = False) -> Iterator[None]:
    """In this block and thread, MLflow is quiet, sends no telemetry and does not retry.

    If `urgent`, it also waits only a few seconds for a server's answer.
    """
    ours, urgency = _is_our_call.set(True), _is_urgent.set(urgent or is_urgent())
    try:
        yield
    finally:
        _is_our_call.reset(ours)
        _is_urgent.reset(urgency)


def is_urgent() -> bool:
    """Whether this thread is within an urgent `our_settings`."""
    return _is_urgent.get()


def _override(name: str, value: object, when: ContextVar[bool], unless_set: bool = True) -> None:
    variable: Any = getattr(environment_variables, name)
    usual = variable.get

    def get() -> object:
        return value if when.get() and not (unless_set and variable.defined) else usual()

    variable.get = get


def _is_worth_showing(_: logging.LogRecord) -> bool:
    return not _is_our_call.get() or environment_variables.MLFLOW_LOGGING_LEVEL.get() == "DEBUG"


_override("MLFLOW_DISABLE_TELEMETRY", True, _is_our_call, unless_set=False)
_override("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", False, _is_our_call)
_override("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", True, _is_our_call)
_override("MLFLOW_HTTP_REQUEST_MAX_RETRIES", 0, _is_our_call)
_override("MLFLOW_HTTP_REQUEST_TIMEOUT", ANSWER_SECONDS, _is_urgent)
# It announces each new database, and prints a traceback for every error that it also raises.
logging.getLogger("mlflow.store.db.utils").addFilter(_is_worth_showing)
