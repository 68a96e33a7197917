"""The conversation, and what becomes of each way in which a server may answer it."""

import json
import re
from dataclasses import replace

import pytest

from shotcaller.data.records import Example
from shotcaller.errors import HaltError, ShotcallerError
from tests.served.asking import LABELS, episode, learner, rows, score
from tests.served.mock import PROBE, error, for_rows, label, plain, query, said, size


def test_demonstrations_are_pairs_of_turns_and_the_last_message_is_the_query(server):
    words = {"negative": "awful", "positive": "great"}
    server.behave = for_rows(lambda body: said(body, words[label(body)]))
    prompt = {"instruction": "Judge it.", "template": "Review: {input}", "labels": words}
    result = score(server, episode(1), prompt=prompt)
    [request] = server.rows
    system, *turns = [(one["role"], one["content"]) for one in request.body["messages"]]
    assert system[0] == "system" and re.fullmatch(r"Judge it\.\n\n.*:\nawful\ngreat", system[1])
    assert turns == [
        ("user", "Review: book number 0 was bad"),
        ("assistant", "awful"),
        ("user", "Review: book number 1 was good"),
        ("assistant", "great"),
        ("user", "Review: film number 0 was bad"),
    ]
    assert (request.body["temperature"], result.predictions[0].prediction) == (0, "negative")


def test_a_row_is_not_its_own_demonstration(server):
    result = score(server, episode(k=3, asked=rows(2, "book")))
    assert [one.k for one in result.predictions] == [2, 2]
    for request in server.rows:
        assert [one["content"] for one in request.body["messages"]].count(query(request.body)) == 1


def test_each_episode_and_row_brings_its_own_demonstrations_and_options(server):
    whole = episode(k=4, asked=[*rows(1), *rows(2, options=("positive", "odd"))[1:]])
    parts = [replace(whole, rows=(row,), demos=whole.demos[row : row + 1]) for row in (0, 1)]
    predicted = learner(server.url, concurrency=1).load(None).predict(parts)
    assert [[one.prediction for one in part] for part in predicted] == [["negative"], ["positive"]]
    first, second = ([one["content"] for one in r.body["messages"]] for r in server.rows)
    assert (first[1], second[1]) == ("book number 0 was bad", "book number 1 was good")
    assert ("odd" in first[0], "odd" in second[0]) == (False, True)


def options_in(body, field):
    if field == "structured_outputs":
        return body[field]["choice"]
    if field == "grammar":
        return re.findall('"(.*?)"', body[field])
    return body[field]["json_schema"]["schema"]["properties"]["answer"]["enum"]


def obeying(field, others=None):
    """It talks on unless that field holds it. `others` is its status for any other constraint."""

    def behave(body):
        if others and body.keys() - {"model", "messages", "max_tokens", "temperature", field}:
            return error(others, "Unknown field")
        if field not in body:
            return said(body, "Well, who can say?")
        options = options_in(body, field)
        choice = label(body) if label(body) in options else options[0]
        return said(body, json.dumps({"answer": choice}) if field == "response_format" else choice)

    return behave


@pytest.mark.parametrize("others", [None, 400, 422, 500])
@pytest.mark.parametrize("field", ["structured_outputs", "grammar", "response_format"])
def test_the_constraint_that_is_really_obeyed_is_used(server, field, others):
    server.behave = obeying(field, others)
    assert score(server).mean == 1
    assert [options_in(one.body, field) for one in server.rows] == [list(LABELS)] * 4


def test_a_constraint_can_be_turned_off(server):
    server.behave = obeying("grammar")
    assert score(server, arguments={"constrain": False}).misses == {"unmatched": 4}


def test_options_that_the_schema_cannot_hold_are_asked_for_in_free_text(server):
    def behave(body):
        if PROBE in query(body):
            return obeying("response_format")(body)
        return error(400, "The enum is too large") if "response_format" in body else plain(body)

    server.behave = behave
    assert score(server).mean == 1


def test_a_template_without_a_system_role_gets_the_instruction_as_a_turn(server):
    refused = error(400, "System role not supported")
    server.behave = lambda b: refused if b["messages"][0]["role"] == "system" else plain(b)
    assert score(server).mean == 1
    roles = [one["role"] for one in server.rows[0].body["messages"]]
    assert roles == ["user", "assistant"] * 3 + ["user"]


def test_a_hosted_reasoning_model_gets_its_own_fields_and_room_to_think(server, caplog):
    def behave(body):
        if refused := body.keys() & {"max_tokens", "temperature", "grammar", "structured_outputs"}:
            return error(400, f"Unsupported parameter: {refused}")
        if (limit := body["max_completion_tokens"]) < 500:
            return said(body, None, "length", limit)
        return said(body, label(body), written=500)

    server.behave = behave
    result = score(server, arguments={"request": {"reasoning_effort": "low"}})
    assert (result.mean, result.usage.output_tokens, len(server.rows)) == (1, 2000, 4)
    assert {one.body["reasoning_effort"] for one in server.requests} == {"low"}
    assert "takes no temperature" in caplog.text


@pytest.mark.parametrize("is_apart", [False, True])
def test_a_label_in_the_thoughts_is_not_the_answer(server, is_apart):
    def behave(body):
        thought = "negative" if label(body) == "positive" else "positive"
        answer = label(body) if body["max_tokens"] > 1000 else ""
        finish = "stop" if answer else "length"
        if is_apart:
            return said(body, answer or None, finish, reasoning_content=thought)
        return said(body, f"<think>{thought}" + (answer and f"</think>\n{answer}"), finish)

    server.behave = for_rows(behave)  # it thinks only about rows
    assert score(server).mean == 1


