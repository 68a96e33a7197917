"""Chat prompts against transformers' own apply_chat_template."""

import logging
from contextlib import nullcontext
from functools import cache
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import AddedToken, AutoModelForCausalLM, AutoTokenizer

import shotcaller
from shotcaller.data.episodes import Episode
from shotcaller.data.records import EvalTask, Example, TrainTask
from shotcaller.errors import ShotcallerError
from shotcaller.learners.lm.evaluator import Evaluator
from shotcaller.learners.lm.models.tokenizer import HubTokenizer, load_tokenizer
from shotcaller.learners.lm.models.tokenizer_rules import template_in_use
from shotcaller.learners.lm.prompts import PromptBuilder, PromptSettings
from shotcaller.learners.lm.training_data import EpochSamples

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
CUE = "{% if add_generation_prompt %}<|assistant|>\n{% endif %}"
TURNS = "{% for m in messages %}<|{{ m.role }}|>\n{{ m.content | trim }}<|end|>\n{% endfor %}" + CUE
BRACKETS = (
    "{{ bos_token }}{% for m in messages %}{% if m.role == 'user' %}[INST] {{ m.content }} [/INST]"
    "{% elif m.role == 'assistant' %} {{ m.content }}{{ eos_token }}{% else %}SYSTEM{% endif %}"
    "{% endfor %}"
)
PROSE = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}"
TEMPLATES = {
    "roles": TURNS,
    "own_bos": "{{ bos_token }}" + TURNS,
    "no_markers": PROSE + "assistant:",
    "system_last": BRACKETS.replace("SYSTEM", "").replace(
        "[INST] ", "[INST] {% if loop.last %}{{ messages[0].content }} {% endif %}"
    ),
    "refuses_system": BRACKETS.replace("SYSTEM", "{{ raise_exception('no system role') }}"),
    "drops_system": BRACKETS.replace("SYSTEM", ""),
    "numbered": TURNS.replace("<|end|>", " #{{ loop.index }}<|end|>"),
    "dated": "{{ strftime_now('%d %b %Y') }}" + TURNS,
    "channels": (
        "{% for m in messages %}<|{{ m.role }}|>{% if m.role == 'assistant' %}<|channel|>final"
        "{% endif %}<|message|>{{ m.content }}<|end|>{% endfor %}"
        "{% if add_generation_prompt %}<|assistant|>{% endif %}"
    ),
    "opens_a_thought": (
        "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}<|end|>{% endfor %}"
        "{% if add_generation_prompt %}<|assistant|><think>\n{% endif %}"
    ),
    "empty_last_thought": (
        "{% for m in messages %}<|{{ m.role }}|>\n{% if loop.last and m.role == 'assistant' %}"
        "<think>\n\n</think>\n\n{% endif %}{{ m.content }}<|end|>{% endfor %}"
        "{% if add_generation_prompt %}<|assistant|>\n<think>\n{% endif %}"
    ),
    "marks_words": TURNS.replace("<|assistant|>", "<|model|>").replace(
        "m.role", "m.role | replace('assistant', 'model')"
    ),
    "space_in_cue": PROSE + "{% if add_generation_prompt %}assistant: {% endif %}",
    "no_cue": TURNS.replace(CUE, ""),
    "within_a_word": "{% for m in messages %}{{ m.content + loop.cycle(' for', '.') }}{% endfor %}",
    "changing_cue": TURNS.replace(CUE, "")
    + "{% if add_generation_prompt %}<|assistant|>{{ messages | length }}{% endif %}",
    "broken": "{% for m in messages %}",
}
DEMOS = [Example("The lamp works.", "good"), Example("The fan leaks.", "bad")]
words = st.sampled_from(["The", "lamp", "bad", ".", " ", "\n", "é", "7"])
texts = st.lists(words, min_size=1, max_size=5).map("".join)


