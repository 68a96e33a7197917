"""From examples to tokens: one code path for training and evaluation."""

from shotcaller.learners.lm.prompts.builder import PromptBuilder
from shotcaller.learners.lm.prompts.records import Query, Tokenizer, TokenRequest, Tokens
from shotcaller.learners.lm.prompts.settings import PromptSettings

__all__ = ["PromptBuilder", "PromptSettings", "Query", "TokenRequest", "Tokenizer", "Tokens"]
