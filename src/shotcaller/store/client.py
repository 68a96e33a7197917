"""MLflow's client, made to fail fast at the start and to wait out an outage later.

Its settings apply to Shotcaller's own calls alone, since the host program may use MLflow itself.
"""

import errno
import gc
import logging
import socket
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar
from urllib.parse import urlsplit
from urllib.request import getproxies

from mlflow import MlflowClient, environment_variables
from mlflow.exceptions import MlflowException
from sqlalchemy import NullPool, create_engine, make_url
from sqlalchemy.exc import SQLAlchemyError
from urllib3 import Retry
from urllib3.exceptions import InvalidHeader

from shotcaller.errors import ShotcallerError, missing_extra
from shotcaller.process import uninterrupted
from shotcaller.redaction import without_credentials
from shotcaller.store.location import Location

log = logging.getLogger(__name__)

T = TypeVar("T")

DATABASE_ERRORS = (MlflowException, SQLAlchemyError)
STORE_ERRORS = (*DATABASE_ERRORS, OSError)
_ANSWER_SECONDS = 5
_RETRY_SECONDS = 2
_URGENT_PATIENCE = 60  # with a server that answers, but limits its requests
_LOCKED = "database is locked"
_PORTS = {"http": 80, "https": 443, "postgresql": 5432, "mysql": 3306, "mssql": 1433}

# By URI, so that all of a process's clients spend one patience on an outage, and not one each.
_away_since: dict[str, float] = {}
_is_our_call = ContextVar("is_our_call", default=False)
_is_urgent = ContextVar("is_urgent", default=False)


@contextmanager
def our_settings(urgent: bool = False) -> Iterator[None]:
    """In this block and thread, MLflow is quiet, sends no telemetry and does not retry.

    If `urgent`, it also waits only a few seconds for a server's answer.
    """
    ours, urgency = _is_our_call.set(True), _is_urgent.set(urgent or _is_urgent.get())
    try:
        yield
    finally:
        _is_our_call.reset(ours)
        _is_urgent.reset(urgency)


def _override(name: str, value: object, when: ContextVar[bool], unless_set: bool = True) -> None:
    """MLflow reads its settings from the environment, which all threads share.

    So this one first asks whether it is being read within a call of ours.
    """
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
_override("MLFLOW_HTTP_REQUEST_TIMEOUT", _ANSWER_SECONDS, _is_urgent)
# It announces each new database, and prints a traceback for every error that it also raises.
logging.getLogger("mlflow.store.db.utils").addFilter(_is_worth_showing)


class PatientClient:
    """Has MlflowClient's methods. A call is repeated until the store is back, within `patience`."""

    def __init__(self, location: Location, patience: float) -> None:
        self.location, self.patience = location, patience
        with our_settings(), uninterrupted():
            self._plain = MlflowClient(_with_connect_timeout(location.uri))

    def __getattr__(self, name: str) -> Callable[..., Any]:
        method = getattr(self._plain, name)
        return partial(self.call, method if self.location.is_server else uninterrupted()(method))

    @our_settings()
    def call(self, function: Callable[..., T], *args: Any, **kwargs: Any) -> T:
        """Calls any function that talks to this store, with the same patience."""
        may_be_a_blip = self.location.database is None
        while True:
            try:
                result = function(*args, **kwargs)
            except STORE_ERRORS as error:
                if "disk is full" in str(error):
                    raise OSError(errno.ENOSPC, "No space left", str(self.location)) from error
                if self.patience and (seconds := _wait_asked(error)):
                    self._pause("limits its requests (429)", "raise that setting", seconds)
                elif _is_urgent.get() or not self.patience:
                    raise
                elif _LOCKED in str(error):
                    self._pause("is locked by another process", "end that process")
                # MLflow reports an outage in a dozen ways, so the store itself is asked.
                elif not self._waited_for_server():
                    if not may_be_a_blip:
                        raise
                    may_be_a_blip = False
            else:
                _away_since.pop(self.location.uri, None)
                return result

    def experiment_ids(self) -> list[str]:
        """Of all the experiments that are not deleted."""
        pages = [self.search_experiments()]
        while pages[-1].token:
            pages.append(self.search_experiments(page_token=pages[-1].token))
        return [experiment.experiment_id for page in pages for experiment in page]

    def without_waiting(self) -> AbstractContextManager[None]:
        """Calls fail within seconds: for the start and the end of a command, where users wait."""
        return our_settings(urgent=True)

    def _waited_for_server(self) -> bool:
        waited = False
        while not self.location.database and not self._answers():
            self._pause("does not answer", "start it")
            waited = True
        if waited:
            log.info("MLflow is back.")
        return waited

    def _pause(self, trouble: str, remedy: str, asked: float = 0) -> None:
        """Waits a moment, or the seconds that the server has `asked` for if patience allows it."""
        now, uri = time.monotonic(), self.location.uri
        is_new = uri not in _away_since
        waited = now - _away_since.setdefault(uri, now)
        if waited + asked > self.patience:
            passed = "would pass" if asked else "have passed"
            raise TimeoutError(
                f"MLflow at {self.location} {trouble}, and tracking.patience_seconds {passed}: "
                f"{remedy}, and run the same command to continue"
            )
        if _is_urgent.get() and waited + asked > _URGENT_PATIENCE:
            raise TimeoutError(f"MLflow at {self.location} {trouble}: try again in {asked:.0f} s")
        if is_new:
            log.warning("MLflow at %s %s: waiting for it.", self.location, trouble)
        time.sleep(asked or min(_RETRY_SECONDS, self.patience))

    def _answers(self) -> bool:
        try:
            self._plain.search_experiments(max_results=1)
        except STORE_ERRORS as error:
            # A refusal is an answer.
            is_refusal = isinstance(error, MlflowException) and error.get_http_status_code() < 500
            return is_refusal or bool(_wait_asked(error))
        return True


