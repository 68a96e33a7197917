import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shotcaller.data.leakage import LONG_TEXT, LeakScreen, RowIndex
from shotcaller.data.records import EvalTask, Example, TrainTask, comparable
from shotcaller.data.settings import SuiteSettings, TrainDataSettings
from shotcaller.data.suites import load_suite
from shotcaller.data.training_data import open_training_data
from shotcaller.errors import ShotcallerError

LONG = Example("The café on the corner has closed for the whole winter.", "sad")
SHORT = [Example(f"{number} + 1", str(number + 1)) for number in range(200)]


def filler(word, count=100):
    return [Example(f"{word} {index}", "x") for index in range(count)]


def task(name, rows, pool=()):
    return EvalTask(name, "free-form", "exact_match", rows, pool)


def screened(train, *, test=(), pool=(), dev=(), names=("mine", "exam"), drop=False):
    screen = LeakScreen([task("tune", dev)], [task(names[1], test, pool)], drop=drop)
    rows = screen.clean_rows(TrainTask(names[0], train))
    return rows, " ".join(screen.warnings([names[0]]))


@pytest.mark.parametrize(
    "copy",
    [
        LONG,
        Example(LONG.input.upper(), "SAD"),
        Example(f"\t{LONG.input}\n".replace(" ", "\u00a0 "), "sad"),
        Example(LONG.input.replace(".", " .").replace("é", "e\u0301"), "sad"),
        Example(LONG.input, "another label"),
    ],
)
def test_one_long_row_stops_the_run_and_names_both_tasks(copy):
    train, test = [*filler("a"), copy], [*filler("b"), LONG]
    with pytest.raises(ShotcallerError, match=r"task mine .* task exam in 1 row,.*on_leak=drop"):
        screened(train, test=test)
    rows, warnings = screened(train, test=test, drop=True)
    assert rows == filler("a")
    assert "Dropped training rows that match Test rows: 1 row of mine in exam" in warnings


def test_a_test_tasks_demonstrations_count():
    with pytest.raises(ShotcallerError):
        screened([LONG], test=filler("b"), pool=[LONG])


@pytest.mark.parametrize(
    ("shared", "others"), [(SHORT[:1], 0), (SHORT[:1] * 30, 10), (SHORT[:2], 8), (SHORT[:4], 100)]
)
def test_stray_short_matches_only_warn(shared, others):
    train = shared + filler("a", others)
    rows, warnings = screened(train, test=shared + filler("b", others))
    assert rows == train
    assert "probably by chance" in warnings


@pytest.mark.parametrize(("shared", "others"), [(2, 0), (3, 10), (6, 100), (200, 0)])
def test_a_copied_task_of_short_rows_stops_the_run(shared, others):
    with pytest.raises(ShotcallerError, match=f"in {shared} rows"):
        screened(SHORT[:shared] + filler("a", 1000), test=SHORT[:shared] + filler("b", others))


def test_short_inputs_with_other_answers_are_another_task():
    train = [Example(row.input, "a sum") for row in SHORT]
    assert screened(train, test=SHORT) == (train, "")


def test_a_shared_instruction_is_not_a_shared_row():
    def question(*options):
        return Example("Which of these two sentences is the more natural one?", options[0], options)

    test = [question(LONG.input, "Winter closed."), question("It rains.", "It rain.")]
    honest = [question("We left.", "We leaved.")]
    assert screened(honest, test=test) == (honest, "")
    with pytest.raises(ShotcallerError):
        screened(test[:1], test=test)


def test_a_known_pair_warns_with_or_without_matches():
    names = ("ethos-gender", "ethos-race")
    rows, warnings = screened([LONG], test=[LONG], names=names)
    assert rows == [LONG]
    assert "ethos-gender (training) and ethos-race (Test). Kept 1 row" in warnings
    assert "ethos-gender (training)" in screened(SHORT, test=[LONG], names=names)[1]
    assert screened([LONG], test=[LONG], names=names, drop=True)[0] == []


def test_dev_rows_that_are_test_rows_are_flagged():
    assert "1 row of tune in exam" in screened(SHORT, test=[LONG], dev=[LONG])[1]


rows = st.lists(st.builds(Example, st.text("aA b", max_size=3), st.sampled_from("xy")), max_size=9)


