"""What each candidate of a mixed field gets to learn from, and what makes it a candidate."""

import json
import shutil
from collections import Counter
from pathlib import Path

import pytest

import shotcaller
from shotcaller.errors import ShotcallerError
from shotcaller.learners.kinds import settled
from shotcaller.learners.settings import ModelSettings
from tests.learners.conftest import TOPICS, write_tickets

SUITE = ("suite=files", "suite.dev=[tickets.csv]", "suite.test=[others.csv]")


def rows_learned(plan):
    [task] = plan.training_data.sample(plan.settings.split_seed).tasks
    return set(task.rows)


def scored_rows(episodes):
    return {episode.task.rows[row] for episode in episodes for row in episode.rows}


@pytest.mark.slow
@pytest.mark.parametrize("split_seed", [0, 3])
def test_on_one_draw_all_learn_from_the_same_few_rows(plans, tickets, encoder, split_seed):
    draw = (*tickets, "suite.shots=3", f"split_seed={split_seed}")
    trained = [
        *plans(*draw, "model=tfidf,pythia-14m"),
        *plans(*draw, f"model.name={encoder}", "model.kind=embedding,encoder"),
    ]
    [prompted] = plans(*draw, "trainer.max_epochs=0")
    rows = rows_learned(trained[0])
    assert Counter(row.output for row in rows) == dict.fromkeys(TOPICS, 3)
    assert all(rows_learned(plan) == rows for plan in trained)
    for episodes in (
        lambda plan: plan.dev_episodes(),
        lambda plan: plan.dev_episodes(fresh=True),
        lambda plan: plan.fixed_episodes("test"),
    ):
        assert all(set(episode.demos) == rows for episode in episodes(prompted))
        scored = scored_rows(episodes(prompted))
        assert scored and not scored & rows
        assert all(scored_rows(episodes(plan)) == scored for plan in trained)


def test_fewer_shots_are_part_of_more_and_another_draw_has_others(plans, tickets):
    two, four, other = (
        plans(*tickets, "model=tfidf", f"suite.shots={shots}", f"split_seed={seed}")[0]
        for shots, seed in ((2, 0), (4, 0), (4, 1))
    )
    assert rows_learned(two) < rows_learned(four) != rows_learned(other)
    assert two.dev_suite != four.dev_suite == other.dev_suite


@pytest.mark.slow
def test_with_shots_a_row_that_only_other_draws_learn_is_part_of_the_identity(plans, tickets):
    def fingerprints():
        words = (*tickets, "suite.shots=1", "trainer.max_epochs=0")
        return [plans(*words, command=verb)[0].fingerprint for verb in ("train", "eval")]

    [plan], before = plans(*tickets, "model=tfidf", "suite.shots=1"), fingerprints()
    unused = next(r for r in plan.suite.all_dev[0].pool if r not in rows_learned(plan))
    file = Path("tickets.csv")
    file.write_text(file.read_text().replace(f"{unused.input},", f"{unused.input.upper()},"))
    assert all(old != new for old, new in zip(before, fingerprints(), strict=True))


def test_in_a_suite_a_classifier_has_the_demonstrations_of_a_language_model(plans, tickets):
    write_tickets("others.csv", seed=1)
    classifier, prompted = plans(
        *SUITE, "suite.shots=2", "model=tfidf,pythia-14m", "trainer.max_epochs=0"
    )
    assert classifier.training_data is None
    episodes = classifier.fixed_episodes("test") + classifier.dev_episodes()
    assert episodes == prompted.fixed_episodes("test") + prompted.dev_episodes()
    for episode in episodes:
        assert Counter(row.output for row in episode.demos) == dict.fromkeys(TOPICS, 2)


def test_one_data_set_is_the_default_training_data(plans, tickets):
    [default] = plans(*tickets)
    own, starter = plans(*tickets, "train_data=suite,starter")
    assert default.fingerprint == own.fingerprint != starter.fingerprint
    assert plans()[0].settings.train_data.name == "starter"


