"""Instructions, templates and label words, read back from prompts of one token a character."""

from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shotcaller.commands.config.validating import validate
from shotcaller.data.episodes import Episode, drawn_episodes, fixed_episodes
from shotcaller.data.records import EvalTask, Example, TrainTask
from shotcaller.data.settings import EvalSettings
from shotcaller.errors import ShotcallerError
from shotcaller.learners.lm.evaluator import Evaluator
from shotcaller.learners.lm.prompts import PromptBuilder, PromptSettings
from shotcaller.learners.lm.prompts.checking import check_names, check_rows
from shotcaller.learners.lm.prompts.records import Characters
from shotcaller.learners.lm.training_data import EpochSamples
from tests.evaluation.test_evaluator import Scripted

LABELS = ("neg", "pos")
DEMOS = (Example("dull", "neg", LABELS), Example("fun", "pos", LABELS))
ROW = Example("fine", "pos", LABELS, columns={"Film Title": "Up", "label": "pos"})
WORDED = {"instruction": "Rate.", "template": "R: {input}\nS:", "labels": {"pos": "good"}}


def asked(rows=(ROW,), demos=DEMOS, name="films", **prompt):
    """Each (prompt, target) that the model is asked about, and the predictions."""
    pairs = []
    model = Scripted(lambda *pair: pairs.append(pair) or float("good" not in pair[1]), "pos\n")
    task = EvalTask(name, "classification", "accuracy", rows, demos)
    episode = Episode(task, 0, tuple(demos), tuple(range(len(rows))))
    result = Evaluator(model, PromptSettings(**prompt), 8).score([episode])
    return pairs or model.prompts, result.tasks[name]


def test_a_worded_prompt_scores_the_words_and_predicts_the_labels():
    pairs, result = asked(**WORDED)
    prompt = "Rate.\n\n\nR: dull\nS:\nneg\n\n\nR: fun\nS:\ngood\n\n\nR: fine\nS:"
    assert pairs == [(prompt, "\nneg"), (prompt, "\ngood")]
    [row] = result.predictions
    assert (row.input, row.options, row.prediction, result.score) == ("fine", LABELS, "pos", 1)


def test_channel_scores_the_worded_input():
    pairs, _ = asked(demos=DEMOS[:1], method="channel", separator="space", **WORDED)
    assert pairs[1] == ("Rate. neg R: dull\nS: good", " R: fine\nS:")


def test_pmi_blanks_the_input_and_the_columns_within_the_template():
    pairs, _ = asked(demos=(), method="pmi", template="{film_title}: {input} {{?}}")
    assert [prompt for prompt, _ in pairs] == ["Up: fine {?}"] * 2 + ["N/A: N/A {?}"] * 2


def test_a_generated_answer_has_the_wording_but_no_label_words():
    prompts, result = asked([Example("fine", "pos")], [Example("fun", "pos")], **WORDED)
    assert prompts == ["Rate.\n\n\nR: fun\nS:\npos\n\n\nR: fine\nS:\n"]
    assert result.score == 1


@pytest.mark.parametrize(
    ("task", "expected"),
    [("a", ("A fine", "\nup")), ("a_dev", ("A fine", "\nup")), ("b", ("? fine", "\npos"))],
)
def test_each_task_takes_its_own_wording(task, expected):
    by_task = {"template": {"a": "A {input}", "*": "? {input}"}, "labels": {"a": {"pos": "up"}}}
    assert asked(demos=(), name=task, **by_task)[0][1] == expected


def test_an_encoder_reads_up_to_the_input_and_the_decoder_gets_the_bare_word():
    tokenizer = Characters()
    tokenizer.encoder_end = (ord("$"),)
    builder = PromptBuilder(tokenizer, PromptSettings(window=41, **WORDED))
    demos = builder.demonstrations(DEMOS)
    [(shared, context, target)] = builder.query(demos, "fine", ["pos"]).requests
    prompt = builder.text(demos.tokens[:shared] + context)
    assert (prompt, builder.text(target)) == (
        "Rate.\n\n\nR: dull\nS:\nneg\n\n\nR: fine\nS:$",
        "good",
    )
    assert builder.open_query(demos, "fine", 30).requests == ((shared, context, ()),)


@given(
    demos=st.lists(st.builds(Example, st.text("ab", max_size=40), st.just("neg")), max_size=5),
    text=st.text("cd", max_size=90),
    overflow=st.sampled_from(["drop_demos", "cut_left"]),
    template=st.sampled_from([None, "R: {input}\nS:"]),
    window=st.integers(30, 120),
)
def test_the_instruction_is_shared_and_never_cut_and_neither_is_the_template(
    demos, text, overflow, template, window
):
    settings = PromptSettings(
        overflow=overflow, window=window, example_tokens=50, instruction="Rate.", template=template
    )
    builder = PromptBuilder(Characters(), settings)
    prefix = builder.demonstrations(demos)
    for shared, context, target in builder.query(prefix, text, LABELS).requests:
        prompt = builder.text(prefix.tokens[:shared] + context)
        assert len(prompt) + len(target) <= window
        assert prompt.startswith("Rate.\n\n") and shared >= len("Rate.")
        if template:
            assert prompt.endswith("\nS:")
            assert text.startswith(prompt.rpartition("R: ")[2].removesuffix("\nS:"))


