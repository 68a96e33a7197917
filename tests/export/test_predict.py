"""`shotcaller predict`, against what runs logged and against plain readers of its file."""

import csv
import gzip
import json
import shutil
import tracemalloc
from pathlib import Path

import pandas as pd
import pytest

from shotcaller import Predictor, ShotcallerError
from shotcaller.commands.main import main
from shotcaller.data.files.settings import FileSettings
from shotcaller.data.files.unlabelled import read_unlabelled
from shotcaller.store import schema
from shotcaller.store.settings import TrackingSettings
from shotcaller.store.store import Store
from tests.learners.conftest import TOPICS, predictions_of, write_tickets

TEXTS = ["my card fee", 'late, "late" parcel', "login\nlocked; é", "007"]
TABLE = pd.DataFrame({"id": ["007", "1.50", "-3", "x"], "body": TEXTS, "note": ["", "b", "", "d"]})
DATA = ("suite=single", "suite.root=tickets.csv")
PROMPTED = ("trainer.max_epochs=0", "prompt.k=3", "eval.max_rows=8", "eval.demo_seeds=[13,21]")


def write_rows(path, rows):
    with Path(path).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)


def labelled(folder="out"):
    with Path(folder, "predictions.csv").open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def column(rows, name):
    return [row[name] for row in rows]


@pytest.fixture(scope="module")
def model(tmp_path_factory, empty_database):
    """An export of tfidf, which learned from a column called body."""
    folder = tmp_path_factory.mktemp("tfidf")
    shutil.copy(empty_database, folder)
    path = write_tickets(folder / "tickets.csv")
    path.write_text(path.read_text().replace("text,", "body,", 1))
    data = ["suite=single", f"suite.root={path}", "suite.files.input=body", "model=tfidf"]
    assert main(["eval", *data, f"tracking.uri={folder}", f"out={folder}/run"]) == 0
    run = json.loads((folder / "run/result.json").read_text())["run_id"]
    assert main(["export", f"run='{run}'", f"tracking.uri={folder}", f"out={folder}/model"]) == 0
    return folder / "model"


def lines(table):
    return table.to_json(orient="records", lines=True)


FORMS = {
    "a.csv": lambda path: TABLE.to_csv(path, index=False),
    "excel.csv": lambda path: TABLE.to_csv(path, index=False, sep=";", encoding="utf-8-sig"),
    "title.csv": lambda path: path.write_text("Tickets\n\n" + TABLE.to_csv(index=False), "utf-8"),
    "unicode.txt": lambda path: TABLE.to_csv(path, index=False, sep="\t", encoding="utf-16"),
    "a.tsv.gz": lambda path: TABLE.to_csv(path, index=False, sep="\t"),
    "a.jsonl.gz": lambda path: path.write_bytes(gzip.compress(lines(TABLE).encode())),
    "array.json": lambda path: TABLE.to_json(path, orient="records"),
    "columns.json": lambda path: TABLE.to_json(path),
    "split.json": lambda path: TABLE.to_json(path, orient="split"),
    "a.parquet": lambda path: TABLE.to_parquet(path),
    "a.xlsx": lambda path: TABLE.to_excel(path, index=False),
}


@pytest.mark.parametrize("name", FORMS)
def test_any_file_keeps_its_columns_and_order(shotcaller, project, model, name):
    FORMS[name](project / name)
    done = shotcaller("predict", f"path={name}", f"model.name={model}")
    assert (done.code, done.result["rows"]) == (0, 4), done.err
    rows, predictor = labelled(), Predictor(model)
    assert list(rows[0]) == [*TABLE, "prediction", "confidence"]
    assert [[row[key] for key in TABLE] for row in rows] == TABLE.to_numpy().tolist()
    assert column(rows, "prediction") == predictor.predict(TEXTS)
    assert column(rows, "prediction")[:3] == list(TOPICS)
    shares = predictor.predict_proba(TEXTS).max(axis=1)
    assert list(map(float, column(rows, "confidence"))) == pytest.approx(shares, abs=1e-6)
    has_mark = Path("out/predictions.csv").read_bytes().startswith(b"\xef\xbb\xbf")
    assert has_mark == (name in ("excel.csv", "unicode.txt", "a.xlsx"))


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("a.csv", 'body\nfee, card\n"late; ""box"""\n', ()),
        ("a.csv", 'Tickets\n\nbody\n"fee, card"\nlate; "box"\n', ()),
        ("a.txt", 'fee, card\n\nlate; "box"\n', ()),
        ("a.csv", '"fee, card"\n"late; ""box"""\n', ("header=false", "separator=,")),
        ("a.csv", 'a,b\nfee,card\n"late; ""box""",\n', ("input={a}, {b}",)),
        ("a.txt", '__label__x fee, card\n__label__y late; "box"\n', ()),
    ],
)
def test_texts_without_other_columns_stay_whole(project, name, text, words):
    Path(name).write_text(text)
    given = dict(word.split("=") for word in words)
    settings = FileSettings(**given | {"header": "header" not in given})
    rows = read_unlabelled(Path(name), settings, "body", with_options=False)
    assert [row.query.input.rstrip(", ") for row in rows] == ["fee, card", 'late; "box"']