@pytest.mark.slow
def test_a_setting_that_is_not_read_makes_no_candidate(plans, tickets, encoder, entailer):
    def candidates(*words):
        return len({plan.recipe for plan in plans(*tickets, *words)})

    assert candidates("model=tfidf,pythia-14m", "wording=bare,question") == 3
    assert candidates("model=tfidf", "optim.lr=1,2", "trainer.max_epochs=0,5", "prompt.k=0,4") == 1
    named = f"model.name={encoder}"
    assert candidates(named, "model.kind=tfidf,embedding,encoder", "optim.lr=1e-4,2e-5") == 4
    assert candidates(named, "model.kind=tfidf,embedding", "model.arguments.C=1,100") == 3
    assert candidates(named, "trainer.max_epochs=0,5", "trainer.batch_size=1,32") == 3
    assert candidates(named, "trainer.lora_rank=null,4", "prompt.method=direct,pmi") == 1
    words = "prompt.labels={login:a},{login:b}", "prompt.k=0,4", "trainer.max_epochs=0,5"
    assert candidates(f"model.name={entailer}", *words) == 2


def test_a_default_is_the_learners_own_and_may_be_spelled_out(plans, tickets, encoder):
    named = *tickets, f"model.name={encoder}"
    [default], [language_model] = plans(*named), plans(*tickets)
    spelled, other = plans(*named, "optim.lr=1e-4,2e-5", "model.arguments.C=100")
    assert (default.name, default.recipe) == ("tiny-bert fine-tuned", spelled.recipe)
    assert other.name == "tiny-bert fine-tuned optim.lr=2e-05"
    assert (default.settings.trainer.batch_size, default.settings.optim.schedule) == (32, "linear")
    assert (language_model.settings.optim.lr, language_model.settings.trainer.batch_size) == (
        2e-5,
        1,
    )


def test_the_kind_goes_by_the_models_files(project, encoder, entailer):
    sentences = shutil.copytree(encoder, "sentences")
    Path(sentences, "modules.json").write_text("[]")
    kinds = {
        encoder: "encoder",
        entailer: "nli",
        sentences: "embedding",
        "EleutherAI/pythia-14m": "lm",
    }
    assert {name: settled(ModelSettings(str(name))).kind for name in kinds} == kinds


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("model=tfidf suite.files.kind=free-form", "tfidf picks among labels, but the answers of"),
        ("model.name=NLI suite.files.kind=free-form", "tiny-mnli picks among options, but"),
        ("suite.shots=2 suite.files.kind=free-form", "suite.shots caps the rows of each label"),
        ("model=tfidf train_data=starter", "only from rows with the task's labels"),
        ("model=tfidf suite.dev_share=0", "leaves no Dev rows"),
        ("model=tfidf,pythia-14m model.arguments.C=1", "model.arguments.C is not an argument"),
        ("model.name=BERT model.arguments.C=0", "must be a number above 0"),
        ("model.name=NLI model.arguments.hypothesis=Yes", "has no place for the label"),
        ("model.name=NLI prompt.labels={logn:a}", "'logn', which is not a label"),
        ("model.name=BERT model.kind=nli", "has no entailment label"),
        ("model.kind=tfdif model.name=tfdif", "there is no learner called tfdif: use one of"),
        ("model=mine", "model=mine is unknown"),
        (
            "model=tfidf suite=files suite.dev=[tickets.csv] suite.test=[] prompt.k=0",
            "prompt.k=0",
        ),
    ],
)
def test_what_cannot_work_is_refused_in_one_line_before_any_run(
    shotcaller, tickets, encoder, entailer, words, cause
):
    words = words.replace("NLI", str(entailer)).replace("BERT", str(encoder)).split()
    done = shotcaller("train", "-m", *(() if "suite=files" in words else tickets), *words)
    [line] = [line for line in done.err.splitlines() if not line.startswith("warning")]
    assert done.code != 0 and cause in line
    assert not list(Path("mlruns").glob("artifacts/*"))


@pytest.mark.slow
def test_an_estimator_without_fit_is_refused(plans, tickets):
    shotcaller.register("learner", "mine")(lambda: json.JSONDecoder())
    with pytest.raises(ShotcallerError, match="returned a JSONDecoder: return an object with fit"):
        plans(*tickets, "model=mine")


def test_a_label_that_only_test_has_is_named(plans, tickets, caplog):
    rows = [f"{text} {number},{text},train" for text in ("fee", "box") for number in range(20)]
    rows += [f"{text} again {number},{text},test" for text in ("fee", "pin") for number in range(9)]
    Path("tickets.csv").write_text("\n".join(["text,label,split", *rows]))
    plans(*tickets, "model=tfidf")
    assert "No training row has the label pin," in caplog.text
