import calendar
import html
import http
import unicodedata
from collections import Counter

import pytest

from shotcaller.data import starter

EVAL_TASKS = starter.dev_tasks() + starter.test_tasks()
TRAIN_TASKS = {task.name: task for task in starter.train_tasks()}


def test_the_splits_cover_every_kind_with_its_metric():
    assert (len(starter.dev_tasks()), len(starter.test_tasks())) == (6, 6)
    assert all(row.options for task in starter.dev_tasks() for row in task.rows)
    assert {(task.kind, task.metric) for task in starter.test_tasks()} == {
        ("classification", "macro_f1"),
        ("multi-choice", "accuracy"),
        ("free-form", "exact_match"),
    }


@pytest.mark.parametrize("task", EVAL_TASKS, ids=lambda task: task.name)
def test_no_constant_answer_beats_chance(task):
    assert (len(task.pool), len(task.rows)) == (20, 28)
    for rows in (task.pool, task.rows):
        if task.kind == "free-form":
            assert not any(row.options for row in rows)
            assert len({row.output for row in rows}) == len(rows)
            continue
        (width,) = {len(set(row.options)) for row in rows} | {len(row.options) for row in rows}
        places = Counter(row.options.index(row.output) for row in rows)
        assert places == dict.fromkeys(range(width), len(rows) // width)
        assert max(Counter(row.output for row in rows).values()) <= len(rows) // width


def test_no_row_or_name_occurs_twice():
    inputs = [row.input for task in EVAL_TASKS for row in (*task.pool, *task.rows)]
    assert len({text.casefold() for text in inputs}) == len(inputs)
    inputs += [row.input for task in TRAIN_TASKS.values() for row in task.rows]
    assert len(set(inputs)) == len(inputs)
    assert len({task.name for task in EVAL_TASKS} | set(TRAIN_TASKS)) == 12 + 36


@pytest.mark.parametrize("task", TRAIN_TASKS.values(), ids=lambda task: task.name)
def test_training_tasks_are_table_style(task):
    assert 10 <= len(task.rows) <= 20
    for row in task.rows:
        assert row.input.startswith("[")
        assert row.input.endswith("] ")
        assert row.output in row.options or not row.options


@pytest.mark.parametrize(
    ("name", "answer"),
    [
        ("currency_sign_name", lambda sign: unicodedata.name(sign).lower()),
        ("html_entity_meaning", lambda entity: unicodedata.name(html.unescape(entity)).lower()),
        ("leap_year", lambda year: "yes" if calendar.isleap(int(year)) else "no"),
        (
            "http_status_class",
            lambda code: ("success", "redirection", "client error", "server error")[
                http.HTTPStatus(int(code)) // 100 - 2
            ],
        ),
    ],
)
def test_facts_agree_with_the_standard_library(name, answer):
    for row in TRAIN_TASKS[f"starter-{name}"].rows:
        assert row.output == answer(row.input.split("] ")[1].split(" [")[0])
