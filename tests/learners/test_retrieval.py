"""Retrieved demonstrations, against a plain search and as a server receives them."""

import csv
import json
import shutil
from collections import Counter
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from shotcaller import Predictor
from shotcaller.data.copies import Copies
from shotcaller.data.episodes import fixed_episodes, own_episode
from shotcaller.data.records import EvalTask, Example, TrainTask
from shotcaller.data.settings import EvalSettings
from shotcaller.errors import ShotcallerError
from shotcaller.learners.estimates import estimate
from shotcaller.learners.lm.evaluator import Evaluator
from shotcaller.learners.lm.predicting import Asker
from shotcaller.learners.lm.prompts import PromptBuilder, PromptSettings
from shotcaller.learners.lm.prompts.records import Characters
from shotcaller.learners.retrieval import Retriever, Retrieving
from shotcaller.learners.settings import LearnerSettings
from shotcaller.runs.slicing import Slicer
from tests.learners.conftest import TOPICS, predictions_of, write_tickets
from tests.served.mock import for_rows, query, said, serving

LABELS = tuple(TOPICS)


@pytest.fixture
def nearest(encoder):
    return "prompt.demonstrations=nearest", f"prompt.encoder={encoder}", "prompt.k=2"


@pytest.fixture
def retriever(encoder):
    def make(**keys):
        prompt = PromptSettings(demonstrations="nearest", encoder=str(encoder), **keys)
        return prompt, Retriever(LearnerSettings(prompt=prompt), None, lambda: False)

    return make


@pytest.fixture
def rows(tmp_path):
    with write_tickets(tmp_path / "rows.csv", 40).open() as file:
        return [Example(row["text"], row["label"], LABELS) for row in csv.DictReader(file)]


@pytest.fixture(scope="module")
def search(encoder):
    """The texts of the k nearest rows, with the nearest last, by transformers alone."""
    import transformers as hf  # noqa: PLC0415

    model = hf.AutoModel.from_pretrained(encoder).requires_grad_(False)
    tokenizer = hf.AutoTokenizer.from_pretrained(encoder)

    @cache
    def vector(text):
        mean = model(**tokenizer(text, return_tensors="pt"))[0][0].mean(dim=0)
        return mean / mean.norm()

    def find(text, pool, k):
        texts = [row.input for row in pool if row.input != text]
        return sorted(texts, key=lambda other: float(vector(text) @ vector(other)))[-k:]

    return find


@pytest.fixture
def server():
    """It answers as the last demonstration does."""
    with serving() as mock:
        mock.behave = for_rows(lambda body: said(body, body["messages"][-2]["content"]))
        mock.words = "model=served", "model.name=big", f"model.base_url={mock.url}"
        yield mock


def shown(server):
    """By each query, the inputs of its demonstrations."""
    bodies = [one.body for one in server.rows]
    return {query(body): [turn["content"] for turn in body["messages"][1:-1:2]] for body in bodies}


def inputs(rows):
    return sorted(row.input for row in rows)


def test_a_row_gets_the_nearest_of_the_others_and_the_nearest_last(retriever, rows, search):
    tasks = [TrainTask("few", rows[:3]), TrainTask("many", rows[3:])]
    found = retriever(k=5)[1].within(tasks)
    for task in tasks:
        texts = [[demo.input for demo in its] for its in found[task.name]]
        assert texts == [search(row.input, task.rows, 5) for row in task.rows]


def test_copies_are_found_without_the_answer_and_a_template_is_no_copy():
    texts = (
        "My parcel is late again",
        "RT @ann: my parcel is LATE again!",
        "My parcel is late again 😡",
    )
    pool = [Example(text, "a") for text in (*texts, "My card is late again")]
    pool += [Example("Why?", "b", group="bob"), Example("How?", "b", unit="one")]
    assert Copies(pool).of(Example("my parcel is late, again.", "")) == {0, 1, 2}
    assert Copies(pool).of(Example("Who?", "", group="bob", unit="one")) == {4, 5}

    links = [
        Example(f"Is this link safe to open? https://x.org/{n}", "ab"[n % 2]) for n in range(30)
    ]
    assert Copies(links).of(links[7]) == {7}
    assert Copies(links).of(Example("Is this link safe to open? https://x.org/new", "")) == set()
    choices = [Example("Which is right?", "a", ("a", other)) for other in "bcd"]
    assert Copies(choices).of(replace(choices[1], output="")) == {1}


