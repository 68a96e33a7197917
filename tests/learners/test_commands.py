"""Each learner through the commands, against the library that a user would otherwise call."""

import json
import re
import shlex
import shutil
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score

from shotcaller import Predictor, ShotcallerError, plugins
from shotcaller.commands.config.repeating import repeating_command
from shotcaller.store.settings import TrackingSettings
from shotcaller.store.store import Store
from tests.learners.conftest import TOPICS, files_of, predictions_of, write_tickets
from tests.survival.commands import Logged

MY_PLUGINS = """
from collections import Counter

from numpy.random import RandomState
from sklearn.decomposition import TruncatedSVD
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.naive_bayes import MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

import shotcaller


@shotcaller.register("learner", "bayes")
def bayes(seed, alpha=1.0):
    return make_pipeline(CountVectorizer(), MultinomialNB(alpha=alpha))


@shotcaller.register("learner", "neighbours")
def neighbours():
    return make_pipeline(
        CountVectorizer(), TruncatedSVD(4), KNeighborsClassifier(3, algorithm="brute")
    )


@shotcaller.register("learner", "first_word")
class FirstWord:
    def fit(self, texts, labels):
        self.known = {text.split()[0]: label for text, label in zip(texts, labels)}
        self.other = Counter(labels).most_common(1)[0][0]

    def predict(self, texts):
        return [self.known.get(text.split()[0], self.other) for text in texts]


@shotcaller.register("learner", "forest")
def forest(seeded_by_numpy=True):
    state = None if seeded_by_numpy else RandomState()
    return make_pipeline(CountVectorizer(), RandomForestClassifier(5, random_state=state))


@shotcaller.register("learner", "numbers")
class Numbers(FirstWord):
    def predict(self, texts):
        return [0] * len(texts)
"""
SUITE = ("suite=files", "suite.dev=[tickets.csv]", "suite.test=[others.csv]")
STORED = {".json", ".safetensors", ".skops", ".md", ".txt", ".yaml", ".py", ".zip"}


@pytest.fixture
def words_of(tickets, encoder, entailer):
    Path("my_plugins.py").write_text(MY_PLUGINS)
    own = ("plugins=[my_plugins]",)
    return {
        "tfidf": ("model=tfidf",),
        "embedding": ("model=minilm", f"model.name={encoder}", "model.arguments.prefix='help '"),
        "encoder": ("model=minilm-tuned", f"model.name={encoder}", "optim.lr=3e-3"),
        "nli": (f"model.name={entailer}", "prompt.labels={login:locked}"),
        "bayes": ("model=bayes", "model.arguments.alpha=0.5", *own),
        "first_word": ("model=first_word", *own),
    }


def succeeded(done):
    assert done.code == 0, done.err
    return done.result


def column(rows, name):
    return [row[name] for row in rows]


def training_rows(plan):
    [task] = plan.training_data.sample(plan.settings.split_seed, on_all_rows=True).tasks
    return [row.input for row in task.rows], [row.output for row in task.rows]


def forget_plugins():
    for plugin in plugins.users_plugins():
        del plugins._registered[plugin.kind, plugin.name]
    del sys.modules["my_plugins"]


def slow(*values):
    return [pytest.param(value, marks=pytest.mark.slow) for value in values]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["tfidf", *slow("embedding", "encoder", "nli", "bayes")])
