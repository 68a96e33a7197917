import json
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from datasets import Dataset
from transformers import AutoModelForCausalLM, AutoTokenizer

import shotcaller
from shotcaller.learners.files import locate_model
from tests.export.test_inheriting import FORMAT_1

MODEL = "EleutherAI/pythia-14m"
DEMOS = [(land, "in Europe") for land in ("France", "Italy", "Norway", "Greece", "Malta", "Poland")]


@pytest.fixture(scope="module")
def predictor():
    return shotcaller.Predictor(MODEL, k=6, max_new_tokens=3, device="cpu")


def test_losses_and_answers_are_those_of_plain_transformers(predictor):
    tokenizer = AutoTokenizer.from_pretrained(locate_model(MODEL))
    model = AutoModelForCausalLM.from_pretrained(locate_model(MODEL), dtype="float32")
    pieces = [piece for land, place in DEMOS for piece in (f"\n\n\n{land}", f"\n{place}")]
    pieces = [pieces[0].lstrip(), *pieces[1:], "\n\n\nSpain"]
    prompt = [token for piece in pieces for token in tokenizer.encode(piece)]
    options, expected = ["Madrid", "in Europe", "a small town"], []
    for option in options:
        target = tokenizer.encode("\n" + option)
        labels = torch.tensor([[-100] * len(prompt) + target])
        expected.append(model(torch.tensor([prompt + target]), labels=labels).loss.item())
    assert predictor.losses(["Spain"], DEMOS, options) == [pytest.approx(expected, abs=5e-3)]
    assert predictor.predict(["Spain"], DEMOS, options) == [options[np.argmin(expected)]]

    prompt += tokenizer.encode("\n")
    written = model.generate(torch.tensor([prompt]), max_new_tokens=3, do_sample=False)
    answer = tokenizer.decode(written[0, len(prompt) :]).split("\n")[0].strip()
    assert answer
    assert predictor.predict(["Spain"], DEMOS) == [answer]


def test_rows_come_in_any_usual_form(predictor):
    inputs, options = ["Spain", "Peru"], ["Madrid", "Lima"]
    expected = predictor.losses(inputs, DEMOS, options)
    rows = ({"task": "capitals", "input": text, "output": answer} for text, answer in DEMOS)
    assert predictor.losses(iter(inputs), rows, [options, options]) == expected
    assert predictor.losses(np.array(inputs), np.array(DEMOS), np.array(options)) == expected
    assert predictor.predict([], DEMOS, options) == []
    assert predictor.predict(inputs, DEMOS, [["Lima"], []]) == [
        "Lima",
        *predictor.predict(["Peru"], DEMOS),
    ]


def test_a_table_stands_for_its_rows(predictor):
    inputs, options = ["Spain", "Peru", "Chad"], ["Madrid", "Lima"]
    expected = predictor.losses(inputs, DEMOS, options)
    demos = dict(zip(("input", "output"), map(list, zip(*DEMOS, strict=True)), strict=True))
    for table in (pd.DataFrame, pa.table, Dataset.from_dict):
        for columns in ({"text": inputs}, {"id": [1, 2, 3], "input": inputs}):
            assert predictor.losses(table(columns), table(demos), options) == expected
        with pytest.raises(shotcaller.ShotcallerError, match="table with the columns a"):
            predictor.predict(table({"a": inputs, "b": inputs}), DEMOS, options)
        with pytest.raises(shotcaller.ShotcallerError, match="name its columns input and output"):
            predictor.predict(inputs, table({"label": inputs, "text": inputs}), options)
    assert predictor.losses(pd.Series(inputs, index=[7, 8, 9]), DEMOS, options) == expected


def test_demonstrations_sorted_by_label_show_each_label_in_turn(predictor):
    labels = ["red", "green", "blue"]
    many = [(f"{label} thing {number}", label) for label in labels for number in range(20)]
    shown = [many[at] for at in (0, 20, 40, 1, 21, 41)]
    assert predictor.losses(["sky"], many, labels) == predictor.losses(["sky"], shown, labels)
    as_given = shotcaller.Predictor(MODEL, k=6, device="cpu", balanced=False)
    assert as_given.losses(["sky"], many, labels) == predictor.losses(["sky"], many[:6], labels)


def test_a_folder_of_an_earlier_release_keeps_its_cut_and_its_first_demonstrations(tmp_path):
    folder = shutil.copytree(locate_model(MODEL), tmp_path / "exported")
    manifest = FORMAT_1 | {"prompt": {"k": 2, "example_tokens": 256}, "precision": "float32"}
    (folder / "shotcaller.json").write_text(json.dumps(manifest))
    old, labels = shotcaller.Predictor(folder, device="cpu"), ["red", "blue"]
    many, long = [("rose", "red"), ("ruby", "red"), ("sea", "blue")], "Spain " * 300
    assert old.losses([long + "sky"], many, labels) == old.losses([long], many[:2], labels)


def test_nothing_is_left_out_in_silence(predictor, caplog):
    expected = predictor.losses(["Spain"], DEMOS, ["Madrid"])
    assert not caplog.text
    assert predictor.losses(["Spain"], [*DEMOS, ("Peru", "in Europe")], ["Madrid"]) == expected
    assert "Only 6 of 7" in caplog.text
    predictor.predict(["Spain " * 300, "Spain " * 1100], DEMOS, ["Madrid"])
    assert "1 of 2 inputs was cut to fit prompt.window=1024" in caplog.text
    shotcaller.Predictor(MODEL, window=8).predict(["Spain"], DEMOS, ["Madrid"])
    assert "window=8" in caplog.text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("Spain", DEMOS), "inputs must be a list, not a str"),
        (([float("nan")], DEMOS), "inputs must be text, and nan is not"),
        ((["a"], dict(DEMOS)), "demonstrations must be a list, not a dict"),
        ((["a"], ["ab"]), "a demonstration must be a list"),
        ((["a"], [("a", 1)]), "must be text, and 1 is not"),
        ((["a"], [{"text": "a", "label": "b"}]), "is not a demonstration"),
        ((["a"], DEMOS, "yes"), "options must be a list"),
        ((["a"], DEMOS, {"yes", "no"}), "options must be a list, not a set"),
        ((["a"], DEMOS, [0, 1]), "options must be text"),
        ((["a"], DEMOS, [["x"], ["y"]]), "2 lists of options for 1 inputs"),
    ],
)
def test_bad_rows_are_explained(predictor, arguments, message):
    with pytest.raises(shotcaller.ShotcallerError, match=message):
        predictor.predict(*arguments)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"shots": 4}, "shots is not a setting"),
        ({"k": -1}, "k=-1 is not possible"),
        ({"method": "noisy"}, "method='noisy' is not possible"),
        ({"device": "tpu"}, "device=tpu is unknown"),
    ],
)
def test_bad_settings_are_explained(settings, message):
    with pytest.raises(shotcaller.ShotcallerError, match=message):
        shotcaller.Predictor(MODEL, **settings)


def test_importing_the_package_loads_nothing_heavy():
    program = "import shotcaller, sys; assert 'Predictor' in dir(shotcaller); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"torch", "transformers", "numpy", "mlflow"} & set(modules)
