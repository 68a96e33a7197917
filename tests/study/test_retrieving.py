"""Candidates that retrieve, in a race."""

import pytest

from tests.learners.conftest import write_encoder, write_tickets
from tests.served.mock import for_rows, query, said, serving


@pytest.mark.slow
def test_they_get_whole_runs_and_a_second_call_sends_nothing(shotcaller, project, monkeypatch):
    monkeypatch.setenv("SHOTCALLER_CACHE", str(project / "cache"))
    words = "suite=single", f"suite.root={write_tickets('tickets.csv')}", "selector.max_runs=4"
    words += "prompt.demonstrations=nearest", f"prompt.encoder={write_encoder('tiny')}"
    with serving() as server:
        server.behave = for_rows(lambda body: said(body, body["messages"][-2]["content"]))
        words += "model=served", "model.name=big", f"model.base_url={server.url}", "prompt.k=1,2"
        done = shotcaller("select", *words)
        assert done.code == 0, done.err
        assert "slice" not in done.err
        sent = len(server.requests)
        assert shotcaller("select", *words).code == 0 and len(server.requests) == sent
    for body in (one.body for one in server.rows):
        assert query(body) not in [turn["content"] for turn in body["messages"][:-1]]
