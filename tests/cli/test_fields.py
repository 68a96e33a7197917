"""A bare data file, fields and ranges, from the command's words to its points."""

import logging
import math
from itertools import pairwise
from pathlib import Path

import pytest
import yaml

from shotcaller.commands import CONFIG_DIR
from shotcaller.commands.config import lineup
from shotcaller.commands.config.composing import Composer
from shotcaller.commands.config.entering import points_of_values, points_of_words
from shotcaller.commands.config.fields import worded
from shotcaller.commands.config.jobs import checked_jobs
from shotcaller.errors import ShotcallerError
from shotcaller.learners import estimates
from shotcaller.learners.estimates import Seconds
from shotcaller.learners.lm.prompts.settings import PromptSettings

ENGLISH = "Please tell me what has become of the order that I sent in week {}"
INDONESIAN = "Tolong beri tahu saya bagaimana pesanan yang dikirim pada minggu {}"


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.INFO, "shotcaller")


def write(name="t.csv", header="text,label", *, row):
    Path(name).write_text("\n".join([header, *map(row, range(40))]))
    return name


def field(**candidates):
    Path("f.yaml").write_text(yaml.safe_dump({"candidates": candidates}, sort_keys=False))
    return "field=f.yaml"


def points(*words, command="select", user_dir=None):
    with Composer("config", user_dir) as composer:
        return points_of_words(composer, command, words)


def values(key, *words):
    section, name = key.split(".")
    return [point.config[section][name] for point in points(*words)]


def text(n):
    return " ".join(f"{word}{chr(97 + n % 26)}{chr(97 + n // 26)}" for word in ("on", "to", "by"))


def row(n):
    return f"{text(n)},{('billing', 'lost_card')[n % 2]}"


@pytest.mark.parametrize(
    "name", ["t.csv", "my tickets (2).csv", "a=1,b.csv", "${x}.csv", "007.csv"]
)
def test_a_bare_file_is_the_one_data_set(name, caplog):
    [point] = points(write(name, row=row), "model=tfidf")
    suite = point.config["suite"]
    assert (suite["name"], suite["root"], suite["files"]["metric"]) == ("single", name, "accuracy")
    assert point.swept  # so it is run, and not looked for among logged runs
    assert "40 rows. The input is 'text', and 'label' has 2 labels" in caplog.text
    assert "keeps back 8 rows for Test, and 32 are cross-validated" in caplog.text


def test_a_given_metric_and_a_yaml_task_s_own_are_kept():
    write(row=row)
    [point] = points("t.csv", "model=tfidf", "suite.files.metric=macro_f1")
    assert point.config["suite"]["files"]["metric"] == "macro_f1"
    Path("task.yaml").write_text("path: t.csv")
    assert points("task.yaml", "model=tfidf")[0].config["suite"]["files"]["metric"] is None


def test_columns_are_guessed_only_where_no_other_could_be_meant():
    write(header="No,Message,Team", row=lambda n: f"{n},{row(n)}")
    files = points("t.csv", "model=tfidf")[0].config["suite"]["files"]
    assert (files["input"], files["output"]) == ("Message", "Team")

    write(header="Message,Team,Priority", row=lambda n: f"{row(n)},{n % 3}")
    with pytest.raises(ShotcallerError, match=r"Set `output` to one of .*Team.*Priority"):
        points("t.csv", "model=tfidf")
    files = points("t.csv", "model=tfidf", "output=Team")[0].config["suite"]["files"]
    assert (files["input"], files["output"]) == ("Message", "Team")

    # A reply may give the answer away.
    write(header="Reply,Message,Team", row=lambda n: f"{text(n + 50)},{row(n)}")
    with pytest.raises(ShotcallerError, match="Set `input` to one of"):
        points("t.csv", "model=tfidf")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["nowhere.csv"], "nowhere.csv does not exist"),
        (["t.csv", "other.csv"], "both taken for data files"),
        (["t.csv", "suite=starter"], "leave out suite"),
        (["t.csv", "field=label"], "did you mean labels"),
        (["t.csv", "field=gone.yaml"], "does not exist"),
        (["t.csv", "field=labels", "model=tfidf"], "names its own models"),
        (["field=auto"], "goes by one data set"),
        (["field=labels"], "needs one data set with labels"),
        (["optim.lr=interval(1,1)"], "a lower and then a higher end"),
        (["optim.lr=tag(log,interval(0,1))"], "both above 0"),
        (["optim.lr=tag(lgo,interval(1,2))"], "unknown tag lgo"),
        (["optim.lr=interval(1,2)", "selector.samples=0"], "1 or more"),
        (["optim.lr=interval(1,2)", "selector.samples=1000000000"], "more than 10,000"),
    ],
)
def test_a_mistake_is_named(words, message):
    write(row=row)
    with pytest.raises(ShotcallerError, match=message):
        points(*words)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "lists no candidates"),
        ("3", "is not a field"),
        ("- model: tfidf", "lists no candidates"),
        ("candidates: [tfidf]", "lists no candidates"),
        ("candidates: {a: tfidf}", "a must hold keys"),
        ("candidates: {a: {model: tfidf}", "is not a field"),
        ("candidates: {a: {model: tfidf}, a: {model: minilm}}", "duplicate key a"),
        ("seed: 1\ncandidates: {a: {model: tfidf}}", "move seed under `settings:`"),
        ("candidates: {a: {modle: tfidf}}", "a of field=f.yaml: modle is not a setting"),
    ],
)
def test_a_broken_field_is_explained(content, message):
    Path("f.yaml").write_text(content)
    with pytest.raises(ShotcallerError, match=message):
        points("field=f.yaml")


