"""A small made-up data set, and tiny random models that know its words."""

import csv
import json
import logging
import random
from pathlib import Path

import pytest

from shotcaller.commands.config.composing import Composer
from shotcaller.commands.config.jobs import checked_jobs
from shotcaller.runs.planner import Planner

TOPICS = {
    "card_fee": ["card", "fee", "charge", "bank"],
    "late_parcel": ["late", "parcel", "box", "courier"],
    "login": ["login", "password", "account", "locked"],
}
FILLERS = ["my", "the", "is", "why", "again", "today", "please", "help"]
WORDS = [*FILLERS, *(word for words in TOPICS.values() for word in words), "this", "example", "."]


def write_tickets(path, rows=120, seed=0, topics=TOPICS):
    """Each text has one word of its topic and four of any, so that no learner is always right."""
    rng, texts = random.Random(seed), {}
    while len(texts) < rows:
        label = list(topics)[len(texts) % len(topics)]
        words = rng.choices(topics[label], k=1) + rng.choices(WORDS[:-3], k=4)
        texts.setdefault(" ".join(rng.sample(words, len(words))), label)
    with Path(path).open("w", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *texts.items()])
    return path


def write_encoder(folder, labels=None, dropout=0.1):
    """A BERT without a head, or with one for these labels."""
    import torch  # noqa: PLC0415
    import transformers as hf  # noqa: PLC0415

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = hf.BertConfig(
        vocab_size=len(words),
        intermediate_size=16,
        max_position_embeddings=24,
        initializer_range=0.3,
        **sizes,
    )
    config.hidden_dropout_prob = config.attention_probs_dropout_prob = dropout
    if labels:
        config.id2label = dict(enumerate(labels))
        config.label2id = {label: at for at, label in enumerate(labels)}
    torch.manual_seed(0)
    (hf.BertForSequenceClassification if labels else hf.BertModel)(config).save_pretrained(folder)
    hf.BertTokenizer({word: at for at, word in enumerate(words)}).save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    return write_encoder(tmp_path_factory.mktemp("models") / "tiny-bert")


@pytest.fixture(scope="session")
def entailer(tmp_path_factory):
    labels = ("contradiction", "neutral", "entailment")
    return write_encoder(tmp_path_factory.mktemp("models") / "tiny-mnli", labels)


@pytest.fixture
def tickets(project, monkeypatch):
    """The settings of one data set in the working folder, with an empty cache."""
    monkeypatch.setenv("SHOTCALLER_CACHE", str(project / "cache"))
    write_tickets(project / "tickets.csv")
    return "suite=single", "suite.root=tickets.csv"


@pytest.fixture
def plans(project, monkeypatch):
    """The plans of a command's points."""
    monkeypatch.setattr(logging.getLogger("shotcaller"), "propagate", True)

    def plan(*words, command="train"):
        with Composer("config") as composer:
            jobs = checked_jobs(command, composer.sweep(words), None)
        planner = Planner()
        make = planner.evaluation if command == "eval" else planner.training
        return [make(job.settings) for job in jobs]

    return plan


def files_of(run_id):
    return Path("mlruns/artifacts", run_id, "artifacts")


def predictions_of(run_id, split="test"):
    lines = (files_of(run_id) / "predictions" / f"{split}.jsonl").read_text().splitlines()
    return list(map(json.loads, lines))
