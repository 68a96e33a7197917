"""What prompts are made of, and what a model is asked."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

Tokens = tuple[int, ...]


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

    def encode(self, text: str) -> Tokens:
        """The tokens of `text` in the middle of a longer text, with nothing added."""

    def decode(self, tokens: Tokens) -> str:
        """The text of `tokens` in the middle of a longer text, with nothing left out."""


class Request(NamedTuple):
    """`target`, after the first `shared` tokens of a prefix and then `context` (never empty)."""

    shared: int
    context: Tokens
    target: Tokens


@dataclass(frozen=True)
class Demonstrations:
    """The prefix that the rows of an episode share."""

    tokens: Tokens
    ends: tuple[int, ...]  # ends[k] is the length of the prefix that holds k demonstrations
    targets: tuple[range, ...]  # where each demonstration's second piece lies


@dataclass(frozen=True)
class Query:
    """One row's requests, an option each, and what it took to fit them in the window."""

    requests: tuple[Request, ...]
    k: int  # whole demonstrations in front of every option
    cut_input: int  # tokens cut off the end of the row's input
    cut_left: int  # the most tokens cut off the start of an option's prompt
