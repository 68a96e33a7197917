import json
import os
import shutil
from collections import Counter
from dataclasses import replace

import pytest

from shotcaller.data import sources, store
from shotcaller.data.records import Example
from shotcaller.data.settings import SourceSettings, SuiteSettings, TrainDataSettings
from shotcaller.data.suites import load_suite
from shotcaller.data.tables.conversion import read_table_tasks
from shotcaller.data.tables.settings import TableSettings
from shotcaller.data.training_data import open_training_data
from shotcaller.errors import ShotcallerError


def opened(name, path=None, suite=None, **settings):
    suite = load_suite(suite or SuiteSettings(dev=(), test=()))
    return open_training_data(TrainDataSettings(name, path, **settings), suite)


def rows_by_task(data, seed=0):
    return {task.name: list(task.rows) for task in data.sample(seed).tasks}


@pytest.fixture
def corpus(tmp_path, folder):
    """A subset of UnpredicTable: 30 tasks of 8 rows."""
    rows = [row for task in range(30) for row in folder.rows(f"t{task}", "x", 8, tuple("abcd"))]
    path = tmp_path / "unpredictable_5k.jsonl"
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@pytest.fixture
def memory_mapped(monkeypatch):
    monkeypatch.setattr(store, "IN_MEMORY_BYTES", 0)


def test_a_sample_is_seeded_nested_and_covers_the_source(corpus):
    small = opened("unpredictable", corpus, max_tasks=10, max_rows=3)
    sample = rows_by_task(small, 1)
    assert [len(rows) for rows in sample.values()] == [3] * 10
    assert sample == rows_by_task(small, 1) != rows_by_task(small, 2)
    larger = rows_by_task(opened("unpredictable", corpus, max_tasks=20, max_rows=5), 1)
    assert all(set(rows) < set(larger[name]) for name, rows in sample.items())
    seen = {row for seed in range(80) for task in small.sample(seed).tasks for row in task.rows}
    assert len(seen) == 30 * 8


def test_a_tasks_rows_do_not_depend_on_the_other_tasks(corpus):
    alone = rows_by_task(opened("unpredictable", corpus, tasks=("t7",), max_rows=3))
    assert alone == {"t7": rows_by_task(opened("unpredictable", corpus, max_rows=3))["t7"]}


def test_the_digest_follows_what_is_trained_on(corpus, tmp_path):
    base = opened("unpredictable", corpus).digest
    copy = shutil.copy(corpus, tmp_path / "copy.jsonl")
    assert opened("unpredictable", copy, max_tasks=999).digest == base
    assert (
        opened("unpredictable", corpus, tasks=("t1", "t2")).digest
        == opened("unpredictable", corpus, tasks=("t2", "t1")).digest
    )
    changes = [
        {"max_tasks": 5},
        {"max_rows": 5},
        {"tasks": ("t1",)},
        {"shuffle_labels": True},
        {"hold_out_dev": True},
        {"on_leak": "drop"},
        {"mix": (SourceSettings(),)},
    ]
    digests = [opened("unpredictable", corpus, **change).digest for change in changes]
    copy.write_text(copy.read_text().replace("number 3", "number 9", 1))
    assert len({base, opened("unpredictable", copy).digest, *digests}) == len(changes) + 2


def test_shuffled_labels_keep_inputs_and_label_counts(corpus):
    plain = rows_by_task(opened("unpredictable", corpus))
    shuffled = rows_by_task(opened("unpredictable", corpus, shuffle_labels=True))
    unchanged = 0
    for name, rows in plain.items():
        assert [row.input for row in rows] == [row.input for row in shuffled[name]]
        assert Counter(row.output for row in rows) == Counter(row.output for row in shuffled[name])
        unchanged += len(set(rows) & set(shuffled[name]))
    assert 0.15 < unchanged / 240 < 0.35  # one in four by chance


def test_shuffled_choices_stay_among_the_rows_own_options(folder):
    rows = [folder.rows("a", index, 1, (f"p{index}", f"q{index}"))[0] for index in range(20)]
    data = opened("metaicl", folder.add("a", train=rows), tasks=("a",), shuffle_labels=True)
    shuffled = rows_by_task(data)["a"]
    assert [list(row.options) for row in shuffled] == [row["options"] for row in rows]
    assert {row.options.index(row.output) for row in shuffled} == {0, 1}


def test_a_mix_takes_its_share_of_each_source(corpus, folder):
    other = SourceSettings("metaicl", folder.add("imdb", "liar"), max_rows=5)
    again = SourceSettings("unpredictable", corpus, max_tasks=2, max_rows=1)
    data = opened("unpredictable", corpus, max_tasks=3, max_rows=2, mix=(other, again))
    assert sorted(map(len, rows_by_task(data).values())) == [1, 1, 2, 2, 2, 5, 5]
    assert data.provenance["mix1.path"] == str(folder.root)


