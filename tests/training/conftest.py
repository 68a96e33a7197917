import json
import shutil
import string
import tempfile
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest
import torch
import transformers as hf
from safetensors.torch import load_file
from tokenizers.pre_tokenizers import ByteLevel

from shotcaller.commands.config.validating import validate
from shotcaller.errors import GoneError
from shotcaller.learners.tuning import ranks
from shotcaller.runs.planner import Planner
from shotcaller.runs.settings import RunSettings
from shotcaller.store.run_log import RunLog


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """Makes the folder of a small random GPT-2 that reads bytes."""

    @cache
    def make(dropout=0.1):
        folder = tmp_path_factory.mktemp("tiny")
        words = ["<|endoftext|>", *sorted(ByteLevel.alphabet())]
        vocabulary = {word: index for index, word in enumerate(words)}
        hf.GPT2Tokenizer(vocab=vocabulary, merges=[]).save_pretrained(folder)
        rates = dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop"], dropout)
        config = hf.GPT2Config(
            vocab_size=257, n_embd=16, n_layer=1, n_head=2, eos_token_id=0, bos_token_id=0, **rates
        )
        torch.manual_seed(0)
        hf.GPT2LMHeadModel(config).save_pretrained(folder)
        return folder

    return make


@pytest.fixture(scope="session")
def tiny_t5(tmp_path_factory):
    """Makes the folder of a small random T5, whose output layer is tied or, as in Flan-T5, not."""

    @cache
    def make(tied=False):
        folder = tmp_path_factory.mktemp("tiny-t5")
        letters = [(letter, -1.0) for letter in "▁" + string.ascii_letters + string.digits + ".,?"]
        special = [(token, 0.0) for token in ("<pad>", "</s>", "<unk>")]
        hf.T5Tokenizer(vocab=special + letters, extra_ids=0).save_pretrained(folder)
        sizes = {"vocab_size": 72, "d_model": 16, "d_kv": 8, "d_ff": 32, "num_layers": 1}
        config = hf.T5Config(
            **sizes,
            num_heads=2,
            dropout_rate=0.0,
            decoder_start_token_id=0,
            tie_word_embeddings=tied,
        )
        torch.manual_seed(0)
        model = hf.T5ForConditionalGeneration(config)
        if not tied:
            model.lm_head.weight = torch.nn.Parameter(torch.randn(72, 16) / 4)
        model.save_pretrained(folder)
        return folder

    return make


@pytest.fixture(scope="session")
def plan_of(tiny_model):
    """Plans a run of three short epochs, each of which saves its state."""
    planner = Planner()

    def plan(dropout=0.1, lr=1e-2, model=None, **trainer):
        config = {
            "model": {"name": str(model or tiny_model(dropout)), "device": "cpu"},
            "train_data": {"max_tasks": 1, "max_rows": 5},
            "prompt": {"k": 1},
            "optim": {"lr": lr, "schedule": "linear", "warmup_steps": 2},
            "trainer": {"max_epochs": 3, "save_every_seconds": 0, **trainer},
            "eval": {"max_rows": 4, "demo_seeds": [100, 13], "max_new_tokens": 2},
        }
        settings = validate(RunSettings, config)
        suite = replace(
            settings.suite,
            dev=("starter-review_sentiment", "starter-news_topic", "starter-answer_type"),
            test=("starter-emotion", "starter-past_tense"),
        )
        return planner.training(replace(settings, suite=suite))

    return plan


class Killed(BaseException):
    pass


class FolderLog(RunLog):
    """A run in the least helpful store: files come and go one by one, and each can be the last.

    It is killed when `lives` changes have been made.
    """

    Killed = Killed

    def __init__(self, root, lives=-1):
        self.root, self.lives, self.changes = root, lives, 0
        self.tensor_files = []  # each one written, in order
        root.mkdir(exist_ok=True)

    def _change(self):
        if self.changes == self.lives:
            raise Killed
        self.changes += 1

    def _append(self, name, value):
        if ranks.rank() == 0:
            with (self.root / name).open("a") as file:
                print(json.dumps(value), file=file)

    def _lines(self, name):
        path = self.root / name
        return map(json.loads, path.read_text().splitlines() if path.exists() else [])

    def tags(self, tags):
        if tags:  # a real log makes no call for none
            self._change()
            self._append("tags", tags)

    def tag(self, key):
        return {k: v for tags in self._lines("tags") for k, v in tags.items()}.get(key)

    def metrics(self, values, step=0):
        self._append("metrics", [values, step])

    def text(self, name, text):
        self._append("texts", [name, text])

    @contextmanager
    def writing(self, name):
        with tempfile.TemporaryDirectory() as draft:
            yield Path(draft)
            self.remove(name)
            (self.root / name).mkdir(parents=True)
            for file in sorted(Path(draft).glob("*.safetensors")):
                (self.root / name / file.name).write_bytes(file.read_bytes()[:100])
                self.tensor_files.append(f"{name}/{file.stem}".removeprefix("resume/"))
                self._change()
            shutil.copytree(draft, self.root / name, dirs_exist_ok=True)

    @contextmanager
    def reading(self, name):
        if not (self.root / name).exists():
            raise GoneError(f"{name} is gone")
        yield self.root / name

    def remove(self, name):
        self._change()
        shutil.rmtree(self.root / name, ignore_errors=True)
        (self.root / name).unlink(missing_ok=True)

    def history(self):
        """Every value that was logged for each metric and step."""
        found = defaultdict(list)
        for values, step in self._lines("metrics"):
            for name, value in values.items():
                found[name, step].append(value)
        return found

    def predictions_kept(self):
        return {name: text for name, text in self._lines("texts") if name.endswith(".jsonl")}

    def weights(self, file="checkpoint/model.safetensors"):
        return load_file(self.root / file)

    def outcome(self):
        """All that a finished run leaves, in a form that is equal only if every bit is."""
        weights = {
            str(path.relative_to(self.root)): path.read_bytes()
            for path in self.root.rglob("*.safetensors")
        }
        metrics = {key: set(values) for key, values in self.history().items()}
        return metrics, self.predictions_kept(), weights


@pytest.fixture
def log_of(tmp_path):
    return lambda name, lives=-1: FolderLog(tmp_path / name, lives)
