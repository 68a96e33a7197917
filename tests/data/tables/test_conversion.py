import csv
import json
import shutil
import unicodedata
from dataclasses import asdict, replace
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import entropy

from shotcaller.commands import tables as command
from shotcaller.data.records import Example
from shotcaller.data.tables.conversion import Conversion, read_table_tasks
from shotcaller.data.tables.prose import builtin_share, prose_test
from shotcaller.data.tables.settings import TableSettings
from shotcaller.errors import ShotcallerError

THINGS = ["apple", "hammer", "pear", "saw", "plum", "drill", "lemon", "wrench", "fig", "axe"]
KINDS = ["fruit", "tool"] * 5
ANY_TEXT = TableSettings(min_table_prose=0, min_output_prose=0)


def save(path, columns, url="http://www.example.org/page"):
    """Write {header: cells}, or a list of such pairs, as a Web Data Commons table."""
    pairs = columns.items() if isinstance(columns, dict) else columns
    relation = [[name, *cells] for name, cells in pairs]
    path.write_text(json.dumps({"relation": relation, "hasHeader": True, "url": url}))
    return path


@pytest.fixture
def convert(tmp_path):
    def run(columns, settings=TableSettings()):  # noqa: B008
        conversion = Conversion(settings)
        return list(conversion.tasks(save(tmp_path / "t.json", columns))), conversion.tally

    return run


def test_each_column_in_turn_is_the_output(convert):
    things = THINGS[:6]
    tasks, _ = convert({"Thing": things, "Kind": KINDS[:6], "Note": ["", *things[1:]]})
    assert [task.rows[:2] for task in tasks] == [
        (
            Example("[Kind] fruit [Thing] ", "apple", tuple(things)),
            Example("[Kind] tool [Note] hammer [Thing] ", "hammer", tuple(things)),
        ),
        (
            Example("[Thing] apple [Kind] ", "fruit", ("fruit", "tool")),
            Example("[Thing] hammer [Note] hammer [Kind] ", "tool", ("fruit", "tool")),
        ),
    ]
    assert tasks[0].source.startswith("http://www.example.org/page (")


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("a" * 29, "b" * 30, f"[{'a' * 29}] apple "),
        ("a" * 30, "Kind", "apple [Kind] "),
        ("", " ", "[0] apple [1] "),
        ("Name", "Name", "[Name] apple [Name_1] "),
    ],
)
def test_headers(convert, first, second, expected):
    (task,), _ = convert([(first, THINGS), (second, KINDS)])
    assert task.rows[0].input == expected


@pytest.mark.parametrize(
    ("outputs", "option_count"),
    [
        ([*THINGS, "fig"], 10),
        ([*THINGS, "lime"], 0),
        (["a" * 19, "b" * 21] * 3, 2),
        (["a" * 20, "b" * 21] * 3, 0),
    ],
)
def test_options_need_few_short_outputs(convert, outputs, option_count):
    tasks, _ = convert({"Row": list(range(len(outputs))), "Output": outputs}, ANY_TEXT)
    assert {len(row.options) for row in tasks[-1].rows} == {option_count}


@pytest.mark.parametrize(
    ("columns", "setting", "lenient"),
    [
        ({"A": THINGS[:5] * 2, "B": THINGS[:5] * 2}, "min_rows", 5),
        ({"A": THINGS, "B": list(range(10))}, "min_table_prose", 0.5),
    ],
)
def test_table_filters(convert, columns, setting, lenient):
    tasks, tally = convert(columns)
    assert (tasks, tally.tables_removed) == ([], {setting: 1})
    assert convert(columns, TableSettings(**{setting: lenient}))[0]


@pytest.mark.parametrize(
    ("inputs", "outputs", "setting", "lenient"),
    [
        (THINGS, KINDS[:5] + [" "] * 5, "min_rows", 5),
        (["pear", "pear", *THINGS[2:]], KINDS, "max_outputs_per_input", 2),
        (THINGS, ["same"] * 10, "min_distinct_outputs", 1),
        (THINGS, ["12", "Oslo"] * 5, "min_output_prose", 0),
        (THINGS, ["yes"] * 9 + ["no"], "min_evenness", 0.4),
    ],
)
def test_task_filters(convert, inputs, outputs, setting, lenient):
    columns, strict = {"In": inputs, "Out": outputs}, TableSettings(min_table_prose=0)
    tasks, tally = convert(columns, strict)
    assert not any(task.name.endswith("-out") for task in tasks)
    assert tally.tasks_removed[setting] >= 1
    assert convert(columns, replace(strict, **{setting: lenient}))[0][-1].name.endswith("-out")


