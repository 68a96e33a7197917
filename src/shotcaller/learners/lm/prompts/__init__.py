"""From examples to tokens: one code path for training and evaluation."""

from shotcaller.learners.lm.prompts.builder import PromptBuilder
from shotcaller.learners.lm.prompts.records import Query, Request, Tokenizer, Tokens
from shotcaller.learners.lm.prompts.settings import PromptSettings

__all__ = ["PromptBuilder", "PromptSettings", "Query", "Request", "Tokenizer", "Tokens"]
