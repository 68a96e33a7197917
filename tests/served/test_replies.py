"""Which label a reply gives, if any."""

import pytest

from shotcaller.learners.served.replies import Reply, matched

SENTIMENT = ("positive", "negative", "very positive")
INTENTS = ("card", "card_arrival", "top-up")


@pytest.mark.parametrize(
    ("text", "options", "label"),
    [
        ("positive", SENTIMENT, "positive"),
        ("**Negative.**", SENTIMENT, "negative"),
        ('"very  positive"', SENTIMENT, "very positive"),
        ("Sentiment: Negative", SENTIMENT, "negative"),
        ("The review is very positive.", SENTIMENT, "very positive"),
        ("Negative. The buyer did not like it.", SENTIMENT, "negative"),
        ("It sounds positive at first.\n\nAnswer: negative", SENTIMENT, "negative"),
        ('```json\n{"label": "negative"}\n```', SENTIMENT, "negative"),
        ("This is not positive.", SENTIMENT, ""),
        ("It isn’t negative", SENTIMENT, ""),
        ("non-negative", SENTIMENT, ""),
        ("Positive, or maybe negative", SENTIMENT, ""),
        ("positive\nnegative", SENTIMENT, ""),
        ("positively awful", SENTIMENT, ""),
        ("neutral", SENTIMENT, ""),
        ("Card arrival", INTENTS, "card_arrival"),
        ("I would say top up", INTENTS, "top-up"),
        ("This is a hard one", ("A", "B"), ""),
        ("The answer is B.", ("A", "B"), "B"),
        ("B) because it is a bird", ("A", "B"), "B"),
        ("B, or A", ("A", "B"), ""),
        ("I have no idea", ("yes", "no"), ""),
        ("No, it is fine.", ("yes", "no"), "no"),
        ("Yes, no doubt, and no", ("yes", "no"), ""),
        ("-1", ("-1", "1"), "-1"),
        ("1.5", ("1", "5"), ""),
        (".5", ("1", "5"), ""),
        ('{"answer": 5}', ("1", "5"), "5"),
        ('{"answer": true}', ("True", "False"), "True"),
        ("c++", ("C", "C++", "C#"), "C++"),
        ("US", ("us", "US"), "US"),
        ("Us", ("us", "US"), ""),
        ("?", ("?", "!"), "?"),
        ("...", ("?", "!"), ""),
        ("正面。", ("正面", "负面"), "正面"),
    ],
)
def test_a_reply_gives_a_label_only_beyond_doubt(text, options, label):
    assert matched(text, options) == label


@pytest.mark.parametrize(
    ("content", "text"),
    [
        ("<think>negative?\nNo.</think>\n\npositive", "positive"),
        ("negative? No.</think>positive", "positive"),
        ("<think>It is negative", ""),
        ("[THINK]negative[/THINK]positive", "positive"),
        ("<|channel|>analysis<|message|>negative<|channel|>final<|message|>positive", "positive"),
        ([{"type": "thinking", "thinking": "no"}, {"type": "text", "text": "yes"}], "yes"),
        (None, ""),
    ],
)
def test_thoughts_are_no_part_of_the_text(content, text):
    assert Reply.of({"choices": [{"message": {"content": content}}]}).text == text


def test_thoughts_that_only_the_total_counts_are_paid_for():
    usage = {"prompt_tokens": 10, "completion_tokens": 1, "total_tokens": 111}
    assert Reply.of({"choices": [{"message": {}}], "usage": usage}).output_tokens == 101