def _wait_asked(error: BaseException | None) -> float:
    """The seconds to wait if the error comes from a 429 answer, and else 0.

    MLflow's errors keep no headers, so the answer is taken from the call that raised on it.
    """
    while error is not None:
        for frame, _ in traceback.walk_tb(error.__traceback__):
            answer: Any = frame.f_locals.get("response")  # that of requests, or of urllib3
            if getattr(answer, "status_code", getattr(answer, "status", None)) == 429:
                with suppress(InvalidHeader):
                    return Retry().get_retry_after(answer) or _RETRY_SECONDS
                return _RETRY_SECONDS
        error = error.__context__
    return 0


@contextmanager
def explained(location: Location, remedy: str | None = None) -> Iterator[None]:
    """Around direct calls of MLflow: a refusal becomes one line, which ends with `remedy`."""
    try:
        with our_settings():
            yield
    except (MlflowException, SQLAlchemyError, ImportError) as error:
        if isinstance(error, ImportError) and error.name == "psycopg":
            raise ShotcallerError(missing_extra(f"tracking.uri={location}", "postgres")) from error
        raise ShotcallerError(
            f"MLflow at {location} answered: {_first_line(error)}; {remedy or 'check tracking.uri'}"
        ) from error


@contextmanager
def without_tracebacks() -> Iterator[None]:
    """Around a whole command, since a store can refuse any call, as when a token expires."""
    try:
        yield
    except (MlflowException, SQLAlchemyError) as error:
        raise ShotcallerError(
            f"MLflow answered: {_first_line(error)}; mend that, and run the same command again"
        ) from error


@contextmanager
def garbage_left_for_later() -> Iterator[None]:
    """A page of runs is so many objects that Python would search its whole heap again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _first_line(error: Exception) -> str:
    return without_credentials(str(error).partition("\n")[0])


def check_reachable(location: Location) -> None:
    """MLflow itself would retry for minutes."""
    # A database's password may hold a bare / or #, which would be taken for the host's end.
    address = urlsplit(without_credentials(location.uri))
    scheme = address.scheme.partition("+")[0]
    if scheme not in _PORTS or scheme in getproxies():
        return
    try:
        if address.hostname:
            port = address.port or _PORTS[scheme]
            socket.create_connection((address.hostname, port), _ANSWER_SECONDS).close()
    except (OSError, ValueError) as error:
        raise ShotcallerError(
            f"the server at {location} does not answer: start it, or change tracking.uri"
        ) from error
    if not location.is_server:
        with explained(location):
            create_engine(_with_connect_timeout(location.uri), poolclass=NullPool).connect().close()


def _with_connect_timeout(uri: str) -> str:
    """PostgreSQL's driver would wait for minutes for a server that has hung."""
    if not uri.startswith("postgresql") or "connect_timeout" in uri:
        return uri
    url = make_url(uri).update_query_dict({"connect_timeout": str(_ANSWER_SECONDS)})
    return url.render_as_string(hide_password=False)
