"""Real runs of pythia-14m, exported and then used."""

import json
from pathlib import Path

import pytest
import torch
from mlflow import MlflowClient
from transformers import AutoModelForCausalLM, AutoTokenizer

from shotcaller import Predictor
from shotcaller.data.episodes import fixed_episodes
from shotcaller.data.settings import EvalSettings, SuiteSettings
from shotcaller.data.suites import load_suite
from shotcaller.learners.files import locate_model

pytestmark = pytest.mark.slow

BASE = "EleutherAI/pythia-14m"
TASKS = ("starter-emotion", "starter-past_tense", "starter-science_facts")
SUITE = (f"suite.test=[{','.join(TASKS)}]", "eval.max_rows=6", "eval.demo_seeds=[100]")
RECIPE = (
    *SUITE,
    "suite.dev=[starter-news_topic]",
    "train_data.max_tasks=1",
    "train_data.max_rows=4",
    "trainer.max_epochs=1",
    "optim.lr=1e-4",
    "prompt.k=3",
    "eval.max_new_tokens=4",
)


def rows_of(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def weights(folder):
    model, report = AutoModelForCausalLM.from_pretrained(
        folder, dtype="float32", output_loading_info=True
    )
    assert not any(report.values())
    return model.state_dict()


def changed_weights(folder):
    base = weights(locate_model(BASE))
    return [name for name, value in weights(folder).items() if not torch.equal(value, base[name])]


def export_and_score(shotcaller, run, *words):
    """Exports to `model`, and checks that `eval` on it repeats the run's Test rows."""
    assert shotcaller("export", *words, "out=model").code == 0
    client = MlflowClient(f"sqlite:///{Path.cwd()}/mlruns/mlflow.db")
    logged = rows_of(client.download_artifacts(run, "predictions/test.jsonl"))
    scored = shotcaller("eval", f"model.name={Path.cwd()}/model", *SUITE).result
    assert scored["mean"] == client.get_run(run).data.metrics["test/mean"]
    assert rows_of("out/predictions.jsonl") == logged
    return logged


def test_a_run_is_scored_and_predicts_as_it_did(shotcaller, project):
    run = shotcaller("train", *RECIPE, "prompt.method=channel").result["run_id"]
    logged = export_and_score(shotcaller, run, f"run={run}")
    assert changed_weights("model")
    assert AutoTokenizer.from_pretrained("model").decode([510]) == "The"
    for path in filter(Path.is_file, Path("model").rglob("*")):
        assert all(str(local).encode() not in path.read_bytes() for local in (project, Path.home()))

    predictor, tasks = Predictor("model"), load_suite(SuiteSettings(test=TASKS), ["test"]).test
    assert {task.kind for task in tasks} == {"classification", "multi-choice", "free-form"}
    for episode in fixed_episodes(tasks, 3, EvalSettings(max_rows=6, demo_seeds=(100,))):
        rows = [episode.task.rows[index] for index in episode.rows]
        demos = [(demo.input, demo.output) for demo in episode.demos]
        arguments = [row.input for row in rows], demos, [row.options for row in rows]
        expected = [row for row in logged if row["task"] == episode.task.name]
        assert predictor.predict(*arguments) == [row["prediction"] for row in expected]
        losses = [pytest.approx(row["losses"], abs=5e-3) for row in expected]
        assert predictor.losses(*arguments) == losses

    refused = shotcaller("eval", "model.name=model", "suite.test=[starter-news_topic]")
    assert "trained or chosen on starter-news_topic" in refused.err


def test_lora_arrives_merged(shotcaller):
    run = shotcaller("train", *RECIPE, "trainer.lora_rank=2").result["run_id"]
    export_and_score(shotcaller, run, f"run={run}")
    changed = changed_weights("model")
    assert changed
    assert not any("embed" in name or "norm" in name for name in changed)


def test_an_untuned_winner_is_the_base_model_with_the_winning_prompt(shotcaller):
    sweep = ("trainer.max_epochs=0", "prompt.k=1,2", "selector=non_adaptive_fb")
    chosen = shotcaller("select", *RECIPE, *sweep, "selector.budget=2").result
    export_and_score(shotcaller, chosen["best_run_id"])
    assert not changed_weights("model")
    assert "only its leader" in Path("model/README.md").read_text()
