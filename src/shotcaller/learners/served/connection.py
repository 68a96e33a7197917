"""Requests to one server: what is waited out, what is tried again, and what stops all work."""

import math
import os
import re
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime
from itertools import count
from random import SystemRandom
from threading import Event
from typing import Any

import openai

from shotcaller.errors import HaltError, ShotcallerError
from shotcaller.learners.served.endpoint import Endpoint
from shotcaller.wording import duration, listing, one_line

_PATIENCE_SECONDS = 600  # without any answer, while the server asks for a pause
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.5, 30
_ATTEMPTS = 5  # of a request that fails on the way, or within the server
_PLAIN_HEADERS = re.compile("host|accept.*|connection|content-(type|length)|user-agent")

_NO_MONEY = re.compile("insufficient_quota|credit balance|billing_hard_limit")
_QUOTA = re.compile("quota|credits|balance|budget", re.I)
_PASSING = re.compile("retry|try again|per.?minute", re.I)
_CONTEXT = re.compile(r"context.(length|size|window|limit)|max.model.len", re.I)
_TOO_LONG = re.compile(r"too (long|large|many tokens)|exceeds? the (max|limit)|must be <= \d", re.I)
_CONSTRAINT = re.compile("schema|enum|grammar", re.I)
_FILTERED = re.compile(r"content.(filter|policy|management)|invalid_prompt|usage polic", re.I)


class Rejected(ShotcallerError):
    """The server will not take this request, though it may take another."""


class Overflow(Rejected):
    """The request is longer than the server's context."""


class Filtered(Rejected):
    """The server's filter objects to the request's text."""


class Unavailable(HaltError):
    """The request has failed too often, or would have to wait too long."""