def test_the_longest_value_is_cut_first():
    row = replace(ROW, input="x" * 50)
    pairs, result = asked([row], (), template="{input} in {film_title}?", example_tokens=16)
    assert (pairs[0][0], result.predictions[0].cut_input) == ("xxxxxxxx in Up?", 42)


@pytest.mark.parametrize("template", [None, "R: {input}"])
def test_an_instruction_that_fills_the_window_is_refused(template):
    with pytest.raises(ShotcallerError, match=r"instruction.*raise prompt\.window"):
        asked(instruction="x" * 40, template=template, window=32)


@pytest.mark.parametrize(
    ("prompt", "message"),
    [
        ({"template": "Review:"}, "where the input goes"),
        ({"template": "{}"}, "where the input goes"),
        ({"template": "{input"}, "malformed"),
        ({"template": "{inptu}"}, r"cannot fill \{inptu\}.*Film Title"),
        ({"template": "{input} {label}"}, "the answer itself"),
        ({"template": {"flims": "{input}"}}, "did you mean films"),
        ({"instruction": "Rate {input}"}, r"use prompt\.template"),
        ({"labels": {"positive": "good"}}, "'positive', which is not a label: .* neg, pos"),
        ({"labels": {"films": {"x": "good"}}}, "not a label of films"),
        ({"labels": {"neg": "ok", "pos": " ok"}}, "with one word"),
        ({"labels": {"pos": "neg"}}, "with one word"),
        ({"labels": {"pos": " "}}, "no word"),
        ({"labels": {"pos": True}}, "in quotes"),
        ({"labels": "bad"}, "each label with its word"),
        ({"labels": ["bad", "good"]}, "'0', which is not a label"),
    ],
)
def test_a_wording_that_does_not_suit_is_refused(prompt, message):
    other = Example("dull", "neg", LABELS, columns={"Film Title": "Down", "label": "neg"})
    with pytest.raises(ShotcallerError, match=message):
        settings = validate(PromptSettings, prompt)
        check_rows(settings, {"films": [ROW, other]})
        check_names(settings, {"films": [ROW, other]})


def test_labels_may_be_numbers_or_truth_values_and_words_may_be_swapped():
    labels = validate(PromptSettings, {"labels": {0: 2, 2: 0, True: "yes"}}).wording("any")
    assert labels.words(["0", " 2", "True"]) == ["2", "0", "yes"]


SKEWED = [Example(f"{n}", "abbccccccc"[n % 10], tuple("abc")) for n in range(40)]


@pytest.mark.parametrize("seed", range(3))
def test_balanced_episodes_have_even_labels_and_the_same_rows(seed):
    task = EvalTask("t", "classification", "accuracy", SKEWED, SKEWED, {seed: SKEWED[3:9]})
    [plain], [dev] = (drawn_episodes([task], 9, 10, seed, balanced=on) for on in (False, True))
    [test] = fixed_episodes([task], 9, EvalSettings(), balanced=True)
    assert dev.rows == plain.rows
    for demos in (dev.demos, test.demos):
        assert len(set(demos)) == 9
        assert all({row.output for row in demos[at : at + 3]} == set("abc") for at in (0, 3, 6))


def training_texts(loss_on="query", **prompt):
    builder = PromptBuilder(Characters(), PromptSettings(**prompt))
    samples = EpochSamples([TrainTask("t", SKEWED)], builder, loss_on, seed=0, epoch=0)
    for tokens, scored in map(samples.__getitem__, range(len(SKEWED))):
        yield builder.text(tokens), builder.text(tuple(tokens[at] for at in scored))


def test_balanced_training_prompts_have_even_labels_and_not_the_query():
    for text, _ in training_texts(k=6, balanced=True):
        *demos, query = (example.split("\n") for example in text.split("\n\n\n"))
        assert Counter(label for _, label in demos) == dict.fromkeys("abc", 2)
        assert query not in demos


@pytest.mark.parametrize("overflow", ["drop_demos", "cut_left"])
def test_training_is_on_the_words_of_the_same_rows(overflow):
    words = {"a": "X", "b": "Y", "c": "Z"}
    worded = {"instruction": "Rate.", "template": "<{input}>", "labels": words, "window": 50}
    plain = training_texts(k=8)
    for text, scored in training_texts("all_outputs", k=8, overflow=overflow, **worded):
        number, label = next(plain)[0].split("\n")[-2:]
        assert text.startswith("Rate.") and text.endswith(f"<{number}>\n{words[label]}")
        assert set(scored[::2]) == {"\n"} and set(scored[1::2]) <= set("XYZ") and len(scored) > 4
