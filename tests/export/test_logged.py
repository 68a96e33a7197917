"""Which run is exported and what is said of it, on runs written straight into a store."""

import json
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
import yaml
from markdown_it import MarkdownIt
from mlflow import MlflowClient

from shotcaller.runs.settings import RunSettings
from shotcaller.store import schema
from shotcaller.store.settings import TrackingSettings
from shotcaller.store.store import Store
from tests.report.conftest import Lab

AWKWARD = "<script>a</script> | *b* _c_ `d` ``` [e](f) &amp; \\ ~~g~~ #"
SCORES = {"metric": "accuracy", "score": 0.625, "worst": 0.5, "chance": 0.25, "majority": 0.375}


@pytest.fixture
def store(project):
    return Store(TrackingSettings())


def trained(store, name="recipe", task="held-out", tags=(), draw=(), **changes):
    config = RunSettings().config() | dict(draw)
    config |= {section: config[section] | values for section, values in changes.items()}
    tags = {schema.CANDIDATE: name, schema.FINGERPRINT: name.encode().hex(), **dict(tags)}
    with store.new_run(name, "train", config, tags) as run:
        with run.writing(schema.CHECKPOINT_FOLDER) as folder:
            (folder / "config.json").write_text("{}")
            (folder / "model.safetensors").write_text(name)
            (folder / "private.json").write_text("{}")
        run.json(schema.TRAINING_TASKS_FILE, [{"name": f"{name} task", "rows": 3}])
        run.json("scores/dev.json", {"tasks": {"dev task": {}}})
        run.json("scores/test.json", {"mean": 0.625, "worst": 0.5, "tasks": {task: SCORES}})
        run.metrics({schema.BEST_EPOCH: 2, schema.BEST_DEV: 0.9, schema.TEST_MEAN: 0.625})
    return run.id


def selected(store, winner, stop_reason="confident", verdict="So it ended.", caveats=()):
    result = {"best_run_id": winner, "stop_reason": stop_reason, "confidence": 0.9}
    result |= {"verdict": verdict, "caveats": caveats, "best": "a", "metric": "best/dev_fresh"}
    standing = {"runs": 0, "failures": 0, "mean": None, "estimate": None, "belief": None}
    result |= {"candidates": [{"name": name, **standing} for name in "ab"], "runs": [], "next": []}
    result |= {"pair_by": [], "runs_left_out": {}, "about": "rows"}
    with store.new_run("select", "selection", RunSettings().config(), {}) as run:
        run.json("selection.json", {"run_id": run.id, **result})
    return run.id


def card():
    _, front, body = Path("out/README.md").read_text().split("---\n", 2)
    return yaml.safe_load(front), body


@pytest.mark.slow
def test_the_latest_selection_is_the_default_and_others_can_be_named(shotcaller, store):
    old, new = trained(store, "old"), trained(store, "new")
    first = selected(store, old)
    selected(store, new)
    for words, name in [((), "new"), ((f"run={first}",), "old"), ((f"run={old}",), "old")]:
        done = shotcaller("export", *words)
        assert (done.code, Path("out/model.safetensors").read_text()) == (0, name)
        assert "warning" not in done.err
    assert done.result["files"] == sorted(
        path.relative_to("out").as_posix()
        for path in Path("out").rglob("*")
        if path.is_file() and path.name != "result.json"
    )
    assert "private.json" not in done.result["files"]


@pytest.mark.slow
@pytest.mark.parametrize("stop_reason", ["run_limit", "budget_spent"])
def test_a_mere_leader_is_called_so(shotcaller, store, stop_reason):
    selected(store, trained(store), stop_reason, caveats=["One split only."])
    done = shotcaller("export")
    assert done.result["selection"]["settled"] is False
    for text in (done.err, card()[1]):
        assert "only its leader" in text
        assert "One split only." in text


