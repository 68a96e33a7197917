"""Wordings as people type them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shotcaller.commands.config.wordings import choices, overridden
from shotcaller.errors import ShotcallerError
from shotcaller.spelling import spelled


def values(text, key="template"):
    return [overridden({}, [one])[key] for one in choices(f"prompt.{key}={text}")]


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        (r"Review: {input}\nSentiment:", ["Review: {input}\nSentiment:"]),
        (r"{input},Review: {input}\nIt is", ["{input}", "Review: {input}\nIt is"]),
        ("{input}: good, or bad?", ["{input}: good, or bad?"]),
        ("null,All in all, {input} costs $1,000", [None, "All in all, {input} costs $1,000"]),
        ("\"a,b {input}\", 'c {input}'", ["a,b {input}", "c {input}"]),
        ('"{input}" is,"x,y {input}"', ['"{input}" is', "x,y {input}"]),
        ('"Yes", "no" or {input}', ['"Yes", "no" or {input}']),
        (r"${input} \\n C:\dir", ["${input} \\n C:\\dir"]),
        ('{{"a":1,"b":{input}}}', ['{{"a":1,"b":{input}}}']),
        ('{a: Q: {input}, b: "R, {input}"}', [{"a": "Q: {input}", "b": "R, {input}"}]),
        (
            "{neg:no,pos:yes},{0: très mal, 1.10: true}",
            [{"neg": "no", "pos": "yes"}, {"0": "très mal", "1.10": "true"}],
        ),
        ("{t:{'a, b':x},u:{c:y}}", [{"t": {"a, b": "x"}, "u": {"c": "y"}}]),
        ("{input} (a,b),[c,d] {input}", ["{input} (a,b)", "[c,d] {input}"]),
        ("a) {input},b) {input}", ["a) {input}", "b) {input}"]),
        ("{neg: :(, pos: :)}", [{"neg": ":(", "pos": ":)"}]),
        ('choice("{input}", "R: {input}")', ["{input}", "R: {input}"]),
        ("", [""]),
    ],
)
def test_values_are_read_as_they_are_meant(typed, meant):
    assert values(typed) == meant


def test_a_list_gives_the_words_of_numbered_labels():
    meant = [None, {"0": "no", "1": "yes"}, {"0": "a, b", "1": "1.10"}]
    assert values("null,[no,yes],['a, b', 1.10]", "labels") == meant


@pytest.mark.parametrize(
    "typed", ["A: {input}, B: {input}", '["{input}","B: {input}"]', "{a:x,a:y}"]
)
def test_what_is_ambiguous_is_refused(typed):
    with pytest.raises(ShotcallerError, match=r"within double quotes|twice"):
        values(typed)


texts = st.text("a1 ,:{}'\"\\n\n$é", max_size=8) | st.just("null")
words = st.dictionaries(texts, texts, max_size=2)


@given(st.lists(st.none() | texts | words | st.dictionaries(texts, words, max_size=2), min_size=1))
def test_any_wording_can_be_spelled(wordings):
    spellings = list(dict.fromkeys(map(spelled, wordings)))
    assert list(map(spelled, values(",".join(spellings)))) == spellings
    assert values(spellings[0]) == wordings[:1]


def test_a_part_is_set_beside_the_rest_and_a_changed_key_loses_its_name():
    file = {"instruction": "Rate.", "template": "R: {input}", "labels": {"neg": "bad"}}
    overrides = ["prompt.template.a=A {input}", "+prompt.labels.pos=good", "prompt.labels.a.x=y"]
    assert overridden(file | {"names": dict.fromkeys(file, "review")}, overrides) == {
        "instruction": "Rate.",
        "template": {"*": "R: {input}", "a": "A {input}"},
        "labels": {"*": {"neg": "bad", "pos": "good"}, "a": {"x": "y"}},
        "names": {"instruction": "review"},
    }
