"""A wrong key or a spent quota ends the command, and is no candidate's failure."""

import pytest

from tests.served.mock import error, for_rows, plain

pytestmark = pytest.mark.usefixtures("no_torch")

QUOTA = error(429, "You exceeded your current quota.", "insufficient_quota")


def test_a_wrong_key_stops_a_sweep_at_its_first_request(shotcaller, server, served):
    server.behave = lambda body: error(401, "Invalid key")
    done = shotcaller("eval", "-m", *served, "prompt.k=0,2,4")
    assert (done.code, len(server.requests)) == (1, 1)
    assert "wants a key" in done.err.splitlines()[-1]


@pytest.mark.slow
@pytest.mark.parametrize("selector", ["race", "paired"])  # on slices, and on whole runs
def test_a_spent_quota_stops_a_selection_which_then_goes_on(shotcaller, server, served, selector):
    server.behave = for_rows(lambda body: QUOTA if len(server.rows) > 40 else plain(body))
    field = *served, "prompt.k=2,4", "model.concurrency=1", f"selector={selector}"
    field += "suite.files.metric=accuracy", "selector.max_runs=4", "selector.slice_rows=4"
    done = shotcaller("select", *field)
    assert (done.code, len(server.rows)) == (1, 41)
    assert "quota is used up" in done.err.splitlines()[-1]
    server.behave = plain
    done = shotcaller("select", *field)
    assert (done.code, done.result["runs_failed"]) == (0, 0)