@cache
def both(folder, template):
    original = AutoTokenizer.from_pretrained(folder)
    if template:
        original.chat_template = TEMPLATES[template]
        original.add_tokens([AddedToken("<|user|>", special=False, normalized=False)])
        ends = [AddedToken("<|end|>", special=True, lstrip=True, rstrip=True, normalized=False)]
        ends += [AddedToken("<|model|>", special=True, rstrip=True, normalized=False)]
        markers = ["<|system|>", "<|assistant|>", "<|channel|>", "<|message|>"]
        original.add_tokens([*markers, *ends], special_tokens=True)
    return original, HubTokenizer(original)


def conversation(demos, text, instruction=None):
    messages = [{"role": "system", "content": instruction}] if instruction else []
    for demo in demos:
        messages.append({"role": "user", "content": demo.input})
        messages.append({"role": "assistant", "content": demo.output})
    return [*messages, {"role": "user", "content": text}]


def expected(original, *arguments):
    messages = conversation(*arguments)
    return tuple(original.apply_chat_template(messages, add_generation_prompt=True)["input_ids"])


def build(tokenizer, demos, text, option="good", **settings):
    builder = PromptBuilder(tokenizer, PromptSettings(chat=True, **settings))
    prefix = builder.demonstrations(demos)
    query = builder.query(prefix, text, [option])
    [(shared, context, target)] = query.requests
    return SimpleNamespace(
        prompt=prefix.tokens[:shared] + context, context=context, target=target, query=query
    )


@pytest.mark.parametrize(
    ("family", "template"),
    [
        ("smollm2", None),
        ("llama", "own_bos"),
        ("prepend", "roles"),
        ("llama_legacy", "system_last"),
        ("pythia", "no_markers"),
        ("gemma", "numbered"),
    ],
)
@given(demos=st.lists(st.builds(Example, texts, texts), max_size=3), text=texts, instruction=texts)
def test_prompts_have_the_tokens_of_apply_chat_template(
    tokenizer_folder, family, template, demos, text, instruction
):
    original, tokenizer = both(tokenizer_folder(family), template)
    built = build(tokenizer, demos, text, instruction=instruction)
    assert built.prompt == expected(original, demos, text, instruction)


# Imitations of gpt-oss, DeepSeek-R1, Qwen3's thinking models and Phi-3 come first.
MISLEADING_CUES = [
    ("smollm2", "channels"),
    ("smollm2", "opens_a_thought"),
    ("smollm2", "empty_last_thought"),
    ("prepend", "marks_words"),
    ("llama", "space_in_cue"),
    ("gpt2", "space_in_cue"),
    ("gemma", "no_cue"),
]
SOUND_CUES = [("smollm2", None), ("llama", "own_bos"), ("gemma", "numbered")]
SOUND_CUES += [("llama", "drops_system"), ("pythia", "no_markers")]


@pytest.mark.parametrize(("family", "template"), MISLEADING_CUES + SOUND_CUES)
@pytest.mark.parametrize("demos", [[], DEMOS])
@pytest.mark.parametrize("answer", ["bad", "fan leaks", "é7"])
def test_prompt_and_target_are_a_conversation_that_ends_with_the_answer(
    tokenizer_folder, family, template, demos, answer
):
    original, tokenizer = both(tokenizer_folder(family), template)
    built = build(tokenizer, demos, "A pen.", answer)
    messages = [*conversation(demos, "A pen."), {"role": "assistant", "content": answer}]
    whole = original.apply_chat_template(messages, continue_final_message=True)["input_ids"]
    assert built.prompt + built.target == tuple(whole)
    assert tokenizer.decode(built.target).strip() == answer
    assert tokenizer.chat.departs_from_cue == ((family, template) in MISLEADING_CUES)


@pytest.mark.parametrize(
    ("template", "cause"), [("within_a_word", "first token"), ("changing_cue", "cue .* changes")]
)
def test_a_template_whose_answers_cannot_be_found_is_refused(tokenizer_folder, template, cause):
    _, tokenizer = both(tokenizer_folder("gpt2"), template)
    with pytest.raises(ShotcallerError, match=rf"{cause}.*set prompt\.chat=false"):
        build(tokenizer, DEMOS, "A pen.")


