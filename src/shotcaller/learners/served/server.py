"""Finding out what a server really obeys, and getting one row's reply out of it."""

import json
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from shotcaller.errors import HaltError, ShotcallerError
from shotcaller.learners.lm.prompts.wordings import INPUT, Wording
from shotcaller.learners.served.cache import Cache
from shotcaller.learners.served.connection import (
    Connection,
    Filtered,
    Overflow,
    Rejected,
    Unavailable,
)
from shotcaller.learners.served.endpoint import Endpoint
from shotcaller.learners.served.questions import (
    Message,
    Question,
    guessed_prompt_tokens,
    guessed_tokens,
)
from shotcaller.learners.served.replies import Reply
from shotcaller.wording import one_line

log = logging.getLogger(__name__)


def _schema(options: Sequence[str]) -> dict[str, Any]:
    schema = {
        "type": "object",
        "properties": {"answer": {"type": "string", "enum": list(options)}},
        "required": ["answer"],
        "additionalProperties": False,
    }
    named = {"name": "answer", "strict": True, "schema": schema}
    return {"response_format": {"type": "json_schema", "json_schema": named}}


def _grammar(options: Sequence[str]) -> dict[str, Any]:
    return {"grammar": "root ::= " + " | ".join(json.dumps(o, ensure_ascii=False) for o in options)}


# The best come first: they let the model write a bare label, as its demonstrations do.
_CONSTRAINTS: Mapping[str, Callable[[Sequence[str]], dict[str, Any]]] = {
    "a list of choices": lambda options: {"structured_outputs": {"choice": list(options)}},
    "a grammar": _grammar,
    "a JSON schema": _schema,
}
# The prompt does not hold these options, so only a constraint can lead to one.
_PROBE = Question(
    "Answer briefly.", (), Wording("", None, {}), {INPUT: "Say hello."}, ("zelkova", "quoll"), 32
)
_MORE_ROOM = 4  # times as much, for a reply whose words were cut off
_PADDING = "Read this with care. "
_OLLAMA_MAY_OVERFLOW = 1536  # guessed tokens: its least default context is 2,048


@dataclass(frozen=True)
class Dialect:
    """What a server was seen to do.

    Attributes:
        limit_field: Its name for the most tokens of a reply.
        model: What it calls the model that answers.
        counts_prompts: Whether its count of a prompt's tokens grows with the prompt.
        constraint: The first of `_CONSTRAINTS` that it obeys, if any.
    """

    has_system_role: bool
    takes_temperature: bool
    limit_field: str
    model: str | None = None
    is_ollama: bool = False
    thinks: bool = False
    counts_prompts: bool = False
    constraint: str | None = None


