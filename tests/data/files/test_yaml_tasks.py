import datasets
import pytest

from shotcaller.data.files.settings import FileSettings
from shotcaller.data.records import Example
from tests.data.reading import read_eval_tasks, read_train_tasks

PAIRS = "Premise,Hypothesis,gold\n007,NA,0\n2015-01-02,None,1\n"
TASK = """\
input: "{premise}\\nSo: {hypothesis}?"
output: gold
labels: {0: yes, 1: no}
metric: accuracy
"""
ROWS = [
    Example("007\nSo: NA?", "yes", ("yes", "no")),
    Example("2015-01-02\nSo: None?", "no", ("yes", "no")),
]
DEFAULTS = FileSettings()


def test_a_task_from_one_file(save, tmp_path):
    save("data/pairs.csv", PAIRS)
    save("nli.yaml", ("path: data/pairs.csv\npool_size: 0\nsheet:\n" + TASK).encode("utf-16"))
    # In a folder, the file that the task names is not a second task.
    [task] = read_eval_tasks(tmp_path, FileSettings(metric="token_f1"))
    assert (task.name, task.kind, task.metric) == ("nli", "classification", "accuracy")
    assert (task.rows, task.pool) == (ROWS, [])


def test_a_task_from_splits_and_patterns(save):
    for name in ("part1", "part2"):
        save(f"{name}.jsonl", [{"premise": name, "hypothesis": "h", "gold": 1}])
    save("held.csv", PAIRS)
    path = save("a.yml", "name: 007\ntrain: part*.jsonl\ntest: held.csv\n" + TASK)
    [task] = read_eval_tasks(path, DEFAULTS)
    assert (task.name, task.rows) == ("007", ROWS)
    assert [row.input for row in task.pool] == ["part1\nSo: h?", "part2\nSo: h?"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path: a.csv\nmetrc: accuracy", "line 2: unknown key 'metrc'; did you mean metric?"),
        ("path: a.csv\nkind: essay", "line 2: `kind`: Input should be 'classification'"),
        ("path: a.csv\npool_size: -1", "line 2: `pool_size`"),
        ("path: a.csv\ninput: {premise}", "needs quotes"),
        ("path: a.csv\ninput: {a} and {b}", "line 2: not valid YAML"),
        ("path: a.csv\npath: b.csv", "line 2: `path` is there twice"),
        ("path: a.csv\nlabels: {0: a, 0: b}", "line 2: `0` is there twice"),
        ("path: a.csv\nencoding: klingon", "a.yaml: Unknown encoding"),
        ("path: a.csv\ntest: a.csv", "not both"),
        ("train: a.csv\ntest: a.csv", "the same rows"),
        ("path: b.csv", "there is no file"),
        ("input: a", "say where the rows are"),
        ("", "is not a task"),
    ],
)
def test_faults_in_a_task(save, refusal, text, message):
    save("a.csv", PAIRS)
    assert message in refusal(save("a.yaml", text))


@pytest.mark.parametrize(
    ("labels", "words"),
    [(None, ("neg", "pos")), ({"neg": "bad", "pos": "good"}, ("bad", "good")), (("n", "p"),) * 2],
)
def test_class_names_of_a_file_written_by_datasets(tmp_path, labels, words):
    features = {
        "text": datasets.Value("string"),
        "label": datasets.ClassLabel(names=["neg", "pos"]),
    }
    rows = datasets.Dataset.from_dict({"text": ["a"], "label": [1]}, datasets.Features(features))
    rows.to_parquet(tmp_path / "a.parquet")
    [task] = read_train_tasks(tmp_path / "a.parquet", FileSettings(labels=labels))
    assert task.rows == [Example("a", words[1], words)]


CARD = b"""---
configs:
- config_name: pairs
  data_files:
  - split: train
    path: pairs/train-*
  - split: matched
    path: [pairs/held.csv]
- config_name: other
  data_files: "**/other.csv"
dataset_info:
- config_name: other
- config_name: pairs
  features:
  - {name: premise, dtype: string}
  - name: gold
    dtype:
      class_label:
        names: {'0': entailed, '1': unrelated}
---
# A data set
"""
TRAIN = b"premise,hypothesis,gold\np,h,1\n"
FILES = {
    "README.md": CARD,
    "pairs/train-00000-of-00001.csv": TRAIN,
    "pairs/held.csv": PAIRS.encode(),
    "other.csv": TRAIN,
}


def test_a_hub_task_fetches_only_its_files_and_works_offline(save, hub):
    commit = hub.publish("lab/nli", FILES)
    path = save("a.yaml", "hub: lab/nli\nsubset: pairs\ntrain: train\ntest: matched\n" + TASK)
    [task] = read_eval_tasks(path, DEFAULTS)
    assert (task.rows, task.pool) == (ROWS, [Example("p\nSo: h?", "no", ("yes", "no"))])
    assert set(hub.downloads) == FILES.keys() - {"other.csv"}
    hub.state = "down"
    assert read_eval_tasks(path, DEFAULTS) == [task]
    assert read_train_tasks(path, DEFAULTS)[0].source == f"lab/nli@{commit}"


