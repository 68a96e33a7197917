"""Labelling new rows with a model whose server wants a key."""

import pytest

from shotcaller import Predictor
from tests.served.asking import DATA
from tests.served.mock import plain, query, said

pytestmark = pytest.mark.usefixtures("no_torch")


@pytest.mark.slow
def test_predict_takes_the_key_again_and_counts_the_rows_without_an_answer(
    shotcaller, server, served, monkeypatch
):
    monkeypatch.setenv("MY_KEY", "not-a-real-key")
    server.behave = lambda body: said(body, "Hm") if "Rome" in query(body) else plain(body)
    key = "model.api_key_env=MY_KEY"
    run = shotcaller("eval", *served, key).result["run_id"]
    done = shotcaller("predict", f"run={run}", "path=films.csv", key)
    assert (done.result["rows"], done.result["unanswered"]) == (100, 10)
    assert {one.headers["authorization"] for one in server.requests} == {"Bearer not-a-real-key"}


def test_a_predictor_needs_no_export(server):
    predictor = Predictor("big", kind="served", base_url=server.url)
    assert predictor.predict(["so good"], options=["negative", "positive"]) == ["positive"]


def test_an_address_without_a_served_model_is_refused(shotcaller, server, served):
    done = shotcaller("eval", *DATA, "model=tfidf", f"model.base_url={server.url}")
    assert done.code == 1 and "add model=served" in done.err