@pytest.mark.slow
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_field_is_no_product_and_the_command_line_wins(encoding):
    Path("conf/field").mkdir(parents=True)
    lines = ["settings: {prompt.k: 3}", "candidates:", "  né: {optim.lr: 1e-4, seed: 5}"]
    lines += ["  b: {model: gpt2, prompt: {k: 1}}"]
    Path("conf/field/mine.yaml").write_text("\r\n".join(lines), encoding=encoding)
    found = points("field=mine", "seed=2", "split_seed=0,1", user_dir=Path("conf"))
    keys = [(c["candidate"], c["optim"]["lr"], c["prompt"]["k"]) for c in (p.config for p in found)]
    assert keys == [("né", 1e-4, 3)] * 2 + [("b", None, 1)] * 2
    assert {point.config["seed"] for point in found} == {2}
    # Each can be run again without the field.
    assert all(points(*point.overrides)[0].config == point.config for point in found)


def test_a_wording_is_written_from_the_labels():
    entry = worded({"prompt.template": "{input}: {labels}?"}, ["LOST_CARD", "HR", "a {b}"])
    assert entry["prompt.labels"] == {"LOST_CARD": "lost card"}
    wording = PromptSettings(template=entry["prompt.template"]).wording("")
    assert wording.fill({"input": "x"}) == "x: HR, lost card or a {b}?"
    twins = worded({"prompt.instruction": "{labels}"}, ["a_b", "a b"])
    assert twins == {"prompt.instruction": "a b or a_b"}


@pytest.mark.slow
def test_more_samples_keep_the_earlier_ones_and_spread_evenly():
    word = "optim.lr=tag(log,interval(1e-6,1e-2))"
    assert values("optim.lr", word, "selector.samples=3") == [1e-4, 1e-5, 1e-3]
    seven = values("optim.lr", word)
    assert seven[:3] == [1e-4, 1e-5, 1e-3]
    steps = [math.log10(b / a) for a, b in pairwise([1e-6, *sorted(seven), 1e-2])]
    assert steps == pytest.approx([0.5] * 8, abs=0.01)
    assert values("optim.lr", "optim.lr=interval(0.9,0.901)", "selector.samples=2") == [
        0.9005,
        0.90025,
    ]
    assert sorted(values("prompt.k", "prompt.k=interval(0,3)")) == [0, 1, 2, 3]


@pytest.mark.slow
def test_ranges_share_the_samples_in_whichever_order_they_are_typed():
    words = ["optim.lr=interval(0.1,1)", "optim.weight_decay=interval(0,1)", "selector.samples=6"]
    one, other = ([p.config["optim"] for p in points(*w)] for w in (words, words[::-1]))
    assert one == other
    # Each of six equal cells has one.
    assert len({(o["lr"] >= 0.55, int(3 * o["weight_decay"] + 0.01)) for o in one}) == 6
    with Composer("config") as composer:
        sweep = dict(word.split("=") for word in words[:2])
        from_python = points_of_values(composer, "select", {"selector.samples": 6}, sweep)
    assert [point.config["optim"] for point in from_python] == one