def test_the_card_keeps_dev_and_test_apart(shotcaller, store):
    tags = {"shotcaller.train_data.hub": "org/tables@abc"}
    shotcaller("export", f"run={trained(store, tags=tags)}")
    front, body = card()
    assert (front["base_model"], front["datasets"]) == ("EleutherAI/pythia-14m", ["org/tables"])
    assert "**62.5**" in body.partition("```python")[0].partition("\n## ")[0]
    sections = dict(section.split("\n", 1) for section in body.split("\n## ")[1:])
    assert [title for title, text in sections.items() if "62.5" in text] == ["Test result"]
    assert [title for title, text in sections.items() if "90.0" in text] == ["How it was chosen"]


def test_the_card_takes_the_test_scores_of_a_later_evaluation(shotcaller, project):
    lab = Lab(project / "mlruns", "elsewhere")
    run = lab.store.reopen(lab.train("recipe", 0, 0.5))
    run.json(schema.TRAINING_TASKS_FILE, [])
    with run.writing(schema.CHECKPOINT_FOLDER) as folder:
        (folder / "config.json").write_text("{}")
    advice = f"shotcaller eval model.run={run.id} tracking.experiment=elsewhere"
    assert advice in shotcaller("export", f"run={run.id}").out

    settings = {"model.run": run.id, "eval.max_rows": 7}
    evaluation = lab.evaluate("recipe", {"qa": 0.75}, settings, weights="tuned")
    assert shotcaller("export", f"run={run.id}").result["test_mean"] == pytest.approx(0.75)
    assert evaluation in card()[1]
    assert "max_rows: 7" in card()[1]


def test_users_text_stays_text_in_the_card(shotcaller, store):
    changes = {"suite": {"test": [AWKWARD]}}
    selected(store, trained(store, AWKWARD, AWKWARD, **changes), verdict=f"{AWKWARD}\n# won")
    assert shotcaller("export").code == 0
    blocks = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(card()[1])
    inline = [token for block in blocks for token in block.children or ()]
    markup = {token.type for token in inline} - {"text", "code_inline"}
    assert markup == {"strong_open", "strong_close"}
    texts = [token.content for token in inline]
    assert texts.count(AWKWARD) == 2  # the title, and the Test task's cell
    assert f"{AWKWARD} task" in texts
    assert any(f"{AWKWARD} # won" in text for text in texts)
    [scoring, _] = [yaml.safe_load(block.content) for block in blocks if block.info == "yaml"]
    assert scoring["suite"]["test"] == [AWKWARD]


def test_no_local_path_or_credential_is_published(shotcaller, store):
    home = "/home/secret/my secret"
    source = RunSettings().config()["train_data"] | {"name": "files", "path": f"{home}/more.csv"}
    winner = trained(
        store,
        f"base model.name={home}/base",
        model={"name": f"{home}/base"},
        train_data={"name": "tables", "path": f"{home}/docs", "mix": [source]},
        suite={"name": "files", "root": home + "/tasks", "test": ["C:\\secret\\rows.csv"]},
        tracking={"uri": "https://me:secret@localhost"},
    )
    selected(store, winner, verdict=f"{home}/base won.", caveats=["a path=/srv/secret/rival lost"])
    assert shotcaller("export").code == 0
    for name in ("README.md", "shotcaller.json", "result.json"):
        assert "secret" not in Path("out", name).read_text().replace(f"{home}/base task", "")
    front, body = card()
    assert "base_model" not in front
    assert all(name in body for name in ("path: docs", "path: more.csv", "- rows.csv", "=rival"))


@pytest.mark.slow
def test_tasks_seen_are_handed_down_through_runs_and_folders(shotcaller, store):
    shotcaller("export", f"run={trained(store, 'first')}")
    Path("out").rename("base")
    second = trained(store, "second", model={"name": "base"})
    shotcaller("export", f"run={trained(store, 'third', model={'run': second})}")
    seen = json.loads(Path("out/shotcaller.json").read_text())["seen_tasks"]
    assert seen == ["dev task", "first task", "second task", "third task"]
    assert second in card()[1]


