"""A selection's cap on spending, and the cost in its verdict, against the mock's own count."""

import pytest

from tests.served.mock import for_rows, said

pytestmark = pytest.mark.usefixtures("no_torch")

RACE = (
    "prompt.k=0,2",
    "selector.tolerance=0",
    "selector.min_runs=99",
    "suite.files.metric=accuracy",
)
PRICES = ("model.input_price=1000", "model.output_price=1000")  # a thousandth for each token


def bill(requests):
    return sum(sum(one.reply.get("usage", {}).values()) for one in requests) / 1000


@pytest.mark.slow
def test_the_cap_stops_a_selection_with_its_verdict_so_far(shotcaller, served, server):
    assert "needs the prices" in shotcaller("select", *served, *RACE, "selector.max_cost=9").err

    none = shotcaller("select", *served, *RACE, *PRICES, "selector.max_cost=0.01")
    assert (none.code, none.result["stop_reason"], none.result["best"]) == (0, "cost_limit", None)
    assert not server.requests

    done = shotcaller("select", *served, *RACE, *PRICES, "selector.max_cost=8")
    assert (done.code, done.result["stop_reason"]) == (0, "cost_limit")
    assert done.result["best"] and not done.result["guaranteed"]
    assert "The cap on spending allows no" in done.out and "Cost/1k rows" in done.out
    assert 4 < bill(server.requests) <= 8
    assert done.result["spent"] == pytest.approx(bill(server.requests))


@pytest.mark.slow
def test_the_cost_of_logged_work_follows_the_prices_of_this_command(shotcaller, served, server):
    words = *served, "prompt.k=0,2", "selector=paired", "selector.budget=2", "eval.score_test=false"
    assert shotcaller("select", *words).result["candidates"][0]["cost_per_1000_rows"] is None
    again = shotcaller("select", *words, *PRICES).result
    assert again["runs_launched"] == 0
    costs = [candidate["cost_per_1000_rows"] for candidate in again["candidates"]]
    assert sum(costs) / 2 == pytest.approx(1000 * bill(server.rows) / len(server.rows))


@pytest.mark.slow
def test_the_verdict_counts_replies_that_match_no_label(shotcaller, served, server):
    server.behave = for_rows(lambda body: said(body, "Who can say?"))
    words = *served, "prompt.k=0,2", "selector.max_runs=2", "eval.score_test=false"
    shotcaller("select", *words)
    reused = shotcaller("select", *words)
    assert [candidate["unanswered"] for candidate in reused.result["candidates"]] == [1, 1]
    assert reused.err.count("100% of the replies of") == 2
