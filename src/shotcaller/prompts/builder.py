"""MetaICL's prompt format: pieces, separators and truncation."""

from collections.abc import Sequence
from functools import cache

from shotcaller.errors import ShotcallerError
from shotcaller.prompts.records import Demonstrations, Query, Request, Tokenizer, Tokens
from shotcaller.prompts.settings import PromptSettings
from shotcaller.tasks.records import Example

# MetaICL leaves room in each example for two special tokens, which it never writes.
_RESERVED_TOKENS = 2


class PromptBuilder:
    """Builds prompts. Each piece is tokenised on its own, and only once."""

    def __init__(self, tokenizer: Tokenizer, settings: PromptSettings) -> None:
        self.tokenizer = tokenizer
        self.settings = settings
        self._encode = cache(tokenizer.encode)
        self._channel = settings.method == "channel"
        self._newline = settings.separator == "newline"

    def demonstrations(self, examples: Sequence[Example]) -> Demonstrations:
        tokens = list(self.tokenizer.start)
        ends, targets = [len(tokens)], []
        for position, example in enumerate(examples):
            [(context, target)], _ = self._pieces(example.input, [example.output], position == 0)
            tokens += context + target
            ends.append(len(tokens))
            targets.append(range(len(tokens) - len(target), len(tokens)))
        return Demonstrations(tuple(tokens), tuple(ends), tuple(targets))

    def query(
        self, demos: Demonstrations, text: str, outputs: Sequence[str], max_k: int | None = None
    ) -> Query:
        """The requests that score each of `outputs` as the answer to `text`."""
        query = self._fit(demos, text, outputs, max_k=max_k)
        if not all(request.target for request in query.requests):
            raise ShotcallerError(
                "there is nothing to score: prompt.method=channel needs an input that is not empty"
            )
        return query

    def open_query(self, demos: Demonstrations, text: str, answer_tokens: int) -> Query:
        """The request after which up to `answer_tokens` tokens of an answer are generated."""
        # A space belongs to the answer's first token, so only a newline is written for the model.
        separator = self._encode("\n") if self._newline else ()
        query = self._fit(demos, text, [""], spare=answer_tokens)
        shared, context, _ = query.requests[0]
        request = Request(shared, context + separator, ())
        return Query((request,), query.k, query.cut_input, query.cut_left)

    def text(self, prompt: Tokens) -> str:
        """A whole prompt, as a person would read it."""
        start, decode = self.tokenizer.start, self.tokenizer.decode
        return decode(start) + decode(prompt[len(start) :]).removeprefix(self.tokenizer.opening)

    def _fit(
        self,
        demos: Demonstrations,
        text: str,
        outputs: Sequence[str],
        max_k: int | None = None,
        spare: int = 0,
    ) -> Query:
        window = self.settings.window - spare
        k = len(demos.targets) if max_k is None else max_k
        pieces, cut_input = self._pieces(text, outputs, k == 0)
        if self.settings.overflow == "drop_demos":
            # The last ones go, so that what remains is still a start of the shared prefix.
            longest = max(len(context) + len(target) for context, target in pieces)
            while k and demos.ends[k] + longest > window:
                k -= 1
            if k == 0:
                pieces, cut_input = self._pieces(text, outputs, True)

        start, shared = self.tokenizer.start, demos.ends[k]
        requests, most_cut = [], 0
        for context, target in pieces:
            if len(start) + 1 + len(target) > window:
                raise ShotcallerError(
                    f"a target of {len(target) + spare} tokens does not fit prompt.window="
                    f"{self.settings.window}: shorten the option, or raise prompt.window"
                )
            before = demos.tokens[:shared]
            if not context:
                # The first target token is predicted from some token in the request itself.
                context = before[-1:] or (self.tokenizer.end,)
                before = before[:-1]
            excess = len(before) + len(context) + len(target) - window
            if excess > 0:
                requests.append(
                    Request(0, start + (before + context)[len(start) + excess :], target)
                )
                most_cut = max(most_cut, excess)
            else:
                requests.append(Request(len(before), context, target))
        whole = sum(begin >= len(start) + most_cut for begin in demos.ends[:k])
        return Query(tuple(requests), whole, cut_input, most_cut)

    def _pieces(
        self, text: str, outputs: Sequence[str], first: bool
    ) -> tuple[list[tuple[Tokens, Tokens]], int]:
        """Each output's first and second piece, and how many tokens the input lost."""
        between, within = ("\n\n\n", "\n") if self._newline else (" ", " ")
        if self._newline and not text:
            between, within = (between, "") if self._channel else (between[:2], within)
        if first:
            between = self.tokenizer.opening
        input_lead, output_lead = (within, between) if self._channel else (between, within)

        whole_input = self._encode(input_lead + text)
        output_pieces = [self._encode(output_lead + output) for output in outputs]
        limit = self.settings.example_tokens - _RESERVED_TOKENS
        room = limit - max(map(len, output_pieces))
        # An output that fills the example by itself must not erase the input.
        kept = whole_input[: room if room > 0 else limit]
        pieces = [(piece, kept) if self._channel else (kept, piece) for piece in output_pieces]
        return pieces, len(whole_input) - len(kept)