def test_a_model_gives_its_logged_answers_wherever_it_goes(shotcaller, tickets, words_of, kind):
    run = succeeded(shotcaller("train", *tickets, *words_of[kind], "suite.shots=8", "split_seed=2"))
    logged = predictions_of(run["run_id"])
    texts, answers = column(logged, "input"), column(logged, "prediction")
    right = [row["answers"][0] for row in logged]
    assert run["test_mean"] == pytest.approx(f1_score(right, answers, average="macro"))
    metrics = Store(TrackingSettings()).client.get_run(run["run_id"]).data.metrics
    assert {"dev/task/tickets_dev", "test/task/tickets", "best/dev_fresh"} <= metrics.keys()
    assert (run["best_epoch"] > 0) == (kind == "encoder")

    if kind == "bayes":
        forget_plugins()
    again = succeeded(shotcaller("eval", f"model.run={run['run_id']}"))
    succeeded(shotcaller("export", f"run={run['run_id']}"))
    folder = Path("out").rename("exported")
    stored = [*folder.rglob("*.*"), *files_of(run["run_id"]).glob("checkpoint/**/*.*")]
    assert {path.suffix for path in stored} <= STORED
    assert not any(text in path.read_text() for text in texts for path in folder.glob("*.json"))
    exported = succeeded(shotcaller("eval", *tickets, f"model.name={folder}"))
    assert again["mean"] == exported["mean"] == run["test_mean"]

    cached = sorted(Path("cache").rglob("*"))
    predictor = Predictor(folder)
    assert sorted(predictor.labels) == list(TOPICS) and predictor.predict(texts) == answers
    order = [logged[0]["options"].index(label) for label in predictor.labels]
    temperature = json.loads((folder / "shotcaller.json").read_text()).get("temperature", 1)
    assert (temperature != 1) == (kind in ("encoder", "nli"))
    expected = np.array(column(logged, "probabilities"))[:, order] ** (1 / temperature)
    expected /= expected.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(predictor.predict_proba(texts), expected, atol=1e-3)
    assert predictor.predict([]) == [] and predictor.predict_proba([]).shape == (0, 3)
    assert set(predictor.predict([*texts, "new"], options=["login", "card_fee"])) <= {
        "login",
        "card_fee",
    }
    assert sorted(Path("cache").rglob("*")) == cached
    use = re.search(r"```python\n(.*?)```", (folder / "README.md").read_text(), re.DOTALL)[1]
    # The tiny tokenizer knows only a few words.
    use = use.replace("A text.", texts[0])
    exec(use.replace("path/to/this/folder", str(folder)))


@pytest.mark.slow
def test_a_frozen_encoder_is_sentence_transformers_with_a_regression(
    shotcaller, plans, tickets, words_of, encoder
):
    from sentence_transformers import SentenceTransformer  # noqa: PLC0415

    words = *tickets, *words_of["embedding"]
    runs = succeeded(shotcaller("train", "-m", *words, "split_seed=0,1"))["runs"]
    texts, labels = training_rows(plans(*words, "split_seed=1")[0])
    logged = predictions_of(runs[1]["run_id"])
    model = SentenceTransformer(str(encoder), device="cpu")
    vectors, queries = (
        model.encode(some, prompt="help ") for some in (texts, column(logged, "input"))
    )
    length = np.sqrt(np.square(vectors).sum(axis=1).mean())
    head = LogisticRegression(C=100, tol=1e-10, max_iter=10_000).fit(vectors / length, labels)
    order = [list(head.classes_).index(option) for option in logged[0]["options"]]
    scores = head.predict_log_proba(queries / length)[:, order]
    found = np.log(column(logged, "probabilities"))
    scores, found = (one - one.mean(axis=1, keepdims=True) for one in (scores, found))
    temperature = np.square(scores).sum() / (scores * found).sum()
    assert temperature > 0
    np.testing.assert_allclose(found * temperature, scores, atol=0.03)

    files = [load_file(path) for path in Path("cache/vectors").rglob("*.safetensors")]
    hashes = [bytes(one) for file in files for one in file["hashes"].reshape(-1, 16)]
    assert len(texts) < len(hashes) == len(set(hashes)) <= 120


