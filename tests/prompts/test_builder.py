from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shotcaller.data.records import Example
from shotcaller.errors import ShotcallerError
from shotcaller.learners.lm.prompts import PromptBuilder, PromptSettings
from shotcaller.learners.lm.prompts.records import Characters

DEMOS = [Example("in1", "A"), Example("in2", "B")]


class Letters(Characters):
    """One token a character, so that a prompt can be read back."""

    end = ord("$")

    def __init__(self, start=""):
        self.start = tuple(map(ord, start))
        self.calls = Counter()

    def encode(self, text):
        self.calls[text] += 1
        return super().encode(text)


def build(demos, text, options, start="", **settings):
    builder = PromptBuilder(Letters(start), PromptSettings(**settings))
    prefix = builder.demonstrations(demos)
    query = builder.query(prefix, text, options)
    read = builder.tokenizer.decode
    return query, [(read(prefix.tokens[:n] + c), read(t)) for n, c, t in query.requests]


@pytest.mark.parametrize(
    ("method", "separator", "expected"),
    [
        ("direct", "newline", ("in1\nA\n\n\nin2\nB\n\n\nq", "\nyes")),
        ("pmi", "newline", ("in1\nA\n\n\nin2\nB\n\n\nq", "\nyes")),
        ("direct", "space", ("in1 A in2 B q", " yes")),
        ("channel", "newline", ("A\nin1\n\n\nB\nin2\n\n\nyes", "\nq")),
        ("channel", "space", ("A in1 B in2 yes", " q")),
    ],
)
def test_the_published_formats(method, separator, expected):
    assert build(DEMOS, "q", ["yes"], method=method, separator=separator)[1] == [expected]


def test_an_empty_input_changes_the_separators():
    demos = [Example("x", "A"), Example("", "B")]
    assert build(demos, "", ["C"])[1] == [("x\nA\n\n\nB\n\n", "\nC")]
    assert build(demos, "q", ["C"], method="channel")[1] == [("A\nx\n\n\nB\n\n\nC", "\nq")]


def test_a_target_always_has_a_token_before_it():
    assert build([], "", ["A"])[1] == [("$", "\nA")]
    assert build([], "", ["A"], start="^")[1] == [("^", "\nA")]


def test_channel_refuses_an_empty_input():
    with pytest.raises(ShotcallerError, match="needs an input"):
        build(DEMOS, "", ["A"], method="channel")


def test_an_input_is_cut_to_leave_room_for_the_longest_option():
    query, prompts = build([], "0123456789", ["a", "abcd"], example_tokens=12)
    assert prompts == [("01234", "\na"), ("01234", "\nabcd")]
    assert query.cut_input == 5


def test_an_option_that_fills_the_example_does_not_erase_the_input():
    assert build([], "q", ["a" * 20], example_tokens=12)[1] == [("q", "\n" + "a" * 20)]


def test_room_for_a_long_answer_comes_from_the_window_and_not_the_input():
    builder = PromptBuilder(Letters(), PromptSettings())
    query = builder.open_query(builder.demonstrations(DEMOS), "q" * 100, 250)
    assert (query.cut_input, query.k) == (0, 2)
    assert builder.open_query(builder.demonstrations(DEMOS), "q" * 100, 912).k == 1


def test_drop_demos_gives_every_option_the_same_whole_demonstrations():
    query, prompts = build(DEMOS, "q", ["y", "long"], window=20)
    assert prompts == [("in1\nA\n\n\nq", "\ny"), ("in1\nA\n\n\nq", "\nlong")]
    assert (query.k, query.cut_left) == (1, 0)
    assert build(DEMOS, "q", ["long"], window=8)[1] == [("q", "\nlong")]


def test_cut_left_cuts_each_option_apart_and_keeps_the_start_token():
    query, prompts = build(DEMOS, "q", ["y", "long"], "^", window=20, overflow="cut_left")
    assert prompts == [("^in1\nA\n\n\nin2\nB\n\n\nq", "\ny"), ("^\nA\n\n\nin2\nB\n\n\nq", "\nlong")]
    assert (query.k, query.cut_left) == (1, 3)


@pytest.mark.parametrize("overflow", ["drop_demos", "cut_left"])
def test_an_option_longer_than_the_window_is_refused(overflow):
    with pytest.raises(ShotcallerError, match=r"31 tokens does not fit prompt\.window=16"):
        build(DEMOS, "q", ["a" * 30], window=16, overflow=overflow)


@given(
    st.lists(st.builds(Example, st.text("ab", max_size=20), st.text("cd", max_size=6)), max_size=6),
    st.text("ef", min_size=1, max_size=40),
    st.lists(st.text("gh", max_size=8), min_size=1, max_size=3),
    st.sampled_from(["drop_demos", "cut_left"]),
    st.integers(12, 60),
)
def test_prompts_fit_with_one_start_token_and_a_whole_target(
    demos, text, options, overflow, window
):
    _, prompts = build(demos, text, options, "^", overflow=overflow, window=window)
    for (prompt, target), option in zip(prompts, options, strict=True):
        assert len(prompt + target) <= window
        assert prompt.rfind("^") == 0
        assert target == "\n" + option


def test_a_piece_is_tokenised_once():
    builder = PromptBuilder(Letters(), PromptSettings())
    for _ in range(3):
        builder.query(builder.demonstrations(DEMOS), "in2", ["A", "B"])
    assert set(builder.tokenizer.calls.values()) == {1}