def test_a_tasks_pool_has_no_copy_of_a_scored_row_and_none_of_its_group(rows):
    scored = [rows[0], replace(rows[1], group="ann")]
    barred = [replace(rows[0], input=f"{rows[0].input.upper()}!"), replace(rows[2], group="ann")]
    pool = [*barred, *rows[3:]]
    task = EvalTask("t", "classification", "accuracy", scored, pool, {13: pool[:4], 21: pool[4:8]})
    [episode] = fixed_episodes([task], 2, EvalSettings(), "pool")
    assert inputs(episode.demos) == inputs(rows[3:])
    drawn = fixed_episodes([replace(task, shots=2)], 2, EvalSettings(), "pool")
    assert [Counter(row.output for row in one.demos) for one in drawn] == [Counter(LABELS * 2)] * 2


@pytest.mark.parametrize(
    ("most", "narrow", "does"),
    [(2, "auto", True), (3, "auto", False), (3, True, True), (2, False, False)],
)
def test_options_are_narrowed_to_the_neighbours_labels_whatever_the_answer(
    retriever, rows, most, narrow, does, monkeypatch
):
    monkeypatch.setattr("shotcaller.learners.lm.prompts.settings.MOST_OPTIONS", most)

    def offered(queries):
        parts = retriever(k=2, narrow=narrow)[1].row_by_row(own_episode(queries, rows[10:]))
        return [(one.demos, one.task.rows[one.rows[0]].options) for one in parts]

    found = offered(rows[:10])
    assert found == offered([replace(row, output="login") for row in rows[:10]])
    for demos, options in found:
        assert set(options) == ({demo.output for demo in demos} if does else set(LABELS))


def test_options_of_a_rows_own_are_not_narrowed(retriever, rows):
    own = [replace(row, options=(*LABELS, str(n))) for n, row in enumerate(rows)]
    [one] = retriever(k=1, narrow=True)[1].row_by_row(own_episode(own[:1], own[1:]))
    assert one.task.rows[0].options == own[0].options


def test_a_local_model_scores_as_if_each_row_had_been_given_its_neighbours(
    retriever, rows, search, pythia
):
    prompt, finder = retriever(k=2, narrow=True)
    task = EvalTask("t", "classification", "accuracy", rows[:12], rows[12:])
    episodes = fixed_episodes([task], 2, EvalSettings(), "pool")
    result = Retrieving(Evaluator(pythia, prompt, 8), finder).score(episodes).tasks["t"]
    plain, by_text = Evaluator(pythia, PromptSettings(k=2), 8), {row.input: row for row in rows}
    for row, found in zip(task.rows, result.predictions, strict=True):
        demos = [by_text[text] for text in search(row.input, task.pool, 2)]
        [[whole]] = plain.predict([own_episode([row], demos)])
        losses = [
            pytest.approx(loss, abs=0.02) if label in {demo.output for demo in demos} else None
            for label, loss in zip(LABELS, whole.losses, strict=True)
        ]
        assert (found.options, list(found.losses)) == (LABELS, losses)
        assert found.prediction == LABELS[np.argmax(found.probabilities)]
        assert sum(found.probabilities) == pytest.approx(1) and max(found.probabilities) <= 3 / 4
    lost = [one for one in result.predictions if one.answers[0] not in one.offered]
    assert lost and not any(one.correct for one in lost)
    assert result.chance == pytest.approx(1 / 3)


@pytest.mark.parametrize("window", [50, 100, 150, 1000])
def test_the_window_drops_the_farthest_in_scoring_and_in_fine_tuning(retriever, rows, window):
    from shotcaller.learners.lm.training_data import EpochSamples  # noqa: PLC0415

    prompt, finder = retriever(k=4, window=window)
    found = dict(zip(rows, finder.nearest("", rows, rows), strict=True))
    builder = PromptBuilder(Characters(), prompt)

    def expected(row, longest):
        pairs = [
            f"{one.input}\n{one.output}" for one in (*found[row], replace(row, output=longest))
        ]
        texts = ("\n\n\n".join(pairs[first:]) for first in range(len(pairs)))
        return next(text for text in texts if len(text) <= window)

    samples = EpochSamples([TrainTask("", rows)], builder, "query", 0, 0, {"": [*found.values()]})
    trained = {builder.text(samples[at].tokens) for at in range(len(samples))}
    assert trained == {expected(row, row.output) for row in rows}

    class Recorder:
        tokenizer, prompts = Characters(), set()

        def losses(self, prefix, requests):
            shared, context, target = requests[1]
            self.prompts.add(builder.text(prefix[:shared] + context + target))
            return [0.0] * len(requests)

    for row, demos in found.items():
        Asker(Recorder(), prompt, 8).predict(own_episode([row], demos))
    assert Recorder.prompts == {expected(row, "late_parcel") for row in rows}