def test_room_to_think_that_the_context_lacks_costs_no_demonstration(server):
    def behave(body):
        if body.get("max_tokens", 0) > 1000:
            return error(400, "This model's maximum context length is 1000 tokens.")
        return said(body, label(body), reasoning_content="Hm.")

    server.behave = behave
    result = score(server)
    assert (result.mean, {one.k for one in result.predictions}) == (1, {2})


def test_each_kind_of_missing_answer_is_wrong_and_is_counted_and_named(server):
    def behave(body):
        return {
            0: said(body, "I like trains"),
            1: said(body, None),
            2: said(body, "negative", "length"),
            3: said(body, None, refusal="I cannot help with positive things."),
            4: said(body, "negative", "content_filter"),
            5: error(400, "The prompt was filtered.", "content_filter"),
        }.get(int(query(body).split()[2]), plain(body))

    server.behave = for_rows(behave)
    result = score(server, episode(10))
    assert result.mean == 0.4
    assert result.summary()["misses"] == {"unmatched": 1, "empty": 1, "cut_off": 1, "refused": 3}
    [finding] = [one.message for one in result.findings if one.check == "misses"]
    assert finding.startswith("6 of 10 replies gave no answer") and "'I like trains'" in finding


@pytest.mark.parametrize("first", [("", "stop"), ("Let me see, this", "length")])
def test_an_empty_or_cut_off_reply_is_asked_for_again_with_more_room(server, first):
    server.behave = for_rows(lambda b: plain(b) if b["max_tokens"] > 100 else said(b, *first))
    result = score(server)
    assert (result.mean, result.usage.output_tokens) == (1, 8)


def test_a_label_on_a_line_that_ended_before_the_cut_is_not_paid_for_again(server):
    server.behave = for_rows(lambda body: said(body, f"{label(body)}\nThis is because", "length"))
    assert (score(server).mean, len(server.rows)) == (1, 4)


def test_a_model_that_never_stops_thinking_fails_early_and_scores_no_zero(server):
    server.behave = lambda body: said(body, None, "length")
    for _ in range(2):
        with pytest.raises(ShotcallerError, match=r"raise model\.arguments\.thinking_tokens"):
            score(server, episode(200), concurrency=1)
    assert len(server.rows) < 50


def test_a_free_form_answer_ends_with_its_line_and_has_no_constraint(server):
    def behave(body):
        if PROBE in query(body):
            return obeying("grammar")(body)
        assert "grammar" not in body
        return (
            said(body, "Paris\n\nIt is") if "France" in query(body) else said(body, "Ro", "length")
        )

    server.behave = behave
    asked = [Example("France?", "Paris"), Example("Italy?", "Rome")]
    result = score(server, episode(asked=asked))
    assert [(p.prediction, p.miss) for p in result.predictions] == [
        ("Paris", None),
        ("", "cut_off"),
    ]


@pytest.mark.parametrize(
    "message",
    [
        "This model's maximum context length is 60 tokens. However, your messages resulted in 99",
        "request (99 tokens) exceeds the available context size (60 tokens), try increasing it",
        "The input (99 tokens) is longer than the model's context length (60 tokens).",
    ],
)
def test_an_overflow_drops_demonstrations_and_only_then_the_end_of_the_input(
    server, caplog, message
):
    server.behave = lambda body: error(400, message) if size(body["messages"]) > 60 else plain(body)
    asked = [*rows(2), Example("good " * 200, "positive", LABELS)]
    result = score(server, episode(k=16, asked=asked))
    assert result.mean == 1
    assert [(one.k, one.cut_input > 0) for one in result.predictions] == [
        *[(6, False)] * 2,
        (0, True),
    ]
    assert "got fewer demonstrations" in caplog.text
    assert [one.check for one in result.findings] == ["inputs_cut"]


def test_a_context_too_short_for_the_instruction_is_an_error(server):
    server.behave = for_rows(lambda body: error(400, "context_length_exceeded"))
    with pytest.raises(ShotcallerError, match="give the server a longer context"):
        score(server)


@pytest.mark.parametrize(("is_ollama", "window", "k"), [(False, 60, 16), (True, 580, 100)])
def test_turns_that_the_server_drops_in_silence_are_noticed(server, is_ollama, window, k):
    """Under Ollama's name it counts two tokens a word, so the count alone does not betray it."""

    def behave(body):
        system, *turns = body["messages"]
        while size([system, *turns]) > window:
            turns.pop(0)
        status, reply, headers = plain(body | {"messages": [system, *turns]})
        if is_ollama:
            reply["usage"]["prompt_tokens"] *= 2
            reply["system_fingerprint"] = "fp_ollama"
        return status, reply, headers

    server.behave = behave
    [prediction] = score(server, episode(1, k)).predictions
    assert prediction.k == (75 if is_ollama else 6)


@pytest.mark.parametrize("usage", [None, {"prompt_tokens": 7, "completion_tokens": 1}])
def test_a_server_that_does_not_count_tokens_loses_no_demonstration(server, usage):
    server.behave = lambda body: (200, plain(body)[1] | {"usage": usage}, {})
    result = score(server, episode(k=16))
    assert ({one.k for one in result.predictions}, len(server.rows)) == ({16}, 4)
    assert result.usage.input_tokens > 0


def test_another_model_behind_the_name_is_pointed_out_and_never_mixed_in(server, caplog):
    server.behave = lambda body: plain(body | {"model": "small.gguf"})
    score(server)
    assert "answers with the model small.gguf" in caplog.text
    server.behave = lambda body: plain(body | {"model": "other.gguf"})
    with pytest.raises(HaltError, match=r"model\.revision"):
        score(server, episode(6))
    assert score(server, episode(6), revision="2").usage.requests == 6
