"""Texts that a model would not see: what is refused, what is counted, and which runs are reused."""

import csv
import subprocess
import sys
from pathlib import Path

import pytest

from shotcaller import Predictor, ShotcallerError
from tests.learners.conftest import TOPICS

T5, PYTHIA = "google/flan-t5-small", "EleutherAI/pythia-14m"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
FILE = ("suite=single", "suite.root=rows.csv")
UNTUNED = (*FILE, "trainer.max_epochs=0")
AS_BEFORE = ("prompt.example_tokens=256", "prompt.balanced=false")


def write(rows, name="rows.csv"):
    with Path(name).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("text", "label"), *rows])


def numbered(text, labels=("good", "bad"), rows=120):
    return [(text.format(number), labels[number % len(labels)]) for number in range(rows)]


@pytest.fixture
def is_reused(plans):
    """Whether a command has the identity that it had under MetaICL's settings."""

    def compare(*words):
        [now], [before] = plans(*words), plans(*words, *AS_BEFORE)
        assert now.name == before.name
        assert (now.recipe == before.recipe) == (now.fingerprint == before.fingerprint)
        return now.fingerprint == before.fingerprint

    return compare


@pytest.mark.slow
def test_only_runs_whose_prompts_change_get_a_new_identity(is_reused):
    write(numbered("Review {} is short."))
    assert is_reused(*UNTUNED)
    assert is_reused(*FILE)
    assert not is_reused(*UNTUNED, "prompt.k=2")
    assert is_reused(*UNTUNED, "prompt.k=1")
    assert not is_reused(*UNTUNED, "prompt.window=64")

    write(numbered("Review {} " + "information " * 40))  # over 256 bytes, but not tokens
    assert is_reused(*UNTUNED)
    write(numbered("Review {} " + "information " * 260))
    assert not is_reused(*UNTUNED, "prompt.k=0")

    write(numbered("Review {} is short."))
    write(numbered("Article {} " + "information " * 260), "long.csv")
    assert not is_reused(*FILE, "train_data=files", "train_data.path=long.csv")
    assert is_reused("train_data=files", "train_data.path=long.csv")  # the starter's protocol


@pytest.mark.slow
@pytest.mark.parametrize("model", ["pythia-14m", "tfidf"])
def test_each_learner_is_shown_every_label(plans, is_reused, model):
    labels = [f"team{number}" for number in range(12)]
    write(numbered("ticket {}", labels, 360), "dev.csv")
    write(numbered("request {}", labels, 360), "test.csv")
    words = f"model={model}", "suite=files", "suite.dev=[dev.csv]", "suite.test=[test.csv]"
    words += ("trainer.max_epochs=0",)
    [plan], [before] = plans(*words), plans(*words, *AS_BEFORE)
    for episode in (*plan.fixed_episodes("test"), *plan.dev_episodes()):
        assert {row.output for row in episode.demos} == set(labels)
    assert not is_reused(*words)
    [task] = plan.suite.test
    assert plan.learner.task_identity(task) != before.learner.task_identity(task) == []


def test_a_doubled_space_is_the_same_candidate_as_a_single_one(plans):
    write(numbered("Review {}."))
    one, two = plans(
        *UNTUNED, "prompt.separator=space", 'prompt.template="{input} So:","{input} So: "'
    )
    assert (two.settings.prompt.template, two.recipe) == ("{input} So:", one.recipe)


@pytest.mark.parametrize("kind", ["lm", "embedding", "encoder", "nli"])
def test_text_that_the_tokenizer_cannot_read_stops(plans, entailer, kind):
    name = {"lm": T5, "nli": entailer}.get(kind, MINILM)
    write(numbered("这把椅子坐着很舒服，价格也便宜{}"))
    with pytest.raises(ShotcallerError, match=r"cannot read the text of rows.*model\.name"):
        plans(*FILE, f"model.name={name}", f"model.kind={kind}")
    plans(*FILE, f"model.name={PYTHIA}")