class Server:
    """A model that can be asked from any number of threads. It is probed once, without any row.

    Attributes:
        probes: The replies that this took, if it was not done before.
    """

    def __init__(
        self, endpoint: Endpoint, connection: Connection, arguments: Mapping[str, Any], cache: Cache
    ) -> None:
        self._endpoint, self._connection, self._arguments = endpoint, connection, arguments
        self.probes: list[Reply] = []
        if known := cache.get("dialect", Dialect):
            self._dialect = known
        else:
            self._probe()
            cache.put("dialect", self._dialect)

    def ask(self, question: Question) -> Reply:
        """The reply to the question, or to as much of it as fits the server's context."""
        paid: list[Reply] = []
        asked: Question | None = question
        was_dropped = False
        while asked:
            try:
                reply = self._as_constrained_as_allowed(asked, paid)
                if not self._lost_its_start(asked, reply, was_dropped, paid):
                    break
                was_dropped = True
            except Filtered as error:
                reply = Reply(str(error), "refused")
                break
            except Overflow:
                pass
            asked = asked.shorter()
        else:
            raise ShotcallerError(
                f"the instruction and the options alone overflow the context of "
                f"{self._endpoint.name}: give the server a longer context, or shorten them"
            )
        return replace(
            reply,
            input_tokens=sum(one.input_tokens for one in paid),
            output_tokens=sum(one.output_tokens for one in paid),
            k=len(asked.demos),
            cut=asked.cut,
        )

    def _as_constrained_as_allowed(self, question: Question, paid: list[Reply]) -> Reply:
        if question.options and (constraint := self._dialect.constraint):
            try:
                return self._with_room(question, _CONSTRAINTS[constraint](question.options), paid)
            except (Overflow, Filtered):
                raise
            except Rejected:
                pass  # an API may limit the number of options, or their characters
        return self._with_room(question, {}, paid)

    def _with_room(self, question: Question, fields: dict[str, Any], paid: list[Reply]) -> Reply:
        """A reply that is empty or cut off is asked for once more, with more room."""
        messages, room = question.messages(self._dialect.has_system_role), question.room
        to_think = room + self._arguments["thinking_tokens"]

        def send(limit: int) -> Reply:
            try:
                return self._send(messages, limit, fields, paid)
            except Overflow:
                if limit == room:
                    raise
                # It may be the limit that does not fit. Without one, the context is the limit.
                return self._send(messages, None, fields, paid)

        reply = send(to_think if self._dialect.thinks else room)
        _, miss = reply.answer_to(question)
        if miss == "empty":
            return send(to_think)
        if miss != "cut_off" or self._dialect.thinks:
            return reply
        if reply.had_thoughts or not reply.text:
            return send(to_think)
        return send(_MORE_ROOM * room) if question.options else reply

    def _lost_its_start(
        self, question: Question, reply: Reply, was_dropped: bool, paid: list[Reply]
    ) -> bool:
        """Whether the server dropped the oldest turns without a word, as Ollama does.

        If so, more words in the first turn add no tokens. That is tried only where there is reason.
        """
        dialect = self._dialect
        messages = question.messages(dialect.has_system_role)
        has_too_few = reply.input_tokens < sum(len(one["content"].split()) for one in messages)
        may_drop = dialect.is_ollama and guessed_prompt_tokens(messages) > _OLLAMA_MAY_OVERFLOW
        if not (dialect.counts_prompts and (was_dropped or has_too_few or may_drop)):
            return False
        return not self._counts_padding(messages, reply, paid)

    def _counts_padding(self, messages: list[Message], reply: Reply, paid: list[Reply]) -> bool:
        first = int(self._dialect.has_system_role)
        padded = [*messages]
        padded[first] = {"role": "user", "content": _PADDING + messages[first]["content"]}
        return self._send(padded, _PROBE.room, {}, paid).input_tokens > reply.input_tokens

    def _send(
        self, messages: list[Message], limit: int | None, fields: dict[str, Any], paid: list[Reply]
    ) -> Reply:
        dialect, endpoint = self._dialect, self._endpoint
        body = {
            "model": endpoint.name,
            "messages": messages,
            **({dialect.limit_field: limit} if limit else {}),
            **({"temperature": 0} if dialect.takes_temperature else {}),
            **fields,
            **(self._arguments["request"] or {}),
        }
        completion = self._connection.complete(body)
        model = one_line(str(completion.get("model") or endpoint.name))
        if dialect.model is None:
            is_ollama = completion.get("system_fingerprint") == "fp_ollama"
            self._dialect = replace(dialect, model=model, is_ollama=is_ollama)
        elif model != dialect.model:
            raise HaltError(
                f"{endpoint.host} now answers with {model}, and the earlier answers of "
                f"{endpoint.name} are from {dialect.model}: keep them apart with a new "
                "model.revision, which can be any text"
            )
        reply = Reply.of(completion)
        if not reply.input_tokens:
            read, written = guessed_prompt_tokens(messages), guessed_tokens(reply.text)
            reply = replace(reply, input_tokens=read, output_tokens=written)
        paid.append(reply)
        return reply

    def _probe(self) -> None:
        """A status of 200 does not mean that a field was obeyed, so the replies decide."""
        reply = self._first_reply()
        messages = _PROBE.messages(self._dialect.has_system_role)
        thinks = reply.had_thoughts or (reply.ending == "cut_off" and not reply.text)
        counts = self._counts_padding(messages, reply, self.probes)
        self._dialect = replace(self._dialect, thinks=thinks, counts_prompts=counts)
        for name, fields in _CONSTRAINTS.items() if self._arguments["constrain"] else ():
            if thinks and fields is _grammar:
                continue  # it would forbid the thoughts
            if self._obeys(fields(_PROBE.options)):
                self._dialect = replace(self._dialect, constraint=name)
                break
        self._describe()

    def _obeys(self, constraint: dict[str, Any]) -> bool:
        asked = replace(_PROBE, options=())  # so a model that talks on is given no more room
        try:
            return bool(self._with_room(asked, constraint, self.probes).answer_to(_PROBE)[0])
        except Unavailable:
            self._with_room(asked, {}, self.probes)  # which raises, unless the field is to blame
        except Rejected:
            pass
        return False

    def _first_reply(self) -> Reply:
        """Reasoning models refuse `max_tokens` and a temperature, and some templates a system."""
        rejections = []
        for ways in product((True, False), (True, False), ("max_tokens", "max_completion_tokens")):
            self._dialect = Dialect(*ways)
            try:
                return self._send(_PROBE.messages(ways[0]), _PROBE.room, {}, self.probes)
            except Rejected as rejection:
                rejections.append(rejection)
        raise HaltError(f"{rejections[-1]}: {self._connection.remedy_for_name()}")

    def _describe(self) -> None:
        dialect, name = self._dialect, self._endpoint.name
        how = f"is held to the labels by {dialect.constraint}"
        log.info(
            "%s %s%s.",
            name,
            "thinks first, and " if dialect.thinks else "",
            how if dialect.constraint else "writes free text, which is matched to the labels",
        )
        if not dialect.takes_temperature:
            log.warning("%s takes no temperature, so chance has a part in its answers.", name)
        if name.casefold() not in (dialect.model or "").casefold():
            log.warning(
                "%s answers with the model %s, which is scored under the name %s. "
                "Name it as the server does, so that no other is taken for it.",
                *(self._endpoint.host, dialect.model, name),
            )