def test_a_mix_does_not_hide_another_task_of_the_same_name(folder, tmp_path):
    copy = shutil.copytree(folder.add("imdb"), tmp_path / "copy")
    folder.add("imdb", train=folder.rows("imdb", "other", 3))
    with pytest.raises(ShotcallerError, match="different tasks called imdb"):
        opened("metaicl", folder.root, mix=(SourceSettings("metaicl", copy),))


def test_a_published_setting_trains_on_its_own_list_less_its_overlap(folder):
    root = folder.add("sick", "imdb", "ag_news", "piqa")
    suite = SuiteSettings("non_nli_to_nli", root, only_present=True)
    sample = opened("metaicl", suite=suite).sample(0)
    assert [task.name for task in sample.tasks] == ["ag_news", "imdb"]
    assert "Left out of training: sick" in sample.warnings[0]
    assert "2 of the 54" in sample.warnings[1]


@pytest.mark.parametrize(("source", "tasks"), [("metaicl", ("imdb", "anli")), ("files", None)])
def test_a_test_task_is_refused_by_name(folder, source, tasks):
    root = folder.add("imdb", "anli")
    with pytest.raises(ShotcallerError, match="Refusing to train on the Test task anli"):
        opened(source, root, SuiteSettings("metaicl", root, (), ("anli",)), tasks=tasks)


def test_a_test_task_is_refused_even_if_the_suites_folder_lacks_it(folder):
    root = folder.add("imdb", "anli")
    folder.write("paws", "16384_100_train", folder.rows("paws", "train", 3))
    with pytest.raises(ShotcallerError, match="Test task paws"):
        opened("metaicl", suite=SuiteSettings("metaicl", root, only_present=True), tasks=("paws",))


def test_a_published_test_task_outside_a_narrowed_suite_is_flagged(folder):
    suite = SuiteSettings("metaicl", folder.add("paws", "anli"), (), ("anli",))
    (warning,) = opened("metaicl", suite=suite, tasks=("paws",)).sample(0).warnings
    assert "Trained on paws, which suite=metaicl keeps for Test" in warning


def test_redrawn_dev_tasks_can_be_held_out(folder):
    tasks = tuple("abcdef")
    suite = SuiteSettings("metaicl", folder.add(*tasks), tasks, (), draw_dev=2)
    data = opened("metaicl", suite=suite, tasks=tasks, hold_out_dev=True)
    for seed in range(5):
        dev = [task.name for task in data.suite.dev(seed)]
        assert sorted([*rows_by_task(data, seed), *dev]) == list(tasks)


def test_mistakes_are_named(corpus, tmp_path):
    with pytest.raises(ShotcallerError, match="no training rows for t100; did you mean t10"):
        opened("unpredictable", corpus, tasks=("t100",))
    with pytest.raises(ShotcallerError, match="did you mean support-google-com"):
        opened("unpredictable", subset="support.google.com")
    with pytest.raises(ShotcallerError, match=r"has no unpredictable_full\.jsonl"):
        opened("unpredictable", tmp_path, subset="full")
    with pytest.raises(ShotcallerError, match="does not exist"):
        opened("files", tmp_path / "absent")
    with pytest.raises(ShotcallerError, match=r"needs train_data\.path"):
        opened("tables")
    assert "30 tasks, fewer" in opened("unpredictable", corpus, max_tasks=31).sample(0).warnings[0]


def test_real_unpredictable_rows_with_options_in_either_shape(real_data, tmp_path):
    path = real_data / "unpredictable_sample.jsonl"
    rows = [json.loads(line) for line in path.read_bytes().splitlines()]
    expected = {}
    for row in rows:
        example = Example(row["input"], row["output"], tuple(row["options"]))
        expected.setdefault(row["task"], []).append(example)
    split = [{**row, "options": [list(option) for option in row["options"]]} for row in rows]
    assert split != rows
    (tmp_path / "split.jsonl").write_text("\n".join(map(json.dumps, split)))
    for file in path, tmp_path / "split.jsonl":
        assert rows_by_task(opened("unpredictable", file)) == expected


def test_memory_mapped_rows_equal_those_in_memory(corpus, cache, monkeypatch):
    stray = {"task": "t0", "input": "2015-01-02", "output": ["007", "7"], "url": "\ud83d"}
    corpus.write_text(corpus.read_text() + json.dumps(stray))
    plain = opened("unpredictable", corpus)
    assert rows_by_task(plain)["t0"][8] == Example("2015-01-02", "007", (), ("7",))
    monkeypatch.setattr(store, "IN_MEMORY_BYTES", 0)
    monkeypatch.setattr("shotcaller.data.arrow_store._BATCH_ROWS", 50)
    mapped = opened("unpredictable", corpus)
    assert list(cache.rglob("*.arrow"))
    assert (mapped.digest, mapped.sample(0)) == (plain.digest, plain.sample(0))


