import shutil

import pytest

from shotcaller.data import catalogue
from shotcaller.data.settings import SuiteSettings
from shotcaller.data.suites import load_suite
from shotcaller.errors import ShotcallerError


def names(tasks):
    return [task.name for task in tasks]


def write_csv(path, word):
    path.parent.mkdir(exist_ok=True)
    rows = "".join(f"{word} number {index},{'ab'[index % 2]}\n" for index in range(40))
    path.write_text(f"input,output\n{rows}")
    return str(path)


def test_the_real_folder_gives_the_papers_suite(real_data):
    suite = load_suite(SuiteSettings("metaicl", real_data / "metaicl", only_present=True))
    assert (len(suite.dev(0)), len(suite.test)) == (43, 52)
    assert {*suite.missing, *names(suite.dev(0))} == set(catalogue.METAICL.dev)
    assert {len(tasks) for tasks in suite.groups.values()} == {26, 20, 22, 8, 4}


def test_a_missing_task_is_an_error_unless_those_present_are_asked_for(folder):
    root = folder.add("paws", "glue-qqp", "imdb", "anli")
    name = "non_paraphrase_to_paraphrase"
    with pytest.raises(ShotcallerError, match=r"lacks 2 of the 4 Test.*glue-mrpc.*only_present"):
        load_suite(SuiteSettings(name, root), ["test"])
    suite = load_suite(SuiteSettings(name, root, only_present=True))
    assert names(suite.dev(0)) == ["imdb"]
    assert suite.groups == {name: ("glue-qqp", "paws")}
    assert {"glue-mrpc", "medical_questions_pairs", "liar"} <= set(suite.missing)


def test_the_other_split_is_not_read(folder):
    root = folder.add("a", "b")
    (root / "b" / "b_16_100_test.jsonl").write_text("{")
    suite = load_suite(SuiteSettings("metaicl", root, ("a",), ("b", "absent")), ["dev"])
    assert (names(suite.dev(0)), suite.test, suite.missing) == (["a"], (), ())


def test_either_list_may_be_empty(folder):
    root = folder.add("a")
    assert load_suite(SuiteSettings("metaicl", root, (), ("a",))).dev(0) == ()
    assert load_suite(SuiteSettings("metaicl", root, ("a",), ())).test == ()


def test_a_task_named_as_test_leaves_the_default_dev(folder):
    settings = SuiteSettings("metaicl", folder.add("imdb", "liar"), None, ("imdb",), True)
    assert names(load_suite(settings).dev(0)) == ["liar"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"test": ("imdb",)}, "imdb would be both Dev and Test"),
        ({"test": ("glue_rte",)}, "no task glue_rte; did you mean glue-rte"),
        ({"test": ("glue-rte", "glue_rte"), "only_present": True}, "no task glue_rte"),
        ({"test": ("anli",), "only_present": True}, "none of the Test tasks"),
        ({"draw_dev": 2}, "draw_dev=2 is more than the 1"),
        ({"name": "starter"}, "reads no suite.root"),
        ({"name": "metaICL"}, "not one of"),
    ],
)
def test_mistakes_are_named(folder, changes, message):
    settings = {"name": "metaicl", "root": folder.add("imdb", "glue-rte"), "dev": ("imdb",)}
    with pytest.raises(ShotcallerError, match=message):
        load_suite(SuiteSettings(**{**settings, "test": (), **changes}))


def test_a_root_that_is_not_metaicl(tmp_path):
    with pytest.raises(ShotcallerError, match="is not a folder"):
        load_suite(SuiteSettings("metaicl", tmp_path / "absent"))
    with pytest.raises(ShotcallerError, match="use suite=files"):
        load_suite(SuiteSettings("metaicl", tmp_path))


def test_digests_follow_content_and_not_place_or_order(folder, tmp_path):
    root = folder.add("a", "b", "c")
    first = load_suite(SuiteSettings("metaicl", root, ("a", "b"), ("c",)))
    copy = shutil.copytree(root, tmp_path / "copy")
    moved = load_suite(SuiteSettings("files", copy, ("b", "a", "b"), ("c",)))
    assert (moved.dev_digest, moved.test_digest) == (first.dev_digest, first.test_digest)

    folder.write("a", "16_13_train", folder.rows("a", "demos 13", 4)[::-1])
    reordered = load_suite(first.settings)
    assert reordered.dev_digest != first.dev_digest
    assert reordered.test_digest == first.test_digest


def test_dev_tasks_are_redrawn_by_the_split_seed(folder):
    root = folder.add(*"abcdefgh")
    whole = load_suite(SuiteSettings("metaicl", root, tuple("abcdefgh"), ()))
    drawn = load_suite(SuiteSettings("metaicl", root, tuple("abcdefgh"), (), draw_dev=3))
    draws = [tuple(names(drawn.dev(seed))) for seed in range(20)]
    assert {len(draw) for draw in draws} == {3}
    assert {name for draw in draws for name in draw} == set("abcdefgh")
    assert drawn.dev(5) == drawn.dev(5)
    assert whole.dev(0) == whole.dev(1)
    assert whole.dev_digest != drawn.dev_digest


def test_the_starter_suite_can_be_narrowed():
    whole = load_suite(SuiteSettings())
    assert whole.test
    assert not set(names(whole.dev(0))) & set(names(whole.test))
    narrowed = load_suite(SuiteSettings(dev=(whole.dev(0)[1].name,), test=()))
    assert narrowed.dev(0) == whole.dev(0)[1:2]


def test_files_are_chosen_by_name_by_path_or_as_the_rest(tmp_path):
    root = tmp_path / "mine"
    a, b, c = (write_csv(root / f"{name}.csv", name) for name in "abc")
    for settings in (
        SuiteSettings("files", root, ("a", "b"), ("c",)),
        SuiteSettings("files", root, ("a.csv", "b"), ("c.csv",)),
        SuiteSettings("files", root, None, ("c",)),
        SuiteSettings("files", root, (a, b), None),
        SuiteSettings("files", None, (a, b), (c,)),
    ):
        suite = load_suite(settings)
        assert (names(suite.dev(0)), names(suite.test)) == (["a", "b"], ["c"])
        assert load_suite(settings, ["dev"]).dev_digest == suite.dev_digest


def test_files_without_lists_serve_one_split_but_not_both(tmp_path):
    write_csv(tmp_path / "a.csv", "a")
    settings = SuiteSettings("files", tmp_path / "a.csv")
    assert names(load_suite(settings, ["test"]).test) == ["a"]
    with pytest.raises(ShotcallerError, match="which tasks are Dev and which Test"):
        load_suite(settings)


def test_two_files_with_one_name_are_not_confused(tmp_path):
    paths = tuple(write_csv(tmp_path / place / "a.csv", place) for place in "xy")
    with pytest.raises(ShotcallerError, match="both hold a task called a"):
        load_suite(SuiteSettings("files", None, paths, ()))


def test_a_files_dev_and_test_splits_go_to_their_own_sides(tmp_path):
    path = tmp_path / "x.csv"
    path.write_text("input,output,split\na,1,train\nb,2,dev\nc,3,test\n")
    for lists in ({"dev": (str(path),), "test": (str(path),)}, {"root": tmp_path, "test": ("x",)}):
        suite = load_suite(SuiteSettings("files", **lists))
        assert (names(suite.dev(0)), names(suite.test)) == (["x_dev"], ["x"])
    assert names(load_suite(SuiteSettings("files", tmp_path), ["test"]).test) == ["x"]
    named = SuiteSettings("files", tmp_path, test=("x_dev",))
    assert names(load_suite(named, ["test"]).test) == ["x_dev"]