@pytest.mark.parametrize("kind", ["lm", "embedding"])
def test_inputs_that_differ_only_in_unknown_characters_stop(plans, kind):
    moods = [("😍", "good"), ("😡", "bad")]
    write([(f"the lamp number {n} {mood}", label) for n in range(60) for mood, label in moods])
    with pytest.raises(ShotcallerError, match=r"cannot read the text of rows.*the lamp"):
        plans(*FILE, f"model.name={T5 if kind == 'lm' else MINILM}", f"model.kind={kind}")


@pytest.mark.parametrize("name", [T5, MINILM])
def test_some_unknown_characters_do_not_stop(plans, name):
    write(
        [
            *numbered("Żółw {} był naprawdę świetny 😍😍😍😍😍 {{x}} <3"),
            ("好", "good"),
            ("👍", "bad"),
        ]
    )
    plans(*FILE, f"model.name={name}")


def test_answers_that_the_tokenizer_cannot_write_stop(plans):
    model = f"model.name={T5}"
    write([(f"Compare {number} and 99", f"{number} < 99") for number in range(40)])
    with pytest.raises(
        ShotcallerError, match="cannot write the answers of rows, since it lacks '<'"
    ):
        plans(*FILE, model)
    plans(*FILE, model, r"suite.files.answer_pattern='^\d+'")

    write(numbered("Review {}.", ("好", "坏")))
    with pytest.raises(ShotcallerError, match=r"cannot write the options.*prompt\.labels"):
        plans(*FILE, model)
    plans(*FILE, model, "prompt.labels={好: good, 坏: bad}")


def test_a_predictor_refuses_and_counts_likewise(encoder, caplog):
    demos = [(word, label) for label, words in TOPICS.items() for word in words]
    predictor = Predictor(encoder, kind="embedding")
    predictor.predict(["help " * 30, "help"], demos)
    assert "1 of 2 inputs was cut to fit the model's length" in caplog.text
    with pytest.raises(ShotcallerError, match="cannot read the text, such as 'спасибо'"):
        predictor.predict(["спасибо"], demos[:2])


@pytest.mark.slow
def test_train_says_how_many_test_inputs_were_cut(shotcaller, tickets, encoder):
    texts = [
        " ".join([TOPICS[label][0], *format(at, "08b")]) for at, label in enumerate([*TOPICS] * 20)
    ]
    texts = [text.replace("0", "my my my").replace("1", "is is is") for text in texts]
    write(zip(texts, [*TOPICS] * 20, strict=True))
    done = shotcaller("train", *FILE, f"model.name={encoder}", "model.kind=embedding")
    rows = 20 * len(TOPICS) // 5
    assert f"In rows: {rows} of {rows} inputs were cut" in " ".join(done.err.split())


HOST = """
import logging, os, sys, pytorch_lightning, sklearn.linear_model, torch, shotcaller
from transformers import BertModel, GPTNeoXForCausalLM

def state():
    denormal = (torch.tensor([1e-310], dtype=torch.float64) > 0).item(), float("1e-310") > 0
    levels = logging.getLogger("pytorch_lightning").level, torch.backends.cudnn.benchmark
    return denormal, levels, dict(os.environ), torch.get_rng_state().tolist()

torch.backends.cudnn.benchmark = True
before, demos = state(), [("my help", "is"), ("why today", "the")]
for name, kind in zip(sys.argv[1::2], sys.argv[2::2]):
    shotcaller.Predictor(name, kind=kind).predict(["please"], demos, ["is", "the"])
    assert state() == before, (kind, state()[:2], state()[2].items() ^ before[2].items())
"""


@pytest.mark.slow
def test_a_predictor_leaves_its_host_as_it_was(encoder, entailer, monkeypatch):
    for name in (
        "ONEDNN_PRIMITIVE_CACHE_CAPACITY",
        "LRU_CACHE_CAPACITY",
        "CUBLAS_WORKSPACE_CONFIG",
    ):
        monkeypatch.delenv(name, raising=False)  # which an earlier test may have set
    models = PYTHIA, "lm", encoder, "embedding", encoder, "encoder", entailer, "nli"
    done = subprocess.run([sys.executable, "-c", HOST, *models], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-600:]