def test_a_row_adds_only_its_own_turn_to_the_prefix(tokenizer_folder):
    _, tokenizer = both(tokenizer_folder("smollm2"), None)
    built = build(tokenizer, DEMOS, "It is fine.", instruction="Rate.")
    assert tokenizer.decode(built.context) == "It is fine.<|im_end|>\n<|im_start|>assistant\n"
    assert tokenizer.decode(built.target) == "good"


def test_channel_gives_the_label_to_the_user(tokenizer_folder):
    original, tokenizer = both(tokenizer_folder("smollm2"), None)
    built = build(tokenizer, DEMOS, "It is fine.", method="channel")
    assert built.prompt == expected(original, [Example(d.output, d.input) for d in DEMOS], "good")
    assert tokenizer.decode(built.target) == "It is fine."


@pytest.mark.parametrize("template", ["refuses_system", "drops_system"])
def test_without_a_system_role_the_instruction_opens_the_first_turn(tokenizer_folder, template):
    original, tokenizer = both(tokenizer_folder("llama"), template)
    built = build(tokenizer, DEMOS, "A pen.", instruction="Rate.")
    opened = [Example("Rate.\n\nThe lamp works.", "good"), DEMOS[1]]
    assert built.prompt == expected(original, opened, "A pen.")
    assert (built.prompt.count(original.bos_token_id), tokenizer.decode(built.target)) == (
        1,
        " good",
    )


def test_the_date_is_fixed(tokenizer_folder):
    _, tokenizer = both(tokenizer_folder("gemma"), "dated")
    assert tokenizer.decode(build(tokenizer, [], "A pen.").prompt).startswith("26 Jul 2024<|user|>")


@pytest.mark.parametrize("marker", ["<|end|>", "<|user|>", "</s>"])
def test_text_that_spells_a_marker_stays_text(tokenizer_folder, marker, caplog):
    original, _ = both(tokenizer_folder("gemma"), "roles")
    tokenizer, number = HubTokenizer(original), original.convert_tokens_to_ids(marker)
    plain = build(tokenizer, [Example("a", "b")], "c", "d", instruction="e")
    spelled = [f"{letter} {marker}." for letter in "abcde"]
    built = build(tokenizer, [Example(*spelled[:2])], *spelled[2:4], instruction=spelled[4])
    assert (built.prompt + built.target).count(number) == plain.prompt.count(number)
    assert all(text in tokenizer.decode(built.prompt + built.target) for text in spelled)
    assert caplog.text.count("read as plain text") == 1


def test_a_special_token_within_the_vocabulary_stays_text_too(tokenizer_folder):
    tokenizer = load_tokenizer(str(tokenizer_folder("t5")))
    assert tokenizer.encoder_end == (tokenizer.end,)
    assert tokenizer.end not in tokenizer.encode("one</s> two </s>")


@pytest.mark.parametrize("overflow", ["drop_demos", "cut_left"])
@pytest.mark.parametrize(("window", "k"), [(56, 2), (55, 1), (39, 0)])
def test_whole_turns_are_dropped_to_fit(tokenizer_folder, overflow, window, k):
    original, tokenizer = both(tokenizer_folder("smollm2"), None)
    full = len(expected(original, DEMOS, "A pen.", "Rate.")) + 1
    settings = {"instruction": "Rate.", "overflow": overflow, "window": window - 56 + full}
    built = build(tokenizer, DEMOS, "A pen.", **settings)
    assert (built.query.k, built.prompt) == (k, expected(original, DEMOS[:k], "A pen.", "Rate."))


def test_a_long_input_is_cut_within_its_turn(tokenizer_folder):
    _, tokenizer = both(tokenizer_folder("smollm2"), None)
    built = build(
        tokenizer, DEMOS, "word " * 99, instruction="Rate.", template="{input}?", window=40
    )
    text = tokenizer.decode(built.prompt)
    assert text.startswith("<|im_start|>system\nRate.<|im_end|>\n<|im_start|>user\nword")
    assert text.endswith("word?<|im_end|>\n<|im_start|>assistant\n")
    assert len(built.prompt + built.target) <= 40 and built.query.cut_input > 70