def test_folders_nested_rows_and_own_options_are_read(project):
    for name in ("a/1.txt", "a/2.txt", "b/3.txt", "b/4.txt"):
        Path("texts", name).parent.mkdir(parents=True, exist_ok=True)
        Path("texts", name).write_text(f"of\n{name}")
    rows = list(read_unlabelled(Path("texts"), FileSettings(), "text", False))
    assert rows[2].cells == {"file": "texts/b/3.txt", "text": "of\nb/3.txt"}
    asked = [{"question": "Why?", "choices": ["so", "no"]}, {"question": "Who?", "id": 2}]
    Path("a.json").write_text(json.dumps({"data": [{"context": "Here.", "qas": asked}]}))
    rows = read_unlabelled(Path("a.json"), FileSettings(), "{context} {question}", True)
    assert [(row.query.input, row.query.options, len(row.cells)) for row in rows] == [
        ("Here. Why?", ("so", "no"), 3),
        ("Here. Who?", (), 3),
    ]


def test_users_text_stays_text_and_no_column_is_lost(shotcaller, model):
    texts = ["=1+1", "@SUM(A1)", " +card", "-late", "\t=A1"]
    write_rows("a.csv", [("", "body", "=x", "prediction"), *((0, t, "-2.5", "old") for t in texts)])
    done = shotcaller("predict", "path=a.csv", f"model.name={model}")
    rows = labelled()
    assert list(rows[0])[:5] == ["Unnamed: 0", "body", "'=x", "earlier_prediction", "prediction"]
    assert column(rows, "body") == [f"'{text}" for text in texts]
    assert (rows[0]["'=x"], rows[0]["earlier_prediction"]) == ("-2.5", "old")
    assert column(rows, "prediction") == Predictor(model).predict(texts)
    assert "kept as earlier_prediction" in done.err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,text\n1,fee\n", "no column 'body'. Set `input` to one of ['id', 'text']"),
        ("my card\nmy fee\n", "set header=false"),
        ("id,body\n" + "1,fee\n" * 600 + "2,card,fee\n", "line 602: the header has 2 columns"),
        ("id,body\n", "has no rows"),
        ("", "has no rows"),
    ],
    ids=range(5),
)
def test_a_bad_file_is_explained_and_leaves_nothing(shotcaller, model, text, message):
    Path("a.csv").write_text(text)
    done = shotcaller("predict", "path=a.csv", f"model.name={model}")
    assert (done.code, message in done.err, Path("out").exists()) == (1, True, False), done.err


def test_only_an_earlier_output_is_overwritten(shotcaller, model):
    Path("a.jsonl").write_text('{"body": "fee"}\n{"id": 2}\n{"body": "box", "tags": ["x"]}\n')
    words = "predict", f"model.name={model}", "out=kept", "bad_rows=skip"
    for _ in range(2):
        assert "Bad rows skipped: 1" in shotcaller(*words, "path=a.jsonl").err
        assert column(labelled("kept"), "tags") == ["", '["x"]']
    assert "among the rows" in shotcaller(*words, "path=kept/predictions.csv").err
    Path("kept/predictions.csv").write_text("mine\n")
    assert "not an earlier output" in shotcaller(*words, "path=a.jsonl").err


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.json"])
def test_a_long_file_is_read_whole_but_never_held(project, name):
    table = pd.DataFrame({"body": [f"{n} " + "long " * 1000 for n in range(6000)] + ["déjà\nvu"]})
    if name == "a.csv":
        table.to_csv(name, index=False, encoding="cp1252")
    else:
        table.to_json(name, orient="records", lines=name == "a.jsonl")
    rows = read_unlabelled(Path(name), FileSettings(), "body", False)
    tracemalloc.start()
    try:
        pairs = zip(rows, table["body"][:-1], strict=False)
        same = sum(row.query.input == text for row, text in pairs)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (same, peak < Path(name).stat().st_size / 2) == (6000, True), peak


@pytest.mark.slow
def test_the_winner_labels_a_file_whose_training_file_is_gone(shotcaller):
    write_tickets("tickets.csv")
    Path("my_plugins.py").write_text(
        "import shotcaller\nfrom sklearn.dummy import DummyClassifier\n"
        "shotcaller.register('learner', 'dummy', version=1)(lambda: DummyClassifier())"
    )
    field = "model=tfidf,dummy", "plugins=[my_plugins]", "selector=non_adaptive_fb"
    chosen = shotcaller("select", *DATA, *field, "selector.budget=2").result
    logged = predictions_of(chosen["best_run_id"])
    write_rows("new.csv", [("text",), *zip(column(logged, "input"))])
    Path("tickets.csv").unlink()
    done = shotcaller("predict", "path=new.csv")
    assert done.result["run_id"] == chosen["best_run_id"], done.err
    assert column(labelled(), "prediction") == column(logged, "prediction")
    right = sum(column(logged, "correct")) / len(logged)
    assert f"right in {right:.0%} of {len(logged)} answers" in done.out
    assert "only its leader" in done.err

    interrupt(Store(TrackingSettings()), chosen["run_id"])
    [leaders] = [run["run_id"] for run in chosen["runs"] if run["candidate"] == chosen["best"]]
    assert shotcaller("predict", "path=new.csv").result["run_id"] == leaders