@pytest.mark.slow
def test_entailment_is_the_zero_shot_pipeline(shotcaller, tickets, words_of, entailer):
    from transformers import pipeline  # noqa: PLC0415

    hypothesis = 'model.arguments.hypothesis="my {} again"'
    run = succeeded(shotcaller("eval", *tickets, *words_of["nli"], hypothesis))
    words = {"card_fee": "card fee", "late_parcel": "late parcel", "login": "locked"}
    ask = pipeline("zero-shot-classification", str(entailer), device="cpu")
    for row in predictions_of(run["run_id"]):
        found = ask(row["input"], list(words.values()), hypothesis_template="my {} again")
        share = dict(zip(found["labels"], found["scores"], strict=True))
        expected = [share[words[option]] for option in row["options"]]
        assert row["probabilities"] == pytest.approx(expected, abs=1e-5)
        assert words[row["prediction"]] == found["labels"][0]


@pytest.mark.slow
def test_in_a_suite_an_estimator_is_fitted_on_each_episodes_demonstrations(
    shotcaller, plans, words_of
):
    write_tickets("others.csv", seed=1)
    words = *SUITE, *words_of["bayes"], "prompt.k=9", "prompt.balanced=true"
    run = succeeded(shotcaller("train", *words))
    [plan], expected = plans(*words), []
    for episode in plan.fixed_episodes("test"):
        texts = [episode.task.rows[row].input for row in episode.rows]
        demos = [(row.input, row.output) for row in episode.demos]
        estimator = sys.modules["my_plugins"].bayes(0, alpha=0.5).fit(*zip(*demos, strict=True))
        expected += estimator.predict(texts).tolist()
    assert column(predictions_of(run["run_id"]), "prediction") == expected
    assert not (files_of(run["run_id"]) / "checkpoint").exists()

    succeeded(shotcaller("export", f"run={run['run_id']}"))
    assert Predictor("out").predict(texts, demos) == expected[-len(texts) :]
    with pytest.raises(ShotcallerError, match="learns from demonstrations"):
        Predictor("out").predict(texts)
    succeeded(shotcaller("export", f"run={run['run_id']}", "rows=true"))
    assert Predictor("out").predict(texts) == expected[: len(texts)]


@pytest.mark.slow
def test_an_estimator_that_keeps_its_rows_is_exported_only_with_them(shotcaller, tickets, words_of):
    run = succeeded(shotcaller("eval", *tickets, "model=neighbours", "plugins=[my_plugins]"))
    refused = shotcaller("export", f"run={run['run_id']}")
    assert refused.code and "keeps training rows" in refused.err and not Path("out").exists()
    succeeded(shotcaller("export", f"run={run['run_id']}", "rows=true"))
    assert "holds its training rows" in Path("out/README.md").read_text()
    assert not Path("out/code/my_plugins.py").exists()


@pytest.mark.slow
def test_an_encoder_that_is_tuned_on_demonstrations_exports_its_recipe(shotcaller, plans, words_of):
    write_tickets("others.csv", seed=1)
    words = *SUITE, *words_of["encoder"], "trainer.max_epochs=2", "eval.demo_seeds=[0]"
    run = succeeded(shotcaller("train", *words))
    logged = predictions_of(run["run_id"])
    again = succeeded(shotcaller("eval", f"model.run={run['run_id']}"))
    assert predictions_of(again["run_id"]) == logged
    succeeded(shotcaller("export", f"run={run['run_id']}"))
    [episode] = plans(*words)[0].fixed_episodes("test")
    demos = [(row.input, row.output) for row in episode.demos]
    found = Predictor("out").predict_proba(column(logged, "input"), demos, logged[0]["options"])
    temperature = json.loads(Path("out/shotcaller.json").read_text())["temperature"]
    expected = np.array(column(logged, "probabilities")) ** (1 / temperature)
    np.testing.assert_allclose(found, expected / expected.sum(axis=1, keepdims=True), atol=1e-3)