@pytest.mark.parametrize(("family", "template"), [("smollm2", None), ("llama", "drops_system")])
def test_training_scores_the_answers_alone(tokenizer_folder, family, template):
    _, tokenizer = both(tokenizer_folder(family), template)
    builder = PromptBuilder(tokenizer, PromptSettings(chat=True))
    rows = [*DEMOS, Example("A user", "assistant")]
    tokens, scored = EpochSamples([TrainTask("t", rows)], builder, "all_outputs", 0, 0)[0]
    text = tokenizer.decode(tokens)
    in_order = sorted(rows, key=lambda row: text.index(row.input))
    answers = tokenizer.decode(tuple(tokens[at] for at in scored))
    assert answers.replace(" ", "") == "".join(row.output for row in in_order)


def test_an_answer_ends_with_the_turn(tokenizer_folder):
    original, tokenizer = both(tokenizer_folder("gemma"), "roles")
    said = tuple(original.encode("\nThe lamp<|end|>bad", add_special_tokens=False))

    def generate(prefix, requests, is_done):
        return [next(said[:n] for n in range(1, 99) if is_done(said[:n]))]

    model = SimpleNamespace(tokenizer=tokenizer, generate=generate, fixed_weights=nullcontext)
    task = EvalTask("t", "free-form", "exact_match", [Example("What?", "The lamp")], [])
    evaluator = Evaluator(model, PromptSettings(chat=True, separator="space"), 9)
    [[row]] = evaluator.predict([Episode(task, 0, (), (0,))])
    assert row.prediction == "The lamp"


def test_a_missing_or_broken_template_is_refused_only_when_asked_for(tokenizer_folder):
    with pytest.raises(ShotcallerError, match="no chat template"):
        template_in_use(tokenizer_folder("pythia"), "pythia", True)
    assert template_in_use(tokenizer_folder("pythia"), "pythia", "auto") is None
    _, tokenizer = both(tokenizer_folder("gemma"), "broken")
    assert PromptBuilder(tokenizer, PromptSettings()).chat is None
    with pytest.raises(ShotcallerError, match=r"set prompt\.chat=false"):
        build(tokenizer, [], "A pen.")


def test_an_unused_template_is_mentioned_once(tokenizer_folder, caplog):
    with caplog.at_level(logging.INFO, "shotcaller"):
        for chat in (True, False, False):
            template_in_use(tokenizer_folder("smollm2"), "a chat model", chat)
    assert caplog.text.count("is not used") == 1


@pytest.mark.slow
def test_losses_and_answers_are_those_of_plain_transformers():
    original = AutoTokenizer.from_pretrained(SMOLLM)
    model = AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=torch.float32)
    instruction, options = "Say whether it is good or bad.", ["good", "rather bad"]
    predictor = shotcaller.Predictor(SMOLLM, chat=True, instruction=instruction, max_new_tokens=6)
    pairs, inputs = [(d.input, d.output) for d in DEMOS], ["The pen skips.", "What a view!"]
    assert predictor._model.facts["shared_prefix"] == "true"
    losses, answers = predictor.losses(inputs, pairs, options), predictor.predict(inputs, pairs)
    for text, found, answer in zip(inputs, losses, answers, strict=True):
        prompt = list(expected(original, DEMOS, text, instruction))
        for option, loss in zip(options, found, strict=True):
            target = original.encode(option, add_special_tokens=False)
            labels = torch.tensor([[-100] * len(prompt) + target])
            with torch.no_grad():
                plain = model(torch.tensor([prompt + target]), labels=labels).loss.item()
            assert loss == pytest.approx(plain, abs=1e-4)
        said = model.generate(torch.tensor([prompt]), max_new_tokens=6, do_sample=False)
        assert answer == original.decode(said[0, len(prompt) :], skip_special_tokens=True).strip()