def test_a_tuned_model_keeps_the_licence_of_its_base(shotcaller, store):
    Path("base").mkdir()
    Path("base/LICENSE.txt").write_text("Keep this notice.")
    Path("base/README.md").write_text("---\nlicense: other\nlicense_name: own-1.0\n---\nA card.")
    first = trained(store, model={"name": "base"})
    shotcaller("export", f"run='{trained(store, 'second', model={'run': first})}'")
    assert Path("out/LICENSE.txt").read_text() == "Keep this notice."
    assert "- The base model, `base`: own-1.0.\n- The data: not known" in card()[1]


def test_the_card_names_the_licence_of_hub_data(shotcaller, store, project, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(project / "hub"))
    snapshot = project / "hub/datasets--org--tables/snapshots" / ("a" * 40)
    snapshot.mkdir(parents=True)
    (snapshot / "README.md").write_text("---\nlicense:\n- cc-by-4.0\n---\n")
    Path("base").mkdir()
    tags = {"shotcaller.train_data.hub": f"org/tables@{snapshot.name}"}
    shotcaller("export", f"run='{trained(store, tags=tags, model={'name': 'base'})}'")
    assert "- org/tables: cc-by-4.0." in card()[1]


def failed(store, kind):
    with suppress(RuntimeError), store.new_run("x", kind, RunSettings().config(), {}) as run:
        raise RuntimeError
    return run.id


def foreign(store, tags=None):
    client = MlflowClient(store.location.uri)
    return client.create_run(store.experiment_id, tags=tags).info.run_id


def without_weights(store):
    run = store.reopen(trained(store))
    run.remove(schema.CHECKPOINT_FOLDER)
    run.tags({schema.WEIGHTS_REMOVED: "true"})
    return run.id


@pytest.mark.parametrize(
    ("make", "is_named", "message"),
    [
        (trained, False, "has no selection: run `shotcaller select`"),
        (lambda s: (selected(s, trained(s)), failed(s, "selection")), False, "has not finished"),
        (lambda s: selected(s, None, "out_of_logged_runs"), False, "has no winner (So it ended)"),
        (lambda s: selected(s, foreign(s)), False, "logged by another program"),
        (lambda s: failed(s, "train"), True, "failed: run its command again"),
        (lambda s: foreign(s, {schema.FORMAT: "1"}), True, "has not finished"),
        (without_weights, True, "selector.keep_leaders"),
        (lambda s: trained(s)[:3], True, "too short"),
    ],
)
def test_what_cannot_be_exported_is_explained(shotcaller, store, make, is_named, message):
    run_id = make(store)
    done = shotcaller("export", *[f"run='{run_id}'"] * is_named)
    [line] = done.err.splitlines()
    assert (done.code, message in line, Path("out").exists()) == (1, True, False), line


def test_a_folder_must_be_named(shotcaller):
    assert "add out=" in shotcaller("export", "out=null").err


def on_draw(store, name, draw, score):
    config = {"seed": draw, "split_seed": draw}
    run_id = trained(store, name, draw=config)
    store.reopen(run_id).metrics({schema.FRESH_DEV: score})
    return run_id


@pytest.mark.slow
def test_a_selection_without_a_winner_is_out_of_date_too(shotcaller, store, monkeypatch):
    monkeypatch.setattr("shotcaller.study.selecting.attach_report", lambda *arguments: None)
    on_draw(store, "a", 0, 0.3), on_draw(store, "b", 0, 0.4)
    assert "A claim takes 10 draws" in shotcaller("select").out
    on_draw(store, "a", 1, 0.9)
    done = shotcaller("export")
    assert (done.code, "is out of date (1 run added)" in done.err) == (1, True)


