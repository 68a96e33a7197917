import subprocess
import sys

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import shotcaller
from shotcaller.learners.files import locate_model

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


def test_nothing_is_left_out_in_silence(predictor, caplog):
    expected = predictor.losses(["Spain"], DEMOS, ["Madrid"])
    assert not caplog.text
    assert predictor.losses(["Spain"], [*DEMOS, ("Peru", "Lima")], ["Madrid"]) == expected
    assert "first 6 of 7" in caplog.text
    predictor.predict(["Spain " * 300], DEMOS, ["Madrid"])
    assert "example_tokens=256" in caplog.text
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
