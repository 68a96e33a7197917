"""No model is scored on rows that it learned, and near copies count as one row."""

import json
import math
from pathlib import Path

import pytest

from shotcaller.commands.config.inheriting import run_settings
from shotcaller.runs.lineage import SEEN_ROWS_FILE
from shotcaller.runs.planner import Planner
from shotcaller.store import schema
from shotcaller.store.settings import TrackingSettings
from shotcaller.store.store import Store
from shotcaller.study.stored_rows import rows_behind
from tests.data.test_copies import assert_apart, copied, note, number_of, save
from tests.released.test_pins import composed

pytestmark = pytest.mark.usefixtures("no_torch")

FAKE = ("plugins=[tests.fake_learner]", "model=fake")
SINGLE = ("suite=single", "suite.root=notes.csv", "suite.files.metric=accuracy")


def notes(numbers, end="."):
    return [(note(n) + end, "ab"[n % 2]) for n in numbers]


@pytest.mark.slow
@pytest.mark.parametrize("given", ["export", "run", "earlier run"])
def test_a_copy_of_the_training_file_is_refused_under_any_name(shotcaller, project, given):
    save(notes(range(60)))
    run = shotcaller("train", *SINGLE, "model=tfidf").result
    model = f"model.run='{run['run_id']}'"
    if given == "earlier run":
        Store(TrackingSettings()).reopen(run["run_id"]).remove(SEEN_ROWS_FILE)
    elif given == "export":
        shotcaller("export", f"run='{run['run_id']}'")
        model = f"model.name={Path('out').rename('exported')}"
        assert "soaked" not in Path("exported/shotcaller.json").read_text()
    save(notes(range(200), end="!"), "extended.csv")
    for suite in (
        ("suite=single", "suite.root=extended.csv"),
        ("suite=files", "suite.test=[extended.csv]"),
    ):
        done = shotcaller("eval", model, *suite)
        [line] = done.err.splitlines()
        assert (done.code, "was trained or chosen on" in line, "of extended" in line) == (
            1,
            True,
            True,
        )
    assert shotcaller("eval", model, *SINGLE).result["mean"] == run["test_mean"]
    save(notes(range(60, 100)), "new.csv")
    assert shotcaller("eval", model, "suite=files", "suite.test=[new.csv]").code == 0


def test_copies_of_random_labels_teach_nothing_and_count_once(shotcaller, project):
    save(copied(200))
    run_id = shotcaller("train", *SINGLE, "model=tfidf").result["run_id"]
    store = Store(TrackingSettings())
    with store.artifact(run_id, "scores/test.json") as path:
        scores = json.loads(path.read_text())
    mean, (low, high) = scores["mean"], scores["interval"]
    assert mean < 0.7
    # The 200 Test rows are 40 pieces of evidence.
    assert (high - low) / 2 == pytest.approx(2 * math.sqrt(mean * (1 - mean) / 40), rel=0.2)
    rows = rows_behind(store, store.run(run_id), schema.TEST_MEAN)
    assert (len(rows.effects), rows.size) == (40, 200)


def test_runs_that_parted_the_copies_are_not_reused_and_the_command_says_why(shotcaller, project):
    save(notes(range(30)))
    words = ("train", *FAKE, *SINGLE, "trainer.max_epochs=0")
    shotcaller(*words)
    save(copied(30))
    done = shotcaller(*words)
    assert not done.result["reused"]
    assert "150 rows of this file are near copies or in groups" in done.err
    assert "near copies" not in shotcaller(*words).err


def test_the_rows_that_choose_an_epoch_have_no_twin_in_the_fresh_episode(project):
    save(copied())
    point = composed("config", [*SINGLE, "model=tfidf", "suite.dev_share=0.2"])
    plan = Planner().training(run_settings("train", point))
    episodes = [plan.dev_episodes(fresh)[0] for fresh in (False, True)]
    assert [len(episode.rows) for episode in episodes] == [20, 20]
    assert_apart([[e.task.rows[row] for row in e.rows] for e in episodes], number_of)


def test_macro_f1_names_the_labels_that_it_leaves_out(shotcaller, project):
    save([*notes(range(40)), (note(40), "rare"), (note(41), "rarer")])
    done = shotcaller("eval", *FAKE, *SINGLE[:2])
    assert done.result["tasks"]["notes"]["labels_left_out"] == ["rare", "rarer"]
    assert "macro-F1 covers 2 of the 4 labels" in done.out + done.err