def interrupt(store, selection, **changes):
    """Leaves a selection as Ctrl-C does: unfinished, and with no winner's run in its record."""
    with store.artifact(selection, "selection.json") as path:
        record = json.loads(path.read_text()) | {"best_run_id": None, "stop_reason": "interrupted"}
    store.reopen(selection).json("selection.json", record | changes)
    store.reopen(selection).untag(schema.COMPLETE)


@pytest.mark.slow
def test_a_prompted_winner_answers_as_on_test_wherever_it_goes(shotcaller):
    table = pd.read_csv(write_tickets("tickets.csv"))
    table.assign(team=["a", "b"] * 60, customer="private").to_csv("tickets.csv", index=False)
    words = *DATA, *PROMPTED, "prompt.template='{team}: {input}'", "prompt.method=direct,channel"
    chosen = shotcaller("select", *words, "selector.max_runs=4", "selector.slice_rows=6").result
    logged = [row for row in predictions_of(chosen["best_run_id"]) if row["demo_seed"] == 13]
    asked = pd.read_csv("tickets.csv").set_index("text").loc[column(logged, "input")].reset_index()
    asked[["text", "team"]].to_csv("new.csv", index=False)
    assert shotcaller("predict", "path=new.csv").code == 0
    rows = labelled()
    assert column(rows, "prediction") == column(logged, "prediction")

    assert "rows=true puts them in" in shotcaller("export", "out=bare").out
    assert not any(
        text in path.read_text() for path in Path("bare").glob("*.json") for text in table["text"]
    )
    inputs = asked.rename(columns={"text": "input"})
    with pytest.raises(ShotcallerError, match="learns from demonstrations"):
        Predictor("bare").predict(inputs)
    assert "add demonstrations=FILE" in shotcaller("predict", "path=new.csv", "model.name=bare").err
    given = shotcaller("predict", "path=new.csv", "model.name=bare", "demonstrations=tickets.csv")
    assert (given.code, given.err.count("Only 3 of 120")) == (0, 1), given.err

    assert shotcaller("export", "rows=true", "out=whole").code == 0
    assert "private" not in Path("whole/demonstrations.json").read_text()
    assert "holds 3 training rows" in Path("whole/README.md").read_text()
    predictor = Predictor("whole")
    losses = predictor.losses(inputs, [], logged[0]["options"])
    assert losses == [pytest.approx(row["losses"], abs=5e-3) for row in logged]
    assert predictor.predict_with_confidence(inputs) == [
        (row["prediction"], pytest.approx(float(row["confidence"]), abs=1e-5)) for row in rows
    ]

    interrupt(Store(TrackingSettings()), chosen["run_id"], runs=[])
    done = shotcaller("predict", "path=new.csv")
    assert done.result["run_id"] in column(chosen["slices"], "run_id"), done.err
    assert column(labelled(), "prediction") == column(logged, "prediction")
    assert shotcaller("export", "rows=true").code == 0
    shown = (Path(folder, "demonstrations.json").read_text() for folder in ("out", "whole"))
    assert len(set(shown)) == 1

    Path("tickets.csv").write_text(Path("tickets.csv").read_text().replace("fee", "fees"))
    for run in (done.result["run_id"], chosen["best_run_id"]):
        assert "tickets.csv has changed" in shotcaller("predict", "path=new.csv", f"run={run}").err


@pytest.mark.slow
def test_a_free_form_model_writes_what_it_wrote_on_test(shotcaller):
    rows = [(f"count from {n}", f"{n + 1}" + "\nend" * (n == 7)) for n in range(40)]
    write_rows("tickets.csv", [("question", "answer"), *rows])
    run = shotcaller("eval", *DATA, *PROMPTED, "eval.max_new_tokens=6").result["run_id"]
    logged = [row for row in predictions_of(run) if row["demo_seed"] == 13]
    write_rows("new.csv", [("text", "question"), *(("no", row["input"]) for row in logged)])
    done = shotcaller("predict", "path=new.csv", f"run={run}")
    assert "It gives no confidence" in done.out, done.err
    assert [text.lstrip("'") for text in column(labelled(), "prediction")] == column(
        logged, "prediction"
    )
    assert set(column(labelled(), "confidence")) == {""}
    shotcaller("export", f"run={run}")
    assert json.loads(Path("out/shotcaller.json").read_text())["answer_end"] == "\n\n"
