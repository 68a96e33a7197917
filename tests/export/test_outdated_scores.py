"""A real store of the first release, edited to hold what has since been corrected."""

import json

import pytest

from shotcaller import load_runs
from shotcaller.scoring import rules
from shotcaller.store import schema
from shotcaller.store.details import Details
from shotcaller.study.outdated import outdated_scores
from tests.released.conftest import expected  # noqa: F401 (the old store)
from tests.report.conftest import Lab, split_result

pytestmark = pytest.mark.usefixtures("expected")


def outdated(caveats):
    return [caveat for caveat in caveats if caveat.startswith("Outdated scores")]


def edit(project, files, **changes):
    for path in project.glob(f"old/artifacts/*/artifacts/{files}"):
        content = json.loads(path.read_text())
        for part in content.get("tasks", {"whole": content}).values():
            part.update(changes)
        path.write_text(json.dumps(content))


def caveats_on_the_winner(project):
    winner = json.loads((project / "expected.json").read_text())["best_run_id"]
    return outdated_scores(Details(Lab(project / "old").store), [winner], winner)


def test_scores_that_no_correction_touches_get_no_caveat(project):
    assert caveats_on_the_winner(project) == []


@pytest.mark.parametrize(
    ("files", "changes", "words"),
    [
        ("scores/dev.json", {"metric": "token_f1"}, ("Dev scores", "token_f1", "trains nothing")),
        ("scores/test.json", {"metric": "exact_match"}, ("Test scores", "exact_match")),
        ("scores/test.json", {"chance": 0.0}, ("Test scores", "generated_labels")),
        ("checkpoint/tokenizer_config.json", {"add_prefix_space": True}, ("space", "anew")),
    ],
)
def test_a_caveat_names_the_rule_and_the_remedy(project, files, changes, words):
    edit(project, files, **changes)
    [caveat] = caveats_on_the_winner(project)
    assert all(word in caveat for word in words), caveat


def test_scores_under_the_corrected_rule_get_none():
    task = {"metric": "exact_match", "chance": 0.0}
    assert rules.missed_corrections(task, "exact_match=2 several_lines=2") == set()


@pytest.mark.slow
def test_report_and_export_give_the_caveat(shotcaller, project):
    edit(project, "scores/*.json", metric="exact_match")
    done = shotcaller("export", "tracking.uri=old")
    assert len(outdated(done.result["selection"]["caveats"])) == 2
    assert "Outdated scores" in done.err
    assert "Outdated scores" in (project / "out/README.md").read_text()
    assert len(outdated(shotcaller("report", "tracking.uri=old").result["caveats"])) == 2


def test_a_run_that_is_exported_by_its_id_gets_it_too(shotcaller, project, expected):  # noqa: F811
    edit(project, "scores/test.json", metric="exact_match")
    done = shotcaller("export", "tracking.uri=old", f"run={expected['best_run_id']}")
    assert "Outdated scores" in done.err
    assert "Outdated scores" in (project / "out/README.md").read_text()
    frame = load_runs({"tracking.uri": "old"})
    assert list(frame["outdated"]) == list(frame["test_mean"].notna())


@pytest.mark.slow
def test_select_gives_the_caveat_until_the_scores_are_measured_again(shotcaller, project):
    tested = "selector.filter=params.trainer.max_epochs = '2' and params.seed = '1'"
    logged = ("select", "tracking.uri=old", tested)
    edit(project, "scores/test.json", metric="exact_match")
    done = shotcaller(*logged)
    assert (len(outdated(done.result["caveats"])), "Outdated scores" in done.err) == (1, True)

    old, store = done.result["best_run_id"], Lab(project / "old").store
    config = store.config(old)
    config["model"]["run"] = old
    tags = {schema.TEST_OF: old, schema.TEST_RULES: "exact_match=2", schema.MEASUREMENT: "new"}
    with store.start("again", "eval", config, tags).to_its_end() as again:
        result = split_result({"test": 0.75}, rows=44)
        again.json("scores/test.json", result.summary())
        again.scores("test", result)
    assert outdated(shotcaller("export", "tracking.uri=old").result["selection"]["caveats"]) == []
    done = shotcaller(*logged).result
    assert (outdated(done["caveats"]), done["test_run_id"]) == ([], again.id)


def retag(project, runs, **tags):
    for run in runs:
        Lab(project / "old").store.add_tags(run, tags)


def test_select_stops_if_every_score_is_outdated(shotcaller, project):
    edit(project, "scores/dev.json", metric="exact_match")
    done = shotcaller("select", "tracking.uri=old")
    assert (done.code, "outdated every score" in done.err) == (1, True)


@pytest.mark.slow
def test_fast_path_runs_of_mpt_are_neither_ranked_nor_reused(shotcaller, project):
    store = Lab(project / "old").store
    trained = [run for run in store.runs() if run.kind == "train" and run.has_checkpoint]
    retag(
        project,
        [run.id for run in trained],
        **{schema.SHARED_PREFIX: "true", schema.CHECKPOINT: "c", schema.RECIPE: "r"},
    )
    assert len(store.runs_of("r")) == len(store.runs_tagged(schema.CHECKPOINT, "c")) == len(trained)
    edit(project, "checkpoint/config.json", model_type="mpt")
    assert store.runs_of("r") == store.runs_tagged(schema.CHECKPOINT, "c") == []
    done = shotcaller("select", "tracking.uri=old")
    assert done.result["runs_left_out"]["outdated"] == len(trained)
    assert not any(run.id in json.dumps(done.result) for run in trained)
