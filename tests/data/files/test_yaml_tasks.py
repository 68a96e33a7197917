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
    path = save("a.yaml", "hub: lab/nli\nsubset: pairs\ninput: premise\noutput: gold")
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
        ({"nli.py": b""}, "", "download its files"),
        ({"a.csv": TRAIN, "README.md": b"---\nconfigs: [{a: b}]\n---"}, "", "has a card that"),
    ],
)
def test_faults_of_a_hub_task(save, hub, refusal, files, lines, message):
    hub.publish("lab/nli", files)
    assert message in refusal(save("a.yaml", f"hub: lab/nli\n{lines}\n{TASK}"))
