"""Against losses computed with MetaICL's own code."""

import json

import pytest

from shotcaller.data.episodes import fixed_episodes
from shotcaller.data.settings import EvalSettings, SuiteSettings
from shotcaller.data.suites import load_suite
from shotcaller.learners.lm.evaluator import Evaluator
from shotcaller.learners.lm.prompts import PromptBuilder, PromptSettings

CASES = 56
# distilgpt2 on full windows, which cut_left cannot share.
LONG = {48, 49, 52, 53}


@pytest.mark.parametrize(
    "number",
    [
        pytest.param(n, marks=pytest.mark.long if n in LONG else pytest.mark.slow)
        for n in range(CASES)
    ],
)
def test_cut_left_equals_metaicl(number, real_data, load):
    lines = (real_data / "reference" / "metaicl_losses.jsonl").read_text().splitlines()
    assert len(lines) == CASES
    case = json.loads(lines[number])
    model, rows = load(case["model"]), case["rows"]
    prompt = PromptSettings(case["method"], case["k"], case["separator"], "cut_left")
    suite = load_suite(
        SuiteSettings("metaicl", real_data / "metaicl", test=(case["task"],)), ["test"]
    )
    settings = EvalSettings(max_rows=len(rows), demo_seeds=(case["demo_seed"],))
    [episode] = fixed_episodes(suite.test, case["k"], settings)

    result = Evaluator(model, prompt, 32).score([episode]).tasks[case["task"]]

    builder = PromptBuilder(model.tokenizer, prompt)
    demos = builder.demonstrations(episode.demos)
    tolerance = 5e-3 if "pythia" in case["model"] else 1e-3
    for example, ours, theirs in zip(episode.task.rows, result.predictions, rows, strict=False):
        requests = builder.query(demos, example.input, example.options).requests
        assert [n + len(context + target) for n, context, target in requests] == theirs["lengths"]
        assert list(ours.losses) == pytest.approx(theirs["losses"], abs=tolerance)
        assert ours.prediction.strip() == theirs["prediction"]
    assert len(result.predictions) == len(rows)
    assert (result.metric, result.score) == (case["metric"], pytest.approx(case["score"], abs=1e-6))
