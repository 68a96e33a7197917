"""Whole commands on a mock server, none of whose processes may import torch."""

import json
import sys
from pathlib import Path

import pytest

from shotcaller import Predictor
from tests.served.asking import DATA
from tests.served.mock import for_rows, plain, query, said, serving

pytestmark = pytest.mark.usefixtures("no_torch")

KEY = "not-a-real-key-0123456789"
PRICES = ("model.input_price=200", "model.output_price=1000")


@pytest.mark.slow
def test_eval_names_the_host_shows_the_misses_and_keeps_no_key(
    shotcaller, server, served, project, monkeypatch
):
    monkeypatch.setenv("MY_KEY", KEY)
    server.behave = lambda body: said(body, "Hm") if "Rome" in query(body) else plain(body)
    done = shotcaller("eval", *served, *PRICES, "model.api_key_env=MY_KEY")
    assert done.code == 0, done.err
    assert f"go to {server.host}, with the key in MY_KEY" in done.err.splitlines()[0]
    unmatched = sum("Rome" in query(one.body) for one in server.rows)
    assert done.result["misses"] == {"unmatched": unmatched}
    assert f"{unmatched} of {len(server.rows)} replies gave no answer" in done.err
    tokens = sum(one.reply["usage"]["prompt_tokens"] for one in server.rows)
    assert done.result["usage"]["input_tokens"] == tokens
    stored = b"".join(path.read_bytes() for path in project.rglob("*") if path.is_file())
    assert KEY.encode() not in stored + (done.out + done.err).encode()

    with serving() as other:  # a logged run hands down neither the key nor its variable
        moved = f"model.run={done.result['run_id']}", f"model.base_url={other.url}"
        assert shotcaller("eval", *moved).result["mean"] == 1
        assert {one.headers["authorization"] for one in other.requests} == {None}


def test_a_dry_run_sends_nothing_and_foresees_the_bill(shotcaller, server, served):
    foreseen = shotcaller("eval", *served, *PRICES, "dry_run=true")
    assert server.requests == [] and "The bill would be about" in foreseen.out
    paid = shotcaller("eval", *served, *PRICES).result["usage"]
    assert foreseen.result["usage"]["requests"] == paid["requests"] == len(server.rows)
    # The mock counts words, and no tokens between the turns.
    assert paid["spent"] < foreseen.result["usage"]["spent"] < 2.5 * paid["spent"]
    again = shotcaller("eval", *served, *PRICES, "dry_run=true").result["usage"]
    assert (again["spent"], again["cost"]) == (0, pytest.approx(paid["cost"]))


@pytest.mark.slow
def test_it_races_on_slices_and_beside_a_local_learner_and_is_handed_over(
    shotcaller, server, served
):
    def behave(body):  # without demonstrations it is lost
        return plain(body) if len(body["messages"]) > 2 else said(body, "Pardon?")

    server.behave = for_rows(behave)
    field = *DATA, "model=served,tfidf", f"model.base_url={server.url}", "prompt.k=0,4", *PRICES
    field += "train_data.max_rows=2", "suite.files.metric=accuracy", "selector.slice_rows=4"
    field += ("selector.max_runs=6",)
    foreseen = shotcaller("select", *field, "dry_run=true")
    assert server.requests == [] and foreseen.result["usage"]["spent"] > 0
    assert foreseen.result["winners_cost"] > 0
    done = shotcaller("select", *field)
    assert done.code == 0, done.err
    assert done.result["best"] == "served prompt.k=4"
    assert "on slices" in done.err and "replies gave no answer" in done.err
    assert done.err.count("go to 127.0.0.1") == 1
    asked = [json.dumps(one.body) for one in server.rows]
    assert len(asked) == len(set(asked))

    sent = len(server.requests)
    assert shotcaller("select", *field).result["best"] == done.result["best"]
    assert len(server.requests) == sent
    for command in ("report", "compare"):
        assert shotcaller(command).code == 0
    labelled = shotcaller("predict", "path=films.csv")
    assert labelled.result["labels"] == {"negative": 50, "positive": 50}
    assert f"go to {server.host}" in labelled.err
    assert len(server.requests) - sent < 100  # the cache has the Test rows

    assert shotcaller("export", "rows=true").code == 0
    assert Predictor("out").predict(["so good", "so bad"]) == ["positive", "negative"]
    assert (
        "openai==" in (needs := Path("out/requirements.txt").read_text()) and "torch" not in needs
    )
    Path("out").rename("winner")
    assert shotcaller("eval", *DATA, "model.name=winner").result["mean"] == 1


@pytest.mark.parametrize(
    ("words", "remedy"),
    [
        (["model.base_url=null"], "add model.base_url=URL"),
        (["model.api_key_env=NOT_SET"], "the variable NOT_SET holds no key"),
        (["model.input_price=1"], "give both"),
        (["model.arguments.request.stream=true"], "further fields of a request"),
        (["prompt.labels={good:great}"], "which is not a label"),
    ],
)
def test_bad_settings_are_refused_before_any_request(shotcaller, server, served, words, remedy):
    keys = {word.partition("=")[0] for word in words}
    done = shotcaller("eval", *(w for w in served if w.partition("=")[0] not in keys), *words)
    assert (done.code, server.requests) == (1, []) and remedy in done.err


def test_the_missing_extra_is_named(shotcaller, served, monkeypatch):
    monkeypatch.setitem(sys.modules, "openai", None)
    assert "pip install '.[served]'" in shotcaller("eval", *served).err