def test_the_card_names_the_classes(save, hub):
    hub.publish("lab/nli", FILES)
    path = save("a.yaml", "hub: lab/nli\nsubset: pairs\ntrain: train\ninput: premise\noutput: gold")
    [task] = read_train_tasks(path, DEFAULTS)
    assert task.rows == [Example("p", "unrelated", ("entailed", "unrelated"))]


@pytest.mark.parametrize(
    ("train", "test", "lines"),
    [
        ("train.csv", "data/x_test.csv", ""),
        ("en/train/0000.csv", "en/validation/0000.csv", "subset: en\n"),
        ("a.csv", "b.csv", "train: a.csv\ntest: b.csv\n"),
    ],
)
def test_a_hub_data_set_without_a_card(save, hub, train, test, lines):
    hub.publish("lab/nli", {train: TRAIN, test: PAIRS.encode(), "dataset_infos.json": b"{}"})
    [task] = read_eval_tasks(save("a.yaml", f"hub: lab/nli\n{lines}{TASK}"), DEFAULTS)
    assert (task.rows, len(task.pool)) == (ROWS, 1)


@pytest.mark.parametrize(
    ("files", "lines", "message"),
    [
        (FILES, "", "set `subset` to one of pairs, other"),
        (FILES, "subset: pears", "did you mean pairs?"),
        (FILES, "subset: pairs\ntest: match", "did you mean matched?"),
        ({"en/train.csv": TRAIN, "de/train.csv": TRAIN}, "", "could each be the train split"),
        ({"nli.py": b""}, "", "Add `revision: refs/convert/parquet`"),
        ({"nli.zip": b""}, "", "download its files"),
        (FILES, "subset: pairs", "set `train` and `test` to two of train, matched"),
        (dict.fromkeys(("train.csv", "dev.csv", "val.csv"), TRAIN), "", "set `train` and `test`"),
        ({"a.csv": TRAIN, "README.md": b"---\nconfigs: [{a: b}]\n---"}, "", "has a card that"),
    ],
)
def test_faults_of_a_hub_task(save, hub, refusal, files, lines, message):
    hub.publish("lab/nli", files)
    assert message in refusal(save("a.yaml", f"hub: lab/nli\n{lines}\n{TASK}"))


def test_labels_are_their_words_where_a_column_has_them(save, hub):
    rows = b"text,label,label_text\na,0,low\nb,1,high\nc,0,low\nd,1,high\n"
    hub.publish("lab/levels", {"test.csv": rows})
    for lines, words in (("", ["low", "high"]), ("output: label", ["0", "1"])):
        path = save("a.yaml", f"hub: lab/levels\npath: test.csv\n{lines}")
        [task] = read_train_tasks(path, DEFAULTS)
        assert [row.output for row in task.rows] == words * 2


@pytest.mark.parametrize("lines", ["", "output_as: letter", "output_as: zero_based"])
def test_mmlu_as_the_hub_has_it(save, hub, tmp_path, lines):
    features = {
        "question": datasets.Value("string"),
        "choices": datasets.Sequence(datasets.Value("string")),
        "answer": datasets.ClassLabel(names=list("ABCD")),
    }
    files = {}
    for place, split in enumerate(("dev", "validation", "test")):
        row = {"question": [split], "choices": [[*"DCB", split]], "answer": [place]}
        files[f"law/{split}-00000-of-00001.parquet"] = tmp_path / split
        datasets.Dataset.from_dict(row, datasets.Features(features)).to_parquet(tmp_path / split)
    hub.publish("lab/exams", files)
    tasks = read_eval_tasks(save("a.yaml", f"hub: lab/exams\nsubset: law\n{lines}"), DEFAULTS)
    read = [[(row.input, row.output) for row in (*task.pool, *task.rows)] for task in tasks]
    assert read == [[("dev", "D"), ("test", "B")], [("dev", "D"), ("validation", "C")]]


def test_the_hubs_own_copy_keeps_its_splits_apart(save, hub, refusal):
    splits = ("train", "validation_matched", "validation_mismatched")
    files = {
        f"nli/{s}/0000.parquet": save(f"{s}.parquet", [{"text": s, "label": "x"}]) for s in splits
    }
    hub.commits["lab/nli", "refs/convert/parquet"] = hub.publish("lab/nli", files)
    hub.publish("lab/nli", {"nli.py": b""})
    lines = "hub: lab/nli\nrevision: refs/convert/parquet\n"
    assert f"two of {', '.join(splits)}." in refusal(save("a.yaml", lines))
    path = save("a.yaml", f"{lines}train: train\ntest: validation_matched")
    [task] = read_eval_tasks(path, DEFAULTS)
    assert [row.input for row in (*task.pool, *task.rows)] == list(splits[:2])