@pytest.mark.slow
def test_an_estimator_that_needs_a_pickle_is_fitted_again(shotcaller, plans, tickets, words_of):
    words = *tickets, *words_of["first_word"]
    run = succeeded(shotcaller("train", *words))
    logged = predictions_of(run["run_id"])
    plain = sys.modules["my_plugins"].FirstWord()
    plain.fit(*training_rows(plans(*words)[0]))
    texts = column(logged, "input")
    assert column(logged, "prediction") == plain.predict(texts)
    assert not any(column(logged, "probabilities"))

    forget_plugins()
    refused = shotcaller("export", f"run={run['run_id']}")
    assert refused.code and "add rows=true" in refused.err and not Path("out").exists()
    succeeded(shotcaller("export", f"run={run['run_id']}", "rows=true"))
    assert "holds its training rows" in Path("out/README.md").read_text()
    with pytest.raises(ShotcallerError, match="there is no learner called first_word"):
        Predictor("out")
    with plugins.working_folder_importable():
        import_module("my_plugins")
    assert Predictor("out").predict(texts) == plain.predict(texts)
    with pytest.raises(ShotcallerError, match="gives no probabilities"):
        Predictor("out").predict_proba(texts)


def test_an_answer_that_is_no_label_fails_the_run(shotcaller, tickets, words_of):
    done = shotcaller("train", *tickets, "model=numbers", "plugins=[my_plugins]")
    assert done.code and "predict of the learner numbers gave '0'" in done.err
    assert "Traceback" not in done.err


@pytest.mark.slow
def test_an_edit_of_the_estimator_makes_a_new_candidate(plans, tickets, words_of):
    [before] = plans(*tickets, *words_of["bayes"])
    forget_plugins()
    Path("my_plugins.py").write_text(MY_PLUGINS.replace("Vectorizer()", "Vectorizer(binary=True)"))
    assert plans(*tickets, *words_of["bayes"])[0].recipe != before.recipe


@pytest.mark.slow
def test_eval_fits_without_dev_and_is_no_run_of_train(shotcaller, tickets):
    def rows_learned(run):
        [task] = json.loads((files_of(run["run_id"]) / "training_tasks.json").read_text())
        return task["rows"]

    scored = succeeded(shotcaller("eval", *tickets, "model=tfidf"))
    trained = succeeded(shotcaller("train", *tickets, "model=tfidf"))
    assert not trained["reused"] and trained["test_mean"] == scored["mean"]
    on_all = succeeded(shotcaller("eval", *tickets, "model=tfidf", "suite.dev_share=0"))
    drawn = succeeded(shotcaller("eval", *tickets, "model=tfidf", "suite.dev_share=0.2"))
    assert list(map(rows_learned, (drawn, scored, trained, on_all))) == [72, 96, 96, 96]

    Path("tfidf").mkdir()  # a folder of that name is not the learner
    succeeded(shotcaller("export", f"run={on_all['run_id']}"))
    Path("out").replace("tfidf")
    assert succeeded(shotcaller("train", *tickets, "model=tfidf"))["reused"]
    assert succeeded(shotcaller("eval", *tickets, "model.name=tfidf"))["mean"] == on_all["mean"]
    on_dev = shotcaller("eval", *tickets, "model.name=tfidf", "eval.split=dev")
    assert on_dev.code and "was trained on rows" in on_dev.err


@pytest.mark.slow
def test_a_mixed_field_is_raced_reported_compared_and_repeated(
    shotcaller, plans, tickets, words_of, encoder
):
    field = f"model.name={encoder}", "model.kind=tfidf,embedding,encoder,bayes"
    words = *tickets, *field, "plugins=[my_plugins]", "wording=bare,question", "selector.budget=8"
    words += ("suite.shots=5",)
    verdict = succeeded(shotcaller("select", *words, "selector=non_adaptive_fb"))
    names = {"tfidf", "bayes", "tiny-bert frozen", "tiny-bert fine-tuned"}
    assert {one["name"] for one in verdict["candidates"]} == names
    assert succeeded(shotcaller("select", *words, "selector=non_adaptive_fb"))["runs_launched"] == 0
    succeeded(shotcaller("report"))
    page = Path("out/report.html").read_text()
    assert all(name in page for name in names) and "optim.lr" not in page
    assert "at most 5 rows of each label. Those with epochs" in page
    succeeded(shotcaller("compare", "runs=[tfidf,'tiny-bert frozen']"))
    succeeded(shotcaller("export"))
    assert Predictor("out").labels == list(TOPICS)

    store = Store(TrackingSettings())
    for run in (run for run in store.runs() if run.kind == "train"):
        [plan] = plans(*shlex.split(repeating_command(store, run))[2:])
        assert plan.checkpoint == run.tags["shotcaller.checkpoint"]