@pytest.mark.parametrize("hashed_bytes", [0, 10**9])
def test_the_cache_is_reused_until_the_source_changes(
    corpus, cache, memory_mapped, monkeypatch, hashed_bytes
):
    monkeypatch.setattr(store, "_HASHED_BYTES", hashed_bytes)
    first = opened("unpredictable", corpus).digest
    (index,) = cache.rglob("*.arrow")
    written = index.stat().st_mtime_ns
    assert opened("unpredictable", corpus).digest == first
    assert index.stat().st_mtime_ns == written

    index.write_bytes(index.read_bytes()[:2000])
    assert opened("unpredictable", corpus).digest == first

    before = corpus.stat()
    corpus.write_text(corpus.read_text().replace("number 3", "number 9", 1))
    os.utime(corpus, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert opened("unpredictable", corpus).digest != first
    assert len(list(cache.rglob("*.arrow"))) == 1


def test_a_broken_source_leaves_nothing_in_the_cache(corpus, cache, memory_mapped):
    corpus.write_text(corpus.read_text()[:-9])
    with pytest.raises(ShotcallerError, match="line 240: cut off"):
        opened("unpredictable", corpus)
    assert not list(cache.rglob("*.arrow*"))


def test_a_cache_that_cannot_be_written_is_explained(corpus, memory_mapped, monkeypatch):
    monkeypatch.setenv("SHOTCALLER_CACHE", str(corpus))
    with pytest.raises(ShotcallerError, match="set SHOTCALLER_CACHE"):
        opened("unpredictable", corpus)


def test_tables_are_cached_by_their_settings(real_data, tmp_path, memory_mapped):
    for file in sorted((real_data / "tables" / "software_docs").iterdir())[:20]:
        shutil.copy(file, tmp_path)
    samples = []
    for settings in TableSettings(), replace(TableSettings(), min_rows=10):
        samples.append(rows_by_task(opened("tables", tmp_path, tables=settings)))
        assert samples[-1] == {t.name: list(t.rows) for t in read_table_tasks(tmp_path, settings)}
    assert samples[0] != samples[1]


def test_large_files_are_cached_and_follow_their_yaml_task(
    tmp_path, memory_mapped, monkeypatch, caplog
):
    rows, path = tmp_path / "rows.csv", tmp_path / "task.yaml"
    rows.write_text("q,a\n007,NA\nskipped,\n")
    path.write_text("path: rows.csv\ninput: q\noutput: a\nbad_rows: skip\n")
    assert rows_by_task(opened("files", path)) == {"task": [Example("007", "NA")]}
    caplog.clear()
    with monkeypatch.context() as patch:
        patch.setattr(sources, "train_tasks_of", lambda *_: pytest.fail("read again"))
        assert rows_by_task(opened("files", path)) == {"task": [Example("007", "NA")]}
    assert caplog.text.count("Bad rows skipped: 1.") == 1
    rows.write_text("q,a\n008,NA\n")
    assert rows_by_task(opened("files", path)) == {"task": [Example("008", "NA")]}
    path.write_text("path: rows.csv\ninput: a\noutput: q\n")
    assert rows_by_task(opened("files", path)) == {"task": [Example("NA", "008")]}


def test_cached_tables_follow_a_linked_folder_and_hold_half_an_emoji(tmp_path, memory_mapped):
    docs, linked = tmp_path / "docs", tmp_path / "linked"
    docs.mkdir()
    linked.mkdir()
    (docs / "more").symlink_to(linked)
    (docs / "README.md").write_text("No table here.")
    lenient = TableSettings(min_rows=2, min_table_prose=0, min_output_prose=0)
    for cell, read in ("old", "old"), ("new \ud83d", "new \ufffd"):
        table = {"relation": [["a", "b"], ["c", cell]], "url": "http://example.org/\ud83d"}
        (linked / "t.json").write_text(json.dumps(table))
        tasks = rows_by_task(opened("tables", docs, tables=lenient)).values()
        assert {row.output for rows in tasks for row in rows} == {"a", "b", "c", read}


@pytest.mark.parametrize(
    ("suffix", "old", "new"),
    [
        (".arrow", b"number 3", b"number 9"),
        (".arrow", b"t1", b"t2"),
        (".arrow-warnings", b"[]", b"7"),
    ],
)
def test_a_damaged_cache_file_is_rebuilt(corpus, cache, memory_mapped, suffix, old, new):
    sample = opened("unpredictable", corpus).sample(0)
    (file,) = cache.rglob(f"*{suffix}")
    whole = file.read_bytes()
    assert old in whole
    file.write_bytes(whole.replace(old, new))
    assert opened("unpredictable", corpus).sample(0) == sample
    assert file.read_bytes() == whole
