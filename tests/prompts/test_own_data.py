"""On a user's own data the model sees whole inputs and every label. MetaICL's tasks keep theirs."""

from dataclasses import replace
from itertools import combinations

import pytest

from shotcaller.data.episodes import (
    choose_demonstrations,
    fixed_episodes,
    may_lack_a_label,
    own_episode,
)
from shotcaller.data.records import EvalTask, Example
from shotcaller.data.settings import EvalSettings
from shotcaller.learners.lm.evaluator import Evaluator
from shotcaller.learners.lm.prompts import PromptBuilder, PromptSettings
from shotcaller.learners.lm.prompts.records import Characters
from shotcaller.learners.settings import single_spaced
from tests.evaluation.test_evaluator import Scripted

LABELS = ("x", "y", "z")


def own(**settings):
    return PromptSettings(**settings).for_own_data()


def prompts(settings, row, examples=(), tokenizer=None):
    builder = PromptBuilder(tokenizer or Characters(), settings)
    demos = builder.demonstrations(examples)
    query = builder.ask(demos, row, answer_tokens=10)
    texts = [builder.text(demos.tokens[: r.shared] + r.context + r.target) for r in query.requests]
    return texts, query


class Recording(Scripted):
    """Keeps each prompt with its option."""

    def losses(self, prefix, requests):
        self.seen = getattr(self, "seen", [])
        self.seen += [self.tokenizer.decode(prefix[: r.shared] + r.context) for r in requests]
        return [0.0] * len(requests)


@pytest.mark.parametrize("template", [None, "Q: {input}!"])
@pytest.mark.parametrize("options", [LABELS, ()])
def test_an_input_that_fits_the_window_stays_whole(template, options):
    text = "a" * 900 + " the end"
    row, demos = Example(text, "x", options), [Example("b" * 300, "y", options)]
    texts, query = prompts(own(template=template), row, demos)
    assert all(text in prompt for prompt in texts)
    assert (query.cut_input, query.cut_left, query.k) == (0, 0, 0)
    assert prompts(PromptSettings(template=template), row)[1].cut_input > 650


@pytest.mark.parametrize(
    ("options", "kept"), [(LABELS, 100 - 5 - 3 - 2), ((), 100 - 5 - 3 - 1 - 10)]
)
def test_a_longer_one_loses_only_what_cannot_fit(options, kept):
    row = Example("s" + "a" * 299, "x", options)
    [first, *_], query = prompts(own(window=100, instruction="Rate."), row, [row])
    assert first.startswith("Rate.\n\n\ns" + "a" * (kept - 1) + "\n")
    assert (query.cut_input, query.cut_left) == (300 - kept, 0)


def test_a_score_says_how_many_inputs_were_cut_except_under_metaicls_protocol():
    rows = [Example("a" * size, "x", LABELS) for size in (10, 300, 1100, 1200)]
    task = EvalTask("mine", "classification", "accuracy", rows, [Example("b", "y", LABELS)])

    def messages(task, prompt):
        result = Evaluator(Recording(), prompt, 8).score(fixed_episodes([task], 1, EvalSettings()))
        return [found.message for found in result.findings if found.check == "inputs_cut"]

    assert messages(task, own()) == [
        "2 of 4 inputs were cut to fit prompt.window=1024: raise that."
    ]
    assert messages(task, own(window=2048)) == []
    [message] = messages(task, own(example_tokens=256))
    assert message.startswith("3 of 4 inputs were cut to fit prompt.example_tokens=256")
    assert messages(replace(task, published={100: task.pool}), PromptSettings()) == []


@pytest.mark.parametrize("k", [12, 16])
def test_every_label_is_shown_if_k_allows(k):
    labels = tuple(f"team{number}" for number in range(12))
    pool = [Example(f"ticket {at}", labels[at % 12], labels) for at in range(120)]
    task = EvalTask("tickets", "classification", "accuracy", pool[:3], pool[3:])
    drawn, covered = (fixed_episodes([task], k, EvalSettings(), how) for how in (False, "cover"))
    for before, after in zip(drawn, covered, strict=True):
        assert len(set(after.demos)) == k
        assert {row.output for row in after.demos} == set(labels)
        lacking = 12 - len({row.output for row in before.demos})
        assert len(set(after.demos) - set(before.demos)) == lacking
    assert any(before.demos != after.demos for before, after in zip(drawn, covered, strict=True))


@pytest.mark.parametrize(("outputs", "k"), [("xyxzxyz", 4), ("xxyzw", 3), ("xy", 5), ("xy", 0)])
def test_a_draw_that_has_every_label_or_cannot_stays_as_it_is(outputs, k):
    rows = [Example(str(at), output) for at, output in enumerate(outputs)]
    assert choose_demonstrations(rows, k, "cover") == tuple(rows[:k])


@pytest.mark.parametrize("drawn", range(1, 15))
def test_the_chance_of_a_lacking_label_is_that_of_all_draws(drawn):
    outputs = "x" * 8 + "y" * 7
    draws = list(combinations(outputs, drawn))
    share = sum(len(set(draw)) < 2 for draw in draws) / len(draws)
    assert may_lack_a_label([Example("", output) for output in outputs], drawn) == (share > 0.001)


def test_long_demonstrations_do_not_crowd_a_label_out_of_the_window():
    shown = [("x" * 90, "x"), ("x" * 40, "x"), ("yy", "y"), ("xx", "x"), ("zz", "z")]
    demos = [Example(text, label, LABELS) for text, label in shown]
    rows, model = [Example(text, "", LABELS) for text in ("q", "r" * 60)], Recording()
    Evaluator(model, own(window=180), 8).predict([own_episode(rows, demos)])
    assert model.seen[0] == "".join(f"{text}\n{label}\n\n\n" for text, label in shown) + "q"
    assert model.seen[-1] == f"yy\ny\n\n\nxx\nx\n\n\nzz\nz\n\n\n{'x' * 40}\nx\n\n\n{'r' * 60}"


@pytest.mark.parametrize("options", [("good",), ()])
def test_one_space_stands_before_an_answer(options):
    given = {"separator": "space", "instruction": "Rate. ", "template": {"*": "{input} Mood: "}}
    demos, row = [Example("Fine.", "good", options)], Example("Nice.", "good", options)
    [text], _ = prompts(own(**single_spaced(given)), row, demos)
    assert text == "Rate. Fine. Mood: good Nice. Mood:" + (" good" if options else "")
    assert single_spaced(given | {"separator": "newline"})["template"] == given["template"]
