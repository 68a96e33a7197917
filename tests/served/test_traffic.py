"""Concurrency, pauses, what stops the work, the cache, the bill and the keys."""

import socket
import threading
import time
from dataclasses import replace
from email.utils import formatdate

import pytest

from shotcaller.errors import HaltError, ShotcallerError
from shotcaller.learners.served.connection import _retry_after
from shotcaller.learners.served.endpoint import Endpoint
from shotcaller.learners.settings import ModelSettings
from tests.served.asking import episode, learner, rows, score
from tests.served.mock import error, for_rows, plain, query, serving

KEY = "not-a-real-key-0123456789"
PRICES = {"input_price": 2, "output_price": 10}
QUOTA = error(429, "You exceeded your current quota.", "insufficient_quota")


def test_requests_run_side_by_side_across_episodes_up_to_the_limit(server):
    together, under_way, most = threading.Barrier(3, timeout=20), set(), []

    def behave(body):
        under_way.add(query(body))
        together.wait()
        most.append(len(under_way))
        under_way.remove(query(body))
        return plain(body)

    server.behave, whole = for_rows(behave), episode(12)
    parts = [replace(whole, rows=(row,)) for row in whole.rows]
    predicted = learner(server.url, concurrency=3).load(None).predict(parts)
    assert [one.prediction for [one] in predicted] == [row.output for row in whole.task.rows]
    assert max(most) == 3


@pytest.mark.parametrize("header", [{"retry_after": 0.4}, {"retry_after_ms": 400}])
def test_a_pause_that_the_server_asks_for_is_kept(server, header):
    busy = error(429, "Rate limit reached for your quota. See /account/billing", **header)
    server.behave = for_rows(lambda body: busy if len(server.rows) == 1 else plain(body))
    assert score(server, concurrency=1).mean == 1
    assert server.rows[1].at - server.rows[0].at >= 0.4


def test_a_pause_may_be_given_as_a_date():
    date = formatdate(time.time() + 100, usegmt=True)
    assert _retry_after({"retry-after": date}) == pytest.approx(100, abs=20)
    assert _retry_after({"retry-after": "soon"}) is None


@pytest.mark.parametrize(
    ("trouble", "times"),
    [
        (error(429, "Slow down"), 6),
        (error(429, "You exceeded your current quota. Please retry in 1s."), 2),
        (error(503, "Loading model"), 3),
        (error(500, "It took too long"), 2),
        ((200, {"error": {"message": "Upstream failed"}}, {}), 2),
    ],
)
def test_passing_trouble_is_waited_out(server, trouble, times):
    server.behave = for_rows(lambda body: trouble if len(server.rows) <= times else plain(body))
    result = score(server, concurrency=1)
    assert (result.mean, {one.k for one in result.predictions}) == (1, {2})


@pytest.mark.parametrize(
    ("trouble", "words", "requests"),
    [
        (QUOTA, "quota is used up", 1),
        (error(402, "Pay first"), "quota is used up", 1),
        (error(400, "Your credit balance is too low"), "quota is used up", 1),
        (error(401, f"Incorrect API key: {KEY[:12]}"), "refuses the key in MY_KEY", 1),
        (error(403, f"{KEY} may not"), "a key that may use it", 1),
        (error(429, "Daily limit", retry_after=7200), "again in 2.0 h", 1),
        (error(404, "No such model"), "set model.name to one of big", 1),
        (error(500, f"Broken for {KEY}"), "Broken for <hidden>", 5),
    ],
)
def test_what_waiting_does_not_mend_stops_the_work(server, monkeypatch, trouble, words, requests):
    monkeypatch.setenv("MY_KEY", KEY)
    server.behave = for_rows(lambda body: trouble)
    with pytest.raises(HaltError, match=words) as raised:
        score(server, episode(50), name="bug", api_key_env="MY_KEY", concurrency=1)
    assert len(server.rows) == requests
    assert KEY[:12] not in str(raised.value)


def test_a_server_that_is_not_there_is_named(server):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{unheard.getsockname()[1]}"
        with pytest.raises(HaltError, match=f"{host} does not answer"):
            learner(f"http://{host}/v1").load(None).predict([episode()])


