"""MetaICL's prompt format: pieces, separators and truncation."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from shotcaller.errors import ShotcallerError
from shotcaller.learners.lm.prompts.records import Query, Tokenizer, TokenRequest, Tokens
from shotcaller.learners.lm.prompts.settings import PromptSettings

# MetaICL leaves room in each example for two special tokens, which it never writes.
RESERVED_TOKENS = 2
_SEPARATORS = {"newline": ("\n\n\n", "\n"), "space": (" ", " ")}


class PlainDemonstrations:
    """An instruction and (input, output) pairs as running text, each piece tokenised on its own.

    `encode` is the tokenizer's, with a cache. Without `cuts_inputs`, the caller has cut them.
    """

    def __init__(
        self,
        tokenizer: Tokenizer,
        encode: Callable[[str], Tokens],
        settings: PromptSettings,
        instruction: str,
        pairs: Sequence[tuple[str, str]],
        cuts_inputs: bool,
    ) -> None:
        self._tokenizer, self._encode, self._settings = tokenizer, encode, settings
        self._cuts_inputs, self._has_instruction = cuts_inputs, bool(instruction)
        self._newline = settings.separator == "newline"
        self._has_encoder = tokenizer.encoder_end is not None

        tokens = list(tokenizer.start)
        if instruction:
            tokens += encode(tokenizer.opening + instruction)
        self._ends = [len(tokens)]  # the length of the prefix with 0, 1, ... demonstrations
        self._targets: list[range] = []
        for position, (text, output) in enumerate(pairs):
            [(context, target)], _ = self._pieces(text, [output], position, is_query=False)
            tokens += context + target
            self._ends.append(len(tokens))
            self._targets.append(range(len(tokens) - len(target), len(tokens)))
        self.tokens = tuple(tokens)

    def query(self, text: str, outputs: Sequence[str], max_k: int | None = None) -> Query:
        drops = self._settings.overflow == "drop_demos"
        k = max_k if drops and max_k is not None else len(self._targets)
        return self._fit(text, outputs, k, spare=0)

    def open_query(self, text: str, answer_tokens: int) -> Query:
        spare = 0 if self._has_encoder else answer_tokens
        query = self._fit(text, [""], len(self._targets), spare)
        shared, context, _ = query.requests[0]
        # A space belongs to the answer's first token, so only a newline is written for the model.
        if self._newline and not self._has_encoder:
            context += self._encode("\n")
        return replace(query, requests=(TokenRequest(shared, context, ()),))

    def target_positions(self, query: Query) -> list[int]:
        first = len(self._targets) - query.k if query.cut_left else 0
        spans = self._targets[first : first + query.k]
        return [at - query.cut_left for span in spans for at in span if at > query.cut_left]

    def _fit(self, text: str, outputs: Sequence[str], k: int, spare: int) -> Query:
        window = self._settings.window - spare
        pieces, cut_input = self._pieces(text, outputs, k, spare)
        if self._settings.overflow == "drop_demos":
            # The last ones go, so that what remains is still a start of the shared prefix.
            longest = max(len(context) + self._room_for(target) for context, target in pieces)
            while k and self._ends[k] + longest > window:
                k -= 1
            if k == 0:
                pieces, cut_input = self._pieces(text, outputs, k, spare)

        requests, most_cut = [], 0
        for context, target in pieces:
            before = self.tokens[: self._ends[k]]
            if not context:
                # The first target token is predicted from some token in the request itself.
                context = before[-1:] or (self._tokenizer.end,)
                before = before[:-1]
            excess = len(before) + len(context) + self._room_for(target) - window
            if excess > 0:
                requests.append(self._cut_left(before + context, target, excess, spare))
                most_cut = max(most_cut, excess)
            else:
                requests.append(TokenRequest(len(before), context, target))
        first_kept = self._ends[0] + most_cut + len(self._gap) if most_cut else 0
        whole = sum(begin >= first_kept for begin in self._ends[:k])
        return Query(tuple(requests), whole, cut_input, most_cut)

    def _cut_left(self, prompt: Tokens, target: Tokens, excess: int, spare: int) -> TokenRequest:
        """Drops the tokens that follow the start token and the instruction."""
        head = self._ends[0]
        rest = prompt[head + excess + len(self._gap) :]
        if not rest:
            raise too_long(self._settings, self._room_for(target) + spare, self._has_instruction)
        if self._has_instruction:
            return TokenRequest(head, self._gap + rest, target)
        return TokenRequest(0, prompt[:head] + rest, target)

    @property
    def _gap(self) -> Tokens:
        """What stands between the instruction and a prompt that has lost its start."""
        return self._encode("\n\n\n") if self._has_instruction and self._newline else ()

    def _room_for(self, target: Tokens) -> int:
        return 0 if self._has_encoder else len(target)

    def _pieces(
        self,
        text: str,
        outputs: Sequence[str],
        position: int,
        spare: int = 0,
        is_query: bool = True,
    ) -> tuple[list[tuple[Tokens, Tokens]], int]:
        """Each output's first and second piece, and how many tokens the input lost."""
        channel = self._settings.method == "channel"
        between, within = _SEPARATORS[self._settings.separator]
        if self._newline and not text:
            between, within = (between, "") if channel else (between[:2], within)
        if position == 0 and not self._has_instruction:
            between = self._tokenizer.opening
        closing: Tokens = ()
        if is_query and self._tokenizer.encoder_end is not None:
            # The target is the decoder's whole text.
            within, closing = self._tokenizer.opening, self._tokenizer.encoder_end
        input_lead, output_lead = (within, between) if channel else (between, within)

        kept = whole_input = self._encode(input_lead + text)
        output_pieces = [self._encode(output_lead + output) for output in outputs]
        if self._cuts_inputs and (example := self._settings.example_limit):
            kept = whole_input[: input_room(example - RESERVED_TOKENS, output_pieces)]
        elif self._cuts_inputs:
            free = self._settings.window - spare - self._ends[0] - len(closing)
            beside = [()] if closing and not channel else output_pieces  # or in the decoder
            kept = whole_input[: input_room(max(free, 1), beside)]
        pieces = [(piece, kept) if channel else (kept, piece) for piece in output_pieces]
        return [(first + closing, second) for first, second in pieces], len(whole_input) - len(kept)


def input_room(limit: int, outputs: Sequence[Tokens]) -> int:
    """The tokens that an input may take, in an example of `limit` with the longest output."""
    room = limit - max(map(len, outputs))
    # An output that fills the example by itself must not erase the input.
    return room if room > 0 else limit


def too_long(settings: PromptSettings, target_tokens: int, has_instruction: bool) -> Exception:
    """The error for a target that leaves no room in the window."""
    beside = " beside the instruction" if has_instruction else ""
    remedy = "shorten the option or the instruction" if has_instruction else "shorten the option"
    return ShotcallerError(
        f"a target of {target_tokens} tokens does not fit prompt.window={settings.window}{beside}: "
        f"{remedy}, or raise prompt.window"
    )
