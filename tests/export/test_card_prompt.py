"""What a model card says about the prompt."""

from shotcaller.learners.lm.card import describe_prompt
from shotcaller.learners.lm.prompts import PromptSettings


def test_a_line_break_is_shown_as_it_is_typed():
    blocks = describe_prompt(PromptSettings(template="Review: {input}\nSentiment:"))
    assert r'template: "Review: {input}\nSentiment:"' in "".join(blocks)
