"""From examples to tokens: one code path for training and evaluation."""

from shotcaller.prompts.builder import PromptBuilder
from shotcaller.prompts.records import Query, Request, Tokenizer, Tokens
from shotcaller.prompts.settings import PromptSettings

__all__ = ["PromptBuilder", "PromptSettings", "Query", "Request", "Tokenizer", "Tokens"]