@given(rows, rows)
def test_exactly_the_dev_rows_are_dropped(train, dev):
    def plain(row):
        return row.input.lower().replace(" ", ""), row.output

    expected = [row for row in train if plain(row) not in map(plain, dev)]
    assert screened(train, dev=dev)[0] == expected


def test_dev_rows_are_dropped_before_the_rows_are_drawn(folder):
    leaked = [{**row, "output": "yes"} for row in folder.rows("a", "test", 6)]
    root = folder.add("a", "b", train=leaked + folder.rows("a", "train", 3))
    suite = load_suite(SuiteSettings("metaicl", root, ("a",), ()))
    settings = TrainDataSettings("metaicl", tasks=("a", "b"), max_rows=3)
    sample = open_training_data(settings, suite).sample(0)
    assert ["in train of" in row.input for task in sample.tasks for row in task.rows] == [True] * 6
    assert "also trained on" in sample.warnings[0]
    assert "Dropped 12 rows" in sample.warnings[1]


def test_a_leak_stops_the_run_even_if_the_draw_misses_the_row(folder):
    folder.add("exam")
    folder.add("mine", train=folder.rows("mine", "train", 200) + folder.rows("exam", "test", 1))
    suite = load_suite(SuiteSettings("metaicl", folder.root, (), ("exam",)))
    data = open_training_data(TrainDataSettings("metaicl", tasks=("mine",), max_rows=1), suite)
    with pytest.raises(ShotcallerError, match="mine repeats the Test task exam"):
        data.sample(0)


def test_the_papers_own_splits_pass_with_warnings(real_data):
    suite = load_suite(SuiteSettings("metaicl", real_data / "metaicl", only_present=True))
    sample = open_training_data(TrainDataSettings("metaicl", max_rows=2), suite).sample(0)
    assert len(sample.tasks) == 48
    assert any("superglue-rte (training) and glue-rte (Test)" in text for text in sample.warnings)


def test_the_starter_data_is_clean():
    data = open_training_data(TrainDataSettings(), load_suite(SuiteSettings()))
    assert data.sample(0).warnings == ()


def test_a_question_that_the_test_task_asks_twice_is_still_a_leak():
    test = [Example(LONG.input, "sad", ("sad", "glad")), Example(LONG.input, "no", ("yes", "no"))]
    copy = Example(LONG.input, "Sad", ("Glad", "Sad"))
    with pytest.raises(ShotcallerError, match="in 1 row"):
        screened([copy, *filler("a")], test=test + filler("b"))


def test_a_test_task_scattered_over_many_training_tasks_stops_the_run():
    screen = LeakScreen([], [task("exam", SHORT[:40])], drop=False)
    tasks = [TrainTask(f"t{index}", [row, *filler("a", 9)]) for index, row in enumerate(SHORT[:10])]
    assert [screen.clean_rows(stray) for stray in tasks[:9]] == [t.rows for t in tasks[:9]]
    with pytest.raises(ShotcallerError, match="t9 and others repeat the Test task exam in 10 rows"):
        screen.clean_rows(tasks[9])


def matches_by_search(tasks, name, row):
    """The documented rules, by comparing the row with every other."""

    def options(row):
        return b"|".join(sorted(set(map(comparable, row.options))))

    text, answer = comparable(row.input), comparable(row.output)
    for other, rows in tasks.items():
        twins = [twin for twin in rows if comparable(twin.input) == text]
        same_answer = any(comparable(twin.output) == answer for twin in twins)
        instruction = len(set(map(options, twins))) > 1
        if instruction and row.options and options(row) in map(options, twins):
            if same_answer or len(text + options(row)) >= LONG_TEXT:
                yield other, text + options(row)
        elif same_answer:
            yield other, answer if instruction else text + answer
        elif twins and not instruction and (len(text) >= LONG_TEXT or (text and other == name)):
            yield other, text


any_row = st.builds(
    Example,
    st.sampled_from(["", "a", " A", LONG.input]),
    st.sampled_from("xy"),
    st.sampled_from([(), ("x", "y"), ("Y", "x"), ("x", "y", LONG.input)]),
)


@settings(max_examples=200)
@given(st.dictionaries(st.sampled_from("tuv"), st.lists(any_row, max_size=6)), any_row)
def test_the_index_finds_what_a_search_finds(tasks, row):
    found = RowIndex(tasks).matches("t", comparable(row.input), row)
    assert sorted(found) == sorted(matches_by_search(tasks, "t", row))