@pytest.mark.slow
def test_a_head_is_not_put_on_an_encoder_that_has_changed(shotcaller, tickets, encoder):
    shutil.copytree(encoder, "own")
    run = succeeded(shotcaller("train", *tickets, "model=minilm", "model.name=own"))
    Path("own/config_sentence_transformers.json").write_text('{"prompts": {"query": "why "}}')
    done = shotcaller("export", f"run={run['run_id']}")
    assert done.code and "has changed since this classifier was fitted" in done.err


@pytest.mark.slow
def test_an_eval_on_dev_is_no_run_of_train(shotcaller, tickets):
    words = "suite=files", "suite.dev=[tickets.csv]", "suite.test=[]", "model=tfidf"
    scored = succeeded(shotcaller("eval", *words, "eval.split=dev"))
    trained = succeeded(shotcaller("train", *words))
    assert not trained["reused"] and trained["run_id"] != scored["run_id"]


@pytest.mark.slow
def test_a_changed_argument_is_named_before_training_again(shotcaller, tickets, words_of):
    succeeded(shotcaller("train", *tickets, *words_of["bayes"]))
    done = shotcaller("train", *tickets, "model=bayes", "plugins=[my_plugins]")
    assert "differs in model.arguments.alpha (was 0.5, now not set)." in done.err


@pytest.mark.slow
def test_an_unseeded_estimator_is_the_same_at_every_load_or_refused(shotcaller, tickets, words_of):
    words = *tickets, "model=forest", "plugins=[my_plugins]"
    run = succeeded(shotcaller("train", *words))
    succeeded(shotcaller("export", f"run={run['run_id']}", "rows=true"))
    logged = predictions_of(run["run_id"])
    found = Predictor("out").predict_proba(column(logged, "input"), options=logged[0]["options"])
    np.testing.assert_allclose(found, column(logged, "probabilities"))
    with pytest.raises(ShotcallerError, match="has not learned the label 'logn'"):
        Predictor("out").predict(["a"], options=["logn", "card_fee"])
    done = shotcaller("train", *words, "model.arguments.seeded_by_numpy=false")
    assert done.code and "then gives other answers" in done.err


@pytest.mark.slow
def test_a_tuned_winner_is_refitted_up_to_the_epoch_that_its_runs_chose(
    shotcaller, tickets, words_of
):
    stopping = "{_target_:pytorch_lightning.callbacks.EarlyStopping,monitor:dev/mean,mode:max}"
    words = (
        *tickets,
        *words_of["encoder"],
        "trainer.max_epochs=4",
        f"trainer.callbacks=[{stopping}]",
    )
    done = shotcaller("select", *words, "optim.lr=1e-3,1e-2", "selector.max_runs=4")
    store, refit = Logged(Path("mlruns")), succeeded(done)["best_run_id"]
    first_fits = [run for run in store.runs() if run.info.run_id != refit]
    its = [r for r in first_fits if r.data.tags["shotcaller.candidate"] == done.result["best"]]
    totals = np.sum([[s for _, s in store.curves(r.info.run_id)["dev/mean"]] for r in its], axis=0)
    epochs = max(range(4, 0, -1), key=totals.__getitem__)
    assert f"fitting again on 96 rows, for {epochs} epoch" in done.err
    steps = [store.curves(id)["train/loss"][-1][0] for id in (its[0].info.run_id, refit)]
    assert steps[1] / epochs >= steps[0] / 4 and len(store.curves(refit)["train/loss"]) == epochs
