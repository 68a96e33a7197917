"""What prompts are made of, and what a model is asked."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

Tokens = tuple[int, ...]


class ChatFormat(Protocol):
    """A model's own way of writing a conversation."""

    @property
    def stops(self) -> frozenset[int]:
        """The tokens that end the assistant's turn."""

    def encode(self, instruction: str, turns: Sequence[str]) -> Tokens:
        """Turns that alternate from the user's to the user's, and the cue for the next answer."""

    def encode_answer(self, text: str) -> Tokens:
        """The tokens of the assistant's words after that cue, without the end of the turn."""


class Tokenizer(Protocol):
    """Turns the pieces of a prompt into tokens that can be joined."""

    @property
    def start(self) -> Tokens:
        """What every prompt begins with: one BOS token if the model wants it, else nothing."""

    @property
    def end(self) -> int:
        """The end-of-text token."""

    @property
    def opening(self) -> str:
        """What the model expects before a text's first word: for SentencePiece, a space."""

    @property
    def encoder_end(self) -> Tokens | None:
        """What closes the text that an encoder reads, or None for a causal model."""

    @property
    def chat(self) -> ChatFormat | None:
        """The model's chat template, if it has one."""

    def encode(self, text: str) -> Tokens:
        """The tokens of `text` in the middle of a longer text, with nothing added."""

    def decode(self, tokens: Tokens) -> str:
        """The text of `tokens` in the middle of a longer text, with nothing left out."""


class TokenRequest(NamedTuple):
    """`target`, after the first `shared` tokens of a prefix and then `context` (never empty)."""

    shared: int
    context: Tokens
    target: Tokens


@dataclass(frozen=True)
class Query:
    """One row's requests, an option each, and what it took to fit them in the window."""

    requests: tuple[TokenRequest, ...]
    k: int  # whole demonstrations in front of every option
    cut_input: int  # tokens cut off the end of the row's input
    cut_left: int  # the most tokens cut off the start of an option's prompt


class Demonstrations(Protocol):
    """The prefix that the rows of an episode share, in one format. Its texts are already worded."""

    @property
    def tokens(self) -> Tokens:
        """The instruction and all the demonstrations."""

    def query(self, text: str, outputs: Sequence[str], max_k: int | None = None) -> Query:
        """The requests that score each output, after at most `max_k` demonstrations."""

    def open_query(self, text: str, answer_tokens: int) -> Query:
        """The request after which up to `answer_tokens` tokens are generated."""

    def target_positions(self, query: Query) -> list[int]:
        """Where the demonstrations' own targets lie in the prompt of a query with one output."""


class Characters:
    """One token for each character, so that a prompt can be shown without a model's files."""

    start: Tokens = ()
    end = 0
    opening = ""
    encoder_end: Tokens | None = None
    chat: ChatFormat | None = None

    def encode(self, text: str) -> Tokens:
        return tuple(map(ord, text))

    def decode(self, tokens: Tokens) -> str:
        return "".join(map(chr, tokens))
