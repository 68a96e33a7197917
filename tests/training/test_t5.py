"""T5 from a row's text to its loss, its training, and its export."""

import json
from pathlib import Path

import pytest
import torch
import transformers as hf

from shotcaller import Predictor
from shotcaller.errors import ShotcallerError
from tests.training.test_resuming import kill_after, train

DEMOS = [("A fine film.", "good"), ("Dull and long.", "bad")]
SHOWN = "A fine film.\ngood\n\n\nDull and long.\nbad\n\n\n"
TEXT, OPTIONS = "I left early.", ["good", "not at all good"]


def loss_by_transformers(name):
    """The loss of a target's own tokens, after a prompt that is tokenised as a whole."""
    tokenizer = hf.AutoTokenizer.from_pretrained(name)
    model = hf.AutoModelForSeq2SeqLM.from_pretrained(name, dtype=torch.float32)

    def loss(prompt, target):
        labels = tokenizer(target, add_special_tokens=False, return_tensors="pt").input_ids
        return model(**tokenizer(prompt, return_tensors="pt"), labels=labels).loss.item()

    return loss


@pytest.mark.parametrize(
    "name", ["tiny", pytest.param("google/flan-t5-small", marks=pytest.mark.slow)]
)
def test_direct_pmi_and_channel_losses_equal_transformers_own(name, tiny_t5):
    name = tiny_t5() if name == "tiny" else name
    loss = loss_by_transformers(name)
    reversed_demos = "good\nA fine film.\n\n\nbad\nDull and long.\n\n\n"
    expected = {
        "direct": [loss(SHOWN + TEXT, option) for option in OPTIONS],
        "pmi": [loss(SHOWN + TEXT, option) - loss(SHOWN + "N/A", option) for option in OPTIONS],
        "channel": [loss(reversed_demos + option, TEXT) for option in OPTIONS],
    }
    for method, losses in expected.items():
        [ours] = Predictor(name, method=method).losses([TEXT], DEMOS, OPTIONS)
        assert ours == pytest.approx(losses, abs=1e-4)


@pytest.mark.slow
def test_flan_t5_generates_what_transformers_does():
    name, questions = "google/flan-t5-small", ["Translate to German: Good morning.", "Is ice cold?"]
    tokenizer = hf.AutoTokenizer.from_pretrained(name)
    generated = hf.AutoModelForSeq2SeqLM.from_pretrained(name).generate(
        **tokenizer(questions, padding=True, return_tensors="pt"), max_new_tokens=32
    )
    expected = tokenizer.batch_decode(generated, skip_special_tokens=True)
    assert Predictor(name).predict(questions) == expected


def test_options_that_the_tokenizer_cannot_tell_apart_stop_or_if_rare_are_warned_of(
    tiny_t5, caplog
):
    predictor = Predictor(tiny_t5())
    with pytest.raises(ShotcallerError, match="cannot write the options '好' and '坏'"):
        predictor.predict([TEXT], DEMOS, ["好", "坏"])
    predictor.predict([TEXT] * 21, DEMOS, [["好", "坏"], *[["good", "bad"]] * 20])
    assert "the same tokens" in caplog.text


@pytest.mark.parametrize(
    ("tied", "trainer"),
    [
        (False, {}),
        pytest.param(True, {}, marks=pytest.mark.slow),
        pytest.param(
            False, {"lora_rank": 2, "gradient_checkpointing": True}, marks=pytest.mark.slow
        ),
    ],
)
def test_five_epochs_resume_to_the_same_bits_and_leave_the_model_that_was_scored(
    plan_of, log_of, tiny_t5, tied, trainer
):
    plan = plan_of(model=tiny_t5(tied), max_epochs=5, batch_size=2, **trainer)
    kill_after(2, plan, log_of("run"))
    run = train(plan, log_of("run"))
    assert run.outcome() == train(plan, log_of("calm")).outcome()
    assert run.history()["train/loss", 15] < run.history()["train/loss", 3]

    assert run.weights().keys() == run.weights(tiny_t5(tied) / "model.safetensors").keys()
    config = json.loads((run.root / "checkpoint/config.json").read_text())
    assert config["tie_word_embeddings"] is tied
    again = plan.learner.load(run.root / "checkpoint").score(plan.dev_episodes())
    logged = run.predictions_kept()["predictions/dev.jsonl"].splitlines()
    for ours, theirs in zip(again.prediction_lines(), logged, strict=True):
        assert json.loads(ours)["losses"] == pytest.approx(json.loads(theirs)["losses"], abs=1e-4)


def test_a_loss_on_the_demonstrations_is_refused_when_planning(plan_of, tiny_t5):
    with pytest.raises(ShotcallerError, match=r"set trainer\.loss_on=query"):
        plan_of(model=tiny_t5(), loss_on="all_outputs")


@pytest.mark.slow
def test_one_sweep_holds_both_kinds_and_t5_is_exported(shotcaller, tiny_model, tiny_t5):
    suite = ["suite.dev=[starter-news_topic]", "suite.test=[starter-emotion,starter-past_tense]"]
    sweep = ["-m", f"model.name={tiny_model()},{tiny_t5()}", "debug=quick", "prompt.k=0", *suite]
    done = shotcaller("train", *sweep)
    assert done.code == 0, done.err
    _, t5 = done.result["runs"]
    assert shotcaller("export", f"run={t5['run_id']}", "out=model").code == 0
    assert "AutoModelForSeq2SeqLM.from_pretrained" in Path("model/README.md").read_text()
    loss = loss_by_transformers("model")
    [ours] = Predictor("model").losses([TEXT], [], OPTIONS)
    assert ours == pytest.approx([loss(TEXT, option) for option in OPTIONS], abs=1e-4)
    assert ours != pytest.approx(Predictor(tiny_t5()).losses([TEXT], [], OPTIONS)[0], abs=1e-4)