def test_nothing_is_paid_for_twice_after_a_stop(server):
    server.behave = for_rows(lambda body: QUOTA if len(server.rows) > 20 else plain(body))
    with pytest.raises(HaltError):
        score(server, episode(60))
    assert len(server.rows) <= 20 + 8
    server.behave = plain
    assert score(server, episode(60)).mean == 1
    answered = [query(one.body) for one in server.rows if "choices" in one.reply]
    assert len(answered) == len(set(answered)) == 60


def test_tokens_and_money_are_what_the_server_counted(server):
    def bill(requests):
        usages = [one.reply["usage"] for one in requests]
        return sum(2 * u["prompt_tokens"] + 10 * u["completion_tokens"] for u in usages) / 1e6

    first = score(server, **PRICES)
    assert (first.cost, first.spent) == pytest.approx((bill(server.rows), bill(server.requests)))
    assert first.cost_per_1000_rows == pytest.approx(250 * bill(server.rows))
    sent, one = len(server.requests), episode()
    again = score(server, replace(one, task=replace(one.task, metric="macro_f1")), **PRICES)
    assert (again.cost, again.spent, again.usage.requests) == (first.cost, 0, 0)
    assert (score(server).cost, len(server.requests)) == (None, sent)
    stored = learner(server.url, **PRICES).load(None).score([one], stored={0: first.predictions})
    assert (stored.cost, stored.spent) == (first.cost, 0)


def test_equal_rows_are_asked_once(server):
    assert score(server, episode(asked=rows(2) * 3)).usage.requests == len(server.rows) == 2


def test_the_cache_holds_no_row_and_survives_damage(server, tmp_path):
    score(server)
    files = [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]
    assert len(files) == 5 and not any("number" in path.read_text() for path in files)
    for path in files:
        path.write_text(path.read_text()[:9])
    assert (score(server).mean, len(server.rows)) == (1, 8)


def test_nothing_is_paid_for_that_could_not_be_kept(server, tmp_path):
    (tmp_path / "cache").touch()
    with pytest.raises(ShotcallerError, match="SHOTCALLER_CACHE"):
        score(server)
    assert server.requests == []


@pytest.mark.parametrize("variable", [None, "MY_KEY"])
def test_a_host_gets_only_the_key_that_it_was_given(server, monkeypatch, variable):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "private")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Key: private\nAuthorization: private")
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("MY_KEY", f"{KEY}\n")
    score(server, api_key_env=variable)
    assert not any("private" in str(one.headers) for one in server.requests)
    sent = {one.headers["authorization"] for one in server.requests}
    assert sent == {variable and f"Bearer {KEY}"}


def test_a_variable_that_is_named_for_one_host_goes_to_that_one_alone(server, monkeypatch):
    monkeypatch.setenv(f"SHOTCALLER_KEY_127_0_0_1_{server.server_port}", KEY)
    with serving() as other:
        score(server), score(other)
    sent = [{one.headers["authorization"] for one in its.requests} for its in (server, other)]
    assert sent == [{f"Bearer {KEY}"}, {None}]
    assert len({Endpoint("big", f"https://a{mark}b.test").own_variable for mark in ".-"}) == 2


def test_which_address_openais_variable_is_meant_for(monkeypatch):
    """Nothing is sent here."""

    def variable(url):
        return Endpoint("big", url).key_variable(None)

    assert variable("https://api.openai.com/v1") == "OPENAI_API_KEY"
    assert variable("http://api.openai.com/v1") is None
    assert variable("https://api.openai.com.invalid/v1") is None
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:1/v1")
    assert variable("https://api.openai.com/v1") is None


def test_neither_a_redirect_nor_a_proxy_takes_the_rows_elsewhere(server, monkeypatch):
    with serving() as other:
        monkeypatch.setenv("HTTP_PROXY", f"http://{other.host}")
        server.behave = for_rows(lambda _: (307, {}, {"location": f"{other.url}/chat/completions"}))
        with pytest.raises(HaltError, match="redirects"):
            score(server)
        assert other.requests == []


@pytest.mark.parametrize(
    "given",
    [
        {"base_url": f"http://me:{KEY}@127.0.0.1/v1"},
        {"base_url": f"http://127.0.0.1/v1?key={KEY}"},
        {"base_url": "127.0.0.1:8080"},
        {"api_key_env": KEY},
    ],
)
def test_a_key_in_the_wrong_place_is_refused_and_not_quoted(given):
    with pytest.raises(ShotcallerError, match=r"model\.api_key_env") as raised:
        ModelSettings("big", "served", **given)
    assert KEY not in str(raised.value)