@pytest.mark.parametrize("division", [(), ("suite.shots=4",), ("suite.dev_share=0.3",)])
def test_the_pool_is_what_a_classifier_is_fitted_on(plans, tickets, nearest, division):
    words = *tickets, *nearest, *division, "split_seed=3", "trainer.max_epochs=0"
    prompted, fitted = plans("model=pythia-14m,tfidf", *words)
    assert prompted.learns_from_rows and prompted.training_data is None
    for episodes, on_all_rows in (
        (prompted.dev_episodes(fresh=True), False),
        (prompted.fixed_episodes("test"), fitted.can_refit),
    ):
        [episode], [task] = episodes, fitted.training_data.sample(3, on_all_rows).tasks
        assert inputs(episode.demos) == inputs(task.rows)
        assert {*inputs(episode.demos)}.isdisjoint(inputs(episode.task.rows))


def test_in_a_suite_slices_dev_and_test_have_each_tasks_whole_pool(plans, nearest):
    [plan] = plans(*nearest, "trainer.max_epochs=0")
    pools = {task.name: inputs(task.pool) for task in (*plan.suite.all_dev, *plan.suite.test)}
    sliced = Slicer(plan.suite, plan.settings).episodes(1, *plan.learner.demonstrations)
    tested = plan.fixed_episodes("test")
    assert not plan.learns_from_rows and len(tested) == len(plan.suite.test)
    for episode in (*sliced, *plan.dev_episodes(), *tested):
        assert inputs(episode.demos) == pools[episode.task.name]


@pytest.mark.slow
def test_only_what_is_read_makes_a_candidate(plans, tickets, nearest, encoder, entailer):
    def recipes(*words):
        return [plan.recipe for plan in plans(*tickets, "trainer.max_epochs=0", *words)]

    plain = recipes("prompt.k=2")
    assert recipes("prompt.k=2", "prompt.encoder=none", "prompt.narrow=true") == plain
    assert recipes(*nearest[:2], "prompt.k=0") == recipes("prompt.k=0")
    assert recipes("model=tfidf", *nearest) == recipes("model=tfidf")
    [own] = recipes(*nearest)
    assert recipes(*nearest, "prompt.balanced=true") == [own]
    shutil.copytree(encoder, "moved")
    moved, other = recipes(nearest[0], "prompt.k=2", f"prompt.encoder=moved,{entailer}")
    assert (
        moved == own and len({own, other, *plain, *recipes(*nearest, "prompt.narrow=false")}) == 4
    )


def test_a_bad_encoder_is_refused_under_its_own_key(plans, tickets, nearest):
    Path("empty").mkdir()
    with pytest.raises(ShotcallerError, match=r"prompt\.encoder=empty lacks config"):
        plans(*tickets, nearest[0], "prompt.encoder=empty")
    header, rest = Path("tickets.csv").read_text().split("\n", 1)
    Path("tickets.csv").write_text(f"{header}\n{rest.replace('a', 'u').replace('e', 'u')}")
    with pytest.raises(ShotcallerError, match=r"cannot read the text.*set prompt\.encoder"):
        plans(*tickets, *nearest)


def test_tasks_prints_a_prompt_with_the_neighbours(shotcaller, rows, nearest, search):
    for split, its in (("train", rows[:30]), ("test", rows[30:])):
        with Path("both.csv").open("a") as file:
            file.write("text,label,split\n" * (split == "train"))
            file.writelines(f"{row.input},{row.output},{split}\n" for row in its)
    printed = shotcaller("tasks", "path=both.csv", *nearest).out.partition("A prompt of")[2]
    *demos, asked = (line for line in printed.splitlines() if line in inputs(rows))
    assert demos == search(asked, rows[:30], 2)