class Connection:
    """Sends chat completions, from any number of threads.

    Attributes:
        stopped: Once this is set, no further request is sent, and no pause is waited out.
    """

    def __init__(self, endpoint: Endpoint, key_variable: str | None) -> None:
        self._endpoint, self._key = endpoint, endpoint.key(key_variable)
        self._variable = endpoint.key_variable(key_variable)
        self.stopped, self._paused_until, self._answered_at = Event(), 0.0, 0.0
        http = openai.DefaultHttpxClient(
            # A redirect or a proxy would take the rows to a host that was not named.
            follow_redirects=False,
            trust_env=not endpoint.is_on_this_machine,
            event_hooks={"request": [self._authorize]},
        )
        # Its own retries would wait for a spent quota, and pause only the thread that was told to.
        self._client = openai.OpenAI(
            base_url=endpoint.base_url, api_key="unused", max_retries=0, http_client=http
        )

    def _authorize(self, request: Any) -> None:
        """The client adds headers from OPENAI_* variables, whatever the host."""
        if not self._endpoint.owns_openai_variables:
            for name in [name for name in request.headers if not _PLAIN_HEADERS.fullmatch(name)]:
                del request.headers[name]
        if self._key:
            request.headers["authorization"] = f"Bearer {self._key}"

    def models(self) -> list[str]:
        """The names that the server lists."""
        try:
            listed: Any = self._client.get("/models", cast_to=object, options={"timeout": 10})
        except openai.APIStatusError as error:
            if error.status_code in (401, 403):
                raise self._wrong_key() from None
            return []
        except openai.APIConnectionError as error:
            raise HaltError(self._unreachable(error)) from None
        with suppress(TypeError, KeyError):
            return [one_line(model["id"]) for model in listed["data"]]
        return []

    def complete(self, body: dict[str, Any]) -> dict[str, Any]:
        """The server's completion. Raises `Rejected` if it is the request that is at fault."""
        started, failures = time.monotonic(), 0
        for attempt in count():
            self._wait_for_turn()
            pause = min(_FIRST_PAUSE_SECONDS * 2 ** min(attempt, 16), _LONGEST_PAUSE_SECONDS)
            pause *= SystemRandom().uniform(0.75, 1)
            try:
                found: Any = self._client.post("/chat/completions", body=body, cast_to=object)
            except openai.APIStatusError as error:
                asked = _retry_after(error.response.headers)
                trouble = self._passing_trouble(error, asked)
                failures += error.status_code != 429 and asked is None
                pause = pause if asked is None else max(asked, _FIRST_PAUSE_SECONDS / 10)
            except openai.APIConnectionError as error:
                trouble, failures = self._unreachable(error), failures + 1
            except ValueError:
                trouble, failures = self._says("what is not JSON"), failures + 1
            else:
                if _is_completion(found):
                    self._answered_at = time.monotonic()
                    return dict(found)
                trouble, failures = self._says(f"no completion, but {found}"), failures + 1
            give_up_at = max(started, self._answered_at) + _PATIENCE_SECONDS
            if failures >= _ATTEMPTS or time.monotonic() + pause > give_up_at:
                break
            self._paused_until = max(self._paused_until, time.monotonic() + pause)
        later = f"in {duration(pause)}" if pause > _LONGEST_PAUSE_SECONDS else "later"
        raise Unavailable(
            f"{trouble}. The answers so far are kept, so run the command again {later}"
        )

    def _wait_for_turn(self) -> None:
        while not self.stopped.wait(max(self._paused_until - time.monotonic(), 0)):
            if time.monotonic() >= self._paused_until:
                return
        raise HaltError("the work was stopped")

    def _passing_trouble(self, error: openai.APIStatusError, pause: float | None) -> str:
        """Describes an error that waiting may mend, and raises any other."""
        status, text, endpoint = error.status_code, error.response.text, self._endpoint
        message = error.body.get("message") if isinstance(error.body, dict) else None
        said = self._says(f"{status}, {message or text}")
        is_spent = status == 429 and pause is None and _QUOTA.search(text)
        if status == 402 or _NO_MONEY.search(text) or (is_spent and not _PASSING.search(text)):
            raise HaltError(
                f"the quota is used up: {said}. The answers so far are kept, so add to it and run "
                "the command again"
            ) from None
        if status in (400, 403) and _FILTERED.search(text):
            raise Filtered(said) from None
        if status == 401 or (status in (400, 403) and re.search("api.key", text, re.I)):
            raise self._wrong_key() from None
        is_long = status != 500 and _TOO_LONG.search(text) and not _CONSTRAINT.search(text)
        if status == 413 or (status in (400, 422, 500) and (is_long or _CONTEXT.search(text))):
            raise Overflow(said) from None
        if status in (400, 422):
            raise Rejected(said) from None
        if status in (408, 409, 429) or status >= 500:
            return said
        if status < 400:
            raise HaltError(
                f"{endpoint.host} redirects to another address, where no row is sent unasked: "
                "give that one as model.base_url"
            ) from None
        if status == 403:
            raise HaltError(f"{said}: give model.api_key_env a key that may use it") from None
        raise HaltError(f"{said}: {self.remedy_for_name()}") from None

    def remedy_for_name(self) -> str:
        """What to check, if the server takes no request at all."""
        names = self.models()
        if names and self._endpoint.name not in names:
            return f"set model.name to one of {listing(names, 12)}"
        return "check model.name, model.arguments and model.base_url, which mostly ends in /v1"

    def _wrong_key(self) -> HaltError:
        """The server's own words are left out, since they may quote part of the key."""
        host = self._endpoint.host
        if self._key:
            return HaltError(f"{host} refuses the key in {self._variable}: export a valid one")
        unsent = " (OPENAI_API_KEY is not sent there unasked)" * ("OPENAI_API_KEY" in os.environ)
        return HaltError(
            f"{host} wants a key{unsent}: give the name of its variable as model.api_key_env, or "
            f"export it as {self._endpoint.own_variable}"
        )

    def _unreachable(self, error: Exception) -> str:
        cause = self._shown(str(error.__cause__ or error))
        remedy = "start the server, or check model.base_url"
        return f"{self._endpoint.host} does not answer ({cause}): {remedy}"

    def _says(self, text: str) -> str:
        return f"{self._endpoint.host} answers {self._shown(text)}"

    def _shown(self, text: str) -> str:
        return one_line(text.replace(self._key, "<hidden>") if self._key else text)[:300].strip(
            ". "
        )


def _is_completion(found: Any) -> bool:
    """Some gateways report a failure with the status 200."""
    try:
        choice = found["choices"][0]
        is_whole = (
            isinstance(choice.get("message"), dict) and choice.get("finish_reason") != "error"
        )
        return bool(is_whole or choice["finish_reason"] == "content_filter")
    except (TypeError, LookupError, AttributeError):
        return False


def _retry_after(headers: Any) -> float | None:
    """The seconds that the server asks to wait, which it may give as a date."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            if math.isfinite(seconds := float(headers[name]) * unit):
                return seconds
    with suppress(KeyError, ValueError):
        return float(parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return None