@given(counts=st.lists(st.integers(3, 60), min_size=2, max_size=4))
def test_evenness_agrees_with_scipy(tmp_path_factory, counts):
    outputs = [word for word, count in zip(THINGS, counts, strict=False) for _ in range(count)]
    path = tmp_path_factory.getbasetemp() / "evenness.json"
    save(path, {"Row": list(range(len(outputs))), "Out": outputs})
    evenness = entropy(counts, base=len(counts))
    for threshold, kept in ((evenness, 1), (evenness + 1e-6, 0)):
        assert len(list(Conversion(replace(ANY_TEXT, min_evenness=threshold)).tasks(path))) == kept


def test_the_cap_is_for_each_site_and_spares_local_files(tmp_path):
    urls = [
        "http://www.a.example/1",
        "https://A.example/2",
        "http://b.example/",
        "",
        "",
        "http://[",
    ]
    for index, url in enumerate(urls):
        save(tmp_path / f"{index}.json", {"Thing": THINGS, "Kind": KINDS}, url)
    conversion = Conversion(TableSettings(max_tasks_per_site=1))
    assert [task.name[0] for task in conversion.tasks(tmp_path)] == list("02345")
    assert conversion.tally.tasks_removed["max_tasks_per_site"] == 1


def test_names_survive_a_move_and_differ_between_copies(tmp_path):
    (tmp_path / "v1").mkdir()
    path = save(tmp_path / "v1" / "Shop list.json", {"Thing": THINGS, "Kind": KINDS})
    (alone,) = read_table_tasks(path, TableSettings())
    shutil.copytree(tmp_path / "v1", tmp_path / "v2")
    names = [task.name for task in read_table_tasks(tmp_path, TableSettings())]
    assert names == [alone.name, "shop_list-6842958c_2-1-kind"]
    assert alone.name == "shop_list-6842958c-1-kind"


def test_training_on_no_task_is_refused(tmp_path):
    path = save(tmp_path / "t.json", {"Thing": THINGS[:2]})
    with pytest.raises(ShotcallerError, match="shotcaller tables path="):
        list(read_table_tasks(path, TableSettings()))


@pytest.mark.parametrize(
    ("text", "share"),
    [
        ("Opens the file", 1),
        ("It isn’t the user's fault", 1),
        ("Opens the file.", 3 / 4),
        ("1,200.50 12:30 $ seven", 0),
        ("Nairobi", 1 / 4),
        ("", 0),
    ],
)
def test_builtin_prose_share(text, share):
    assert builtin_share(text) == share


def test_spacy_prose_share():
    pytest.importorskip("en_core_web_md", reason="needs the spacy extra and its English model")
    share = prose_test(TableSettings(tagger="spacy"))
    assert share("She opens the door.") == 4 / 5
    assert share("12 , 14") == 0


def test_a_missing_tagger_says_what_to_install():
    with pytest.raises(ShotcallerError, match="python -m spacy download no_such_model"):
        prose_test(TableSettings(tagger="spacy", spacy_model="no_such_model"))


def test_the_command_accounts_for_every_table_and_column(tmp_path, capsys, caplog):
    folder = tmp_path / "in"
    folder.mkdir()
    save(folder / "good.json", {"Thing": THINGS, "Kind": KINDS})
    save(folder / "short.json", {"Thing": THINGS[:3]})
    (folder / "cut.json").write_text('{"relation": [["a"')
    (folder / "logo.png").write_bytes(b"\x89PNG")

    result = command.run(command.Settings(path=folder, out=tmp_path))

    assert [result[key] for key in ("tasks", "rows", "tables", "broken")] == [1, 10, 2, 1]
    assert result["ignored_files"] == {".png": 1}
    assert result["tables_removed"] == {"min_rows": 1, "min_table_prose": 0}
    assert result["tasks_removed"]["max_outputs_per_input"] == 1
    assert "cut.json, line 1" in caplog.text
    printed = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["too", "few", "distinct", "rows", "min_rows=6", "1", "1"] in printed
    rows = [json.loads(line) for line in (tmp_path / "tasks.jsonl").read_text().splitlines()]
    assert [(row["input"], row["output"]) for row in rows] == [
        (f"[Thing] {thing} [Kind] ", kind) for thing, kind in zip(THINGS, KINDS, strict=True)
    ]


def test_the_config_has_every_default():
    config = yaml.safe_load((Path(__file__).parents[3] / "conf" / "tables.yaml").read_text())
    assert config == asdict(command.Settings())


def test_real_documentation_makes_tasks_of_its_own_cells(real_data):
    tasks = list(read_table_tasks(real_data / "tables" / "software_docs", TableSettings()))
    assert len({task.name for task in tasks}) == len(tasks) > 100
    for task in tasks:
        with Path(task.source).open(encoding="utf-8", newline="") as file:
            columns = list(zip(*list(csv.reader(file))[1:], strict=True))
        outputs = {row.output for row in task.rows}
        assert outputs in [{cell.strip() for cell in column} - {""} for column in columns]


def test_decomposed_accents_are_as_much_prose_as_composed_ones():
    text = "Daë opens a naïve café"
    assert builtin_share(unicodedata.normalize("NFD", text)) == builtin_share(text)