@pytest.mark.slow
def test_the_estimate_has_each_rows_own_prompt(plans, tickets):
    words = "prompt.demonstrations=random,nearest", "trainer.max_epochs=0", "model=distilgpt2"
    random, nearest = (estimate(p.settings, p.suite.single, 0) for p in plans(*tickets, *words))
    assert nearest.once > random.once and nearest.run > random.run


@pytest.mark.slow
def test_a_server_is_sent_the_neighbours_and_an_export_answers_as_test_did(
    shotcaller, plans, tickets, nearest, encoder, server, search
):
    words = (
        *tickets,
        *nearest,
        *server.words,
        "suite.shots=20",
        "split_seed=2",
        "prompt.narrow=true",
    )
    prices = "model.input_price=1", "model.output_price=1"
    foreseen = shotcaller("eval", *words, *prices, "dry_run=true").result["usage"]
    done = shotcaller("eval", *words)
    assert done.code == 0, done.err
    [plan] = plans(*words, command="eval")
    pool, test = plan.suite.single.training(2, 20, on_all_rows=True).rows, plan.suite.test[0].rows
    assert shown(server) == {row.input: search(row.input, pool, 2) for row in test}
    for turns in (one.body["messages"] for one in server.rows):
        assert {*turns[0]["content"].splitlines()[1:]} == {one["content"] for one in turns[2::2]}
    run, lost = done.result["run_id"], 0
    logged = predictions_of(run)
    for one in logged:
        assert sorted(one["options"]) == sorted(LABELS)
        lost += one["answers"][0] not in one["offered"]
    assert f"{lost} of {len(test)} rows count as wrong" in done.err
    assert foreseen["requests"] == len(test)
    assert shotcaller("eval", *words, *prices, "dry_run=true").result["usage"]["spent"] == 0

    texts, answers = [row.input for row in test], [one["prediction"] for one in logged]
    assert shotcaller("export", f"run={run}").code == 0
    assert not any(pool[0].input.encode() in path.read_bytes() for path in Path("out").glob("*.*"))
    with pytest.raises(ShotcallerError, match="give it some"):
        Predictor("out").predict(texts)
    assert Predictor("out").predict(texts, [(row.input, row.output) for row in pool]) == answers

    assert shotcaller("export", f"run={run}", "rows=true").code == 0
    assert (
        str(encoder)
        not in Path("out/shotcaller.json").read_text() + Path("out/README.md").read_text()
    )
    assert "torch==" in Path("out/requirements.txt").read_text()
    predictor = Predictor(Path("out").rename("winner"))
    assert inputs(predictor.demonstrations) == inputs(pool)
    assert predictor.predict(texts) == answers and len(server.rows) == len(test)
    predictor.predict([copy := f"{pool[0].input.upper()}!"])
    assert shown(server)[copy] == search(copy, pool[1:], 2)

    Path("new.csv").write_text("\n".join(["text", *texts]))
    assert shotcaller("predict", "path=new.csv", f"run={run}").code == 0
    with Path("out/predictions.csv").open() as file:
        assert [row["prediction"] for row in csv.DictReader(file)] == answers


@pytest.mark.slow
def test_a_served_models_misses_are_still_found(shotcaller, tickets, nearest, server):
    server.behave = for_rows(lambda body: said(body, "Pardon?"))
    done = shotcaller("eval", *tickets, *nearest, *server.words, "eval.max_rows=3")
    assert "misses" in {finding["check"] for finding in done.result["findings"]}


@pytest.mark.long
def test_a_fine_tuned_model_that_retrieves_is_scored_again_and_exported_alike(
    shotcaller, tickets, nearest
):
    words = "suite.dev_share=0.3", "split_seed=1", "trainer.max_epochs=1", "trainer.batch_size=8"
    done = shotcaller("train", *tickets, *nearest, *words, "prompt.narrow=true")
    assert done.code == 0, done.err
    logged = predictions_of(run := done.result["run_id"])
    again = predictions_of(shotcaller("eval", f"model.run={run}").result["run_id"])
    assert [one["offered"] for one in again] == [one["offered"] for one in logged]

    assert shotcaller("export", f"run={run}", "rows=true").code == 0
    assert len(json.loads(Path("out/demonstrations.json").read_text())) == 60
    texts, options = [one["input"] for one in logged], logged[0]["options"]
    for losses, one in zip(Predictor("out").losses(texts, (), options), logged, strict=True):
        assert losses == pytest.approx(one["losses"], abs=0.02)
