import json
from dataclasses import asdict
from pathlib import Path

import pytest
import yaml
from transformers import AutoTokenizer

from shotcaller.data.files.settings import FileSettings
from tests.data.reading import read_eval_tasks

REVIEWS = "Review;Stars;Split\nLoved it;5;train\nDull;1;train\nA fine film, truly;5;test\n"
COLUMNS = ("path=reviews.csv", "input=review", "output=stars", "labels={1:bad,5:good}")
NO_TOKENIZER = "model.name=/no/such/model"


def test_the_defaults_are_those_of_the_settings():
    config = yaml.safe_load((Path(__file__).parents[3] / "conf/tasks.yaml").read_text())
    assert asdict(FileSettings()).items() <= config.items()


def test_it_shows_what_was_understood(shotcaller, save):
    save("reviews.csv", REVIEWS)
    run = shotcaller("tasks", *COLUMNS, "prompt.k=0")
    task = run.result["details"]["reviews"]
    assert (run.result["tasks"], run.result["rows"], task["pool"], task["scored"]) == (1, 3, 2, 1)
    assert "classification  macro_f1" in run.out
    assert "Labels of reviews: bad (1), good (2)" in run.out
    assert "\nA fine film, truly\ngood\n" in run.out
    encode = AutoTokenizer.from_pretrained("EleutherAI/pythia-14m").encode
    length = len(encode("A fine film, truly"))
    assert task["tokens"]["input"]["max"] == length
    assert task["tokens"]["prompt"]["max"] == length + len(encode("\ngood"))


def test_without_a_tokenizer_the_rest_is_shown(shotcaller, save):
    save("reviews.csv", REVIEWS)
    run = shotcaller("tasks", *COLUMNS, NO_TOKENIZER, "prompt=channel")
    assert "No token lengths" in run.err
    assert "bad\nDull\n\n\n" in run.out
    assert "\n\n\ngood\nA fine film, truly\n" in run.out


def test_the_written_file_keeps_the_splits(shotcaller, save):
    path = save("reviews.csv", REVIEWS)
    shotcaller("tasks", *COLUMNS, NO_TOKENIZER)
    settings = FileSettings(input="review", output="stars", labels={1: "bad", 5: "good"})
    written = Path("out/tasks.jsonl")
    assert read_eval_tasks(written, FileSettings()) == read_eval_tasks(path, settings)
    assert json.loads(written.read_text().splitlines()[0]) == {
        "task": "reviews",
        "input": "Loved it",
        "output": "good",
        "options": ["bad", "good"],
        "split": "train",
        "source": "reviews.csv",
    }


def test_a_folder_in_metaicls_layout(shotcaller, folder):
    folder.add("first")
    folder.add("second", options=())
    folder.write("third", "16384_100_train", folder.rows("third", "train", 4))
    run = shotcaller("tasks", f"path={folder.root}", "show=second", NO_TOKENIZER)
    found = {name: (t["kind"], t["rows"], t["pool"]) for name, t in run.result["details"].items()}
    assert found == {
        "first": ("classification", 18, 8),
        "second": ("free-form", 18, 8),
        "third": ("classification", 4, 2),
    }
    assert "A prompt of second, with 8 demonstrations" in run.out


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ((), "Say where the tasks are"),
        (("path=absent.csv",), "absent.csv does not exist"),
        (("path=reviews.csv",), "reviews.csv, line 2: there is no input column"),
        ((*COLUMNS, "show=review"), "did you mean reviews?"),
        (("path=.",), "choose a folder outside it"),
    ],
)
def test_faults_take_one_line(shotcaller, save, words, message):
    save("reviews.csv", REVIEWS)
    run = shotcaller("tasks", *words)
    assert run.code != 0
    assert message in run.err
    assert len(run.err.splitlines()) == 1


@pytest.mark.parametrize(
    "words", [("tasks", *COLUMNS, NO_TOKENIZER), ("tables", "path=reviews.csv")]
)
def test_only_an_earlier_output_is_replaced(shotcaller, save, words):
    save("reviews.csv", REVIEWS)
    assert shotcaller("tasks", *COLUMNS, NO_TOKENIZER, "out=.").code == 0
    assert shotcaller(*words, "out=.").code == 0
    mine = '{"task": "mine", "input": "a", "output": "b", "options": []}\n'
    Path("tasks.jsonl").write_text(mine)
    assert "would be overwritten" in shotcaller(*words, "out=.").err
    assert Path("tasks.jsonl").read_text() == mine