@pytest.mark.slow
def test_report_and_export_say_when_a_selection_is_out_of_date(shotcaller, store):
    early = on_draw(store, "early", 0, 0.3)
    hidden = on_draw(store, "late", 0, 0.8)
    store.client.delete_run(hidden)
    selection = shotcaller("select").result["run_id"]
    done = shotcaller("export")
    assert ("compared nothing" in done.err, "out of date" in done.err) == (True, False)
    assert done.result["selection"]["confidence"] is None

    store.client.restore_run(hidden)
    on_draw(store, "late", 1, 0.81)
    done = shotcaller("export")
    assert (done.result["run_id"], done.result["selection"]["settled"]) == (early, False)
    assert all("is out of date (2 runs added)" in text for text in (done.err, card()[1]))
    report = shotcaller("report")
    assert (report.result["best"], "last selection chose early" in report.err) == ("late", True)
    assert "is out of date" in shotcaller("report", f"run={selection}").result["caveats"][0]

    for draw in range(1, 4):
        on_draw(store, "early", draw, 0.3 - draw / 99), on_draw(store, "late", draw + 1, 0.7)
    winner = shotcaller("select", "selector=paired").result["best_run_id"]
    assert "out of date" not in shotcaller("export").err
    store.client.delete_run(winner)
    assert "1 of its runs deleted, the winner's" in shotcaller("report").err
    done = shotcaller("export")
    assert (done.code, "out of date" in done.err) == (1, True)
    assert shotcaller("select", "selector=paired").code == 0
    assert shotcaller("export").result["candidate"] == "late"


@pytest.mark.slow
@pytest.mark.parametrize("hashed", [True, False])
def test_a_damaged_artifact_stops_an_export_in_one_line(shotcaller, store, hashed):
    run_id = trained(store)
    names = ["config.yaml", "training_tasks.json", "scores/dev.json", "scores/test.json"]
    for name in names if not hashed else ():
        store.client.delete_tag(run_id, f"sha256.{name}")
    for name in [*names, "checkpoint/model.safetensors"]:
        path = store.artifacts(run_id).root / name
        whole = path.read_text()
        path.write_text(whole[: len(whole) // 2].rpartition("\n")[0])
        done = shotcaller("export", f"run='{run_id}'")
        [line] = done.err.splitlines()
        assert (done.code, f"the {name} of run" in line, Path("out").exists()) == (1, True, False)
        path.write_text(whole)
    assert shotcaller("export", f"run='{run_id}'").code == 0


@pytest.mark.slow
def test_a_store_that_cannot_be_written_is_reported_and_exported(shotcaller, store, project):
    run_id = on_draw(store, "only", 0, 0.5)
    shotcaller("select")
    Path("mlruns/mlflow.db.lock").unlink()
    subprocess.run(["chmod", "-R", "a-w", "mlruns"], check=True)
    # Root may write anywhere, unless it gives that up.
    as_user = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    script = f"""
from shotcaller.commands.main import main
assert main(["report"]) == main(["export", "out=model"]) == 0
assert main(["export", "run='{run_id}'", "tracking.experiment=other", "out=named"]) == 0
assert main(["select"]) == 1
"""
    done = subprocess.run([*as_user, sys.executable, "-c", script], capture_output=True, text=True)
    subprocess.run(["chmod", "-R", "u+w", "mlruns"], check=True)
    assert (done.returncode, "read-only" in done.stderr.splitlines()[-1]) == (0, True), done.stderr
    assert not Path("mlruns/mlflow.db.lock").exists()


@pytest.mark.slow
@pytest.mark.parametrize("chosen", [True, False])
def test_findings_reach_the_terminal_and_the_card(shotcaller, store, chosen):
    same, leak = "In dev: every row got the same prediction.", "In test: /home/me/a.csv leaks."
    found = {"dev": same, "dev_fresh": same, "test": leak}
    run = trained(store, tags={schema.FINDINGS + name: text for name, text in found.items()})
    done = shotcaller("export", f"run={selected(store, run) if chosen else run}")
    for text in (done.err, card()[1]):
        assert (text.count(same), text.count("In test: a.csv leaks.")) == (1, 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    "quoted", ["'secret'", '"it\'s secret"', "['secret', 'b']", ["secret"] * 9]
)
def test_a_finding_publishes_no_text_of_a_row(shotcaller, store, quoted):
    finding = f"In dev: the options' text {quoted!s:.60} looks odd."
    shotcaller("export", f"run={trained(store, tags={schema.FINDINGS + 'dev': finding})}")
    assert "In dev: the options' text (left out) looks odd." in card()[1].replace("\\", "")