@pytest.mark.parametrize(
    "path", sorted(CONFIG_DIR.glob("field/*.yaml")), ids=lambda path: path.stem
)
def test_a_built_in_field_has_valid_settings(path, monkeypatch):
    monkeypatch.setattr("shotcaller.learners.kinds._small_files", lambda *_: None)
    jobs = checked_jobs(
        "train", points(write(row=row), f"field={path.stem}", command="train"), None
    )
    names = list(yaml.safe_load(path.read_text())["candidates"])
    assert [job.settings.candidate for job in jobs] == names


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "racing", "left_out"),
    [
        (lambda n: f"{ENGLISH.format(text(n))},{('yes', 'no')[n % 2]}", "bart-mnli", None),
        (lambda n: f"{ENGLISH.format(text(n))},{n % 2}", "mpnet", "the labels are no words"),
        (lambda n: f"{INDONESIAN.format(text(n))},{n % 2}", "multilingual-minilm", None),
        (lambda n: f"{text(n)},{text(n + 50)}", "smollm2-prompted", None),
    ],
)
def test_the_field_suits_the_task(make, racing, left_out, monkeypatch, caplog):
    monkeypatch.setattr("shotcaller.learners.kinds._small_files", lambda *_: None)
    monkeypatch.setattr(lineup, "estimate", lambda *_: Seconds(0, 1, 1))
    found = points(write(row=make))
    assert racing in [point.config["candidate"] for point in found]
    assert left_out in caplog.text if left_out else "Left out" not in caplog.text


@pytest.mark.slow
def test_what_is_too_slow_is_shortened_or_left_out(monkeypatch, caplog):
    def estimate(settings, data, epochs):
        return Seconds(0, int(settings.candidate[1:]) * (epochs or 1), 10)

    monkeypatch.setattr("shotcaller.learners.kinds._small_files", lambda *_: None)
    monkeypatch.setattr(lineup, "estimate", estimate)
    monkeypatch.setattr(lineup, "_LEAST_ROWS_SEEN", 40)
    untuned, tuned = {"model": "tfidf"}, {"model": "minilm-tuned"}
    words = write(row=row), field(a10=untuned, b50=untuned, c25=tuned, d6=tuned, e5=untuned)
    # Of 360 s, b50 would take more than half. c25 fits with 4 epochs, and d6 only with too few.
    found = points(*words, "selector.max_hours=0.1")
    assert [point.config["candidate"] for point in found] == ["a10", "c25", "e5"]
    assert found[1].config["trainer"]["max_epochs"] == 4
    assert found[1].overrides[-1] == "trainer.max_epochs=4"
    assert "c25 gets 4 epochs of 5" in caplog.text
    assert "Left out: b50, d6 (too slow here)" in caplog.text
    assert len(points(*words)) == 5
    assert len(points(*words, "selector.max_hours=0.0001")) == 1


def test_a_sweep_of_a_field_passes_over_those_that_do_not_read_it(monkeypatch):
    monkeypatch.setattr("shotcaller.learners.kinds._small_files", lambda *_: None)
    monkeypatch.setattr(lineup, "estimate", lambda *_: Seconds(0, 1, 1))
    words = write(row=row), field(a={"model": "tfidf"}, b={"model": "minilm-tuned"})
    assert [point.swept for point in points(*words, "optim.lr=1,2", "prompt.k=0,1")] == [
        ("candidate=a",),
        ("candidate=b", "optim.lr=1"),
        ("candidate=b", "optim.lr=2"),
    ]


def test_a_gpu_lets_more_in(monkeypatch):
    tuned = {"model": "pythia-14m", "trainer.max_epochs": 1000}
    words = write(row=row), field(a={"model": "tfidf"}, b=tuned), "selector.max_hours=0.1"
    monkeypatch.setattr(estimates, "visible_gpus", lambda: ["0"])
    monkeypatch.setattr(lineup, "_LEAST_ROWS_SEEN", 10**9)
    assert len(points(*words)) == 2
    assert len(points(*words, "model.device=cpu")) == 1
