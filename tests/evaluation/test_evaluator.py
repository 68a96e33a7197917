import json
import math
from contextlib import nullcontext
from dataclasses import replace

import pytest

from shotcaller.data.episodes import Episode, drawn_episodes, fixed_episodes
from shotcaller.data.records import EvalTask, Example
from shotcaller.data.settings import EvalSettings
from shotcaller.errors import ShotcallerError
from shotcaller.learners.lm.evaluator import Evaluator
from shotcaller.learners.lm.prompts import PromptSettings
from shotcaller.learners.lm.prompts.records import Characters

YES_NO = ("yes", "no")


class Scripted(Characters):
    """A model of one token a character, whose losses and answers the test decides."""

    fixed_weights = nullcontext

    def __init__(self, loss=lambda prompt, target: 1.0, says=""):
        self.tokenizer, self.loss, self.says, self.prompts = self, loss, says, []

    def losses(self, prefix, requests):
        asked = [(self.decode(prefix[:n] + c), self.decode(target)) for n, c, target in requests]
        self.prompts += [prompt for prompt, _ in asked]
        return [self.loss(*pair) for pair in asked]

    def generate(self, prefix, requests, is_done):
        self.prompts += [self.decode(prefix[:n] + context) for n, context, _ in requests]
        said = self.encode(self.says)
        end = next(end for end in range(1, len(said) + 1) if is_done(said[:end]))
        return [said[:end]] * len(requests)


def examples(stem, count):
    return tuple(Example(f"{stem}{n}", YES_NO[n % 2], YES_NO) for n in range(count))


TASK = EvalTask("t", "classification", "macro_f1", examples("row", 20), examples("demo", 10))


def score(model, rows, demos=(), metric="accuracy", **prompt):
    task = replace(TASK, rows=rows, metric=metric)
    episode = Episode(task, 0, tuple(demos), tuple(range(len(rows))))
    return Evaluator(model, PromptSettings(**prompt), 12).score([episode])


def test_a_query_is_never_among_its_own_demonstrations():
    demos = [Example("Same  thing", "no", YES_NO), Example("other", "yes", YES_NO)]
    model = Scripted()
    result = score(model, [Example("same thing", "no", YES_NO), *examples("row", 1)], demos)
    assert set(model.prompts) == {
        "other\nyes\n\n\nsame thing",
        "Same  thing\nno\n\n\nother\nyes\n\n\nrow0",
    }
    assert [row.k for row in result.tasks["t"].predictions] == [1, 2]


def test_a_pool_smaller_than_k_gives_what_it_has(caplog):
    episodes = drawn_episodes([TASK], k=16, max_rows=2, split_seed=0)
    result = Evaluator(Scripted(), PromptSettings(), 12).score(episodes)
    assert [row.k for row in result.tasks["t"].predictions] == [10, 10]
    assert "only 10 demonstrations" in caplog.text


def test_a_tie_goes_to_the_first_option():
    assert score(Scripted(), examples("row", 1)).tasks["t"].predictions[0].prediction == "yes"


@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf])
def test_a_non_finite_loss_never_wins(bad, caplog):
    result = score(Scripted(lambda _, target: bad if target == "\nyes" else 9.0), examples("r", 1))
    [line] = map(json.loads, result.prediction_lines())
    assert (line["prediction"], line["losses"]) == ("no", [None, 9.0])
    assert "not finite" in caplog.text
    with pytest.raises(ShotcallerError, match=r"task t: .*diverged"):
        score(Scripted(lambda *_: bad), examples("r", 1))


def test_pmi_subtracts_the_blank_loss_after_the_same_demonstrations():
    model = Scripted(lambda prompt, target: len(target) * (3 if prompt.endswith("N/A") else 1))
    rows = [Example("a long question", "yes", YES_NO)]
    result = score(model, rows, examples("demo", 2), method="pmi", window=32)
    assert result.tasks["t"].predictions[0].losses == (-8, -6)
    assert set(model.prompts) == {"demo0\nyes\n\n\na long question", "demo0\nyes\n\n\nN/A"}


@pytest.mark.parametrize(
    ("prompt", "says", "asked", "answer"),
    [
        ({}, "New York\n\n\nmore", "d\nx\n\n\nq\n", "New York"),
        ({"method": "channel"}, "Rome\0 and on", "d\nx\n\n\nq\n", "Rome"),
        ({"separator": "space"}, " Rome next", "d x q", "Rome"),
        ({}, "a" * 50, "d\nx\n\n\nq\n", "a" * 12),
    ],
)
def test_generation_stops_at_the_separator_the_end_or_the_limit(prompt, says, asked, answer):
    model = Scripted(says=says)
    rows = [Example("q", "Paris", other_answers=(answer.upper(),))]
    result = score(model, rows, [Example("d", "x")], "exact_match", **prompt).tasks["t"]
    assert (model.prompts, result.predictions[0].prediction, result.score) == ([asked], answer, 1)


def test_worst_is_taken_per_task_before_the_mean():
    def task(name, good_seed):
        published = {seed: [Example("good" if seed == good_seed else "bad", "")] for seed in (1, 2)}
        return EvalTask(name, "multi-choice", "accuracy", examples("r", 1), (), published)

    model = Scripted(lambda prompt, target: (target == "\nyes") != prompt.startswith("good"))
    episodes = fixed_episodes([task("a", 1), task("b", 2)], 1, EvalSettings())
    result = Evaluator(model, PromptSettings(k=1), 12).score(episodes)
    assert (result.mean, result.worst) == (0.5, 0)
    assert replace(result, groups={"one": ["a"]}).group_means == {"one": 0.5}


def test_the_fresh_episode_shares_nothing_that_it_need_not():
    [first] = drawn_episodes([TASK], 5, 10, split_seed=3)
    [fresh] = drawn_episodes([TASK], 5, 10, split_seed=3, fresh=True)
    assert sorted(first.rows + fresh.rows) == list(range(20))
    assert set(first.demos + fresh.demos) == set(TASK.pool)


def test_a_draw_depends_on_the_split_seed_and_not_on_other_tasks():
    [alone] = drawn_episodes([TASK], 5, 10, 3)
    assert drawn_episodes([replace(TASK, name="other"), TASK], 5, 10, 3)[1] == alone
    [other] = drawn_episodes([TASK], 5, 10, 4)
    assert other.demos != alone.demos
    assert other.rows != alone.rows


def test_published_demonstrations_are_used_as_they_are_then_topped_up():
    task = replace(TASK, published={100: TASK.pool[2::-1]})
    assert fixed_episodes([task], 2, EvalSettings())[0].demos == (TASK.pool[2], TASK.pool[1])
    [more] = fixed_episodes([task], 6, EvalSettings())
    assert (more.demos[:3], len(set(more.demos))) == (TASK.pool[2::-1], 6)
    with pytest.raises(ShotcallerError, match=r"seed 7: choose eval\.demo_seeds from \[100\]"):
        fixed_episodes([task], 2, EvalSettings(demo_seeds=(7,)))


def test_first_rows_with_one_answer_give_a_warning(caplog):
    ordered = replace(TASK, rows=sorted(TASK.rows, key=lambda row: row.output))
    fixed_episodes([ordered], 2, EvalSettings(max_rows=5))
    assert "all have one answer" in caplog.text
