import csv
import datetime
import gzip
import io
import json
import subprocess
import sys
from contextlib import suppress

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shotcaller.data.files.reading import read_tasks
from shotcaller.data.files.settings import FileSettings
from shotcaller.data.files.writing import write_tasks
from shotcaller.data.formats import json_values
from shotcaller.data.formats.grids import read_grids
from shotcaller.data.formats.text import decode
from shotcaller.data.records import Example, TrainTask
from shotcaller.errors import ShotcallerError
from tests.data.reading import read_train_tasks

PAIRS = [
    ("Café, très “bon” – 5 €", "007"),
    ("NA", "None"),
    ("2015-01-02", "1.10"),
    ('"No", she said; twice', "null"),
    (" two\nlines ", "TRUE"),
]
ROWS = [Example(*pair) for pair in PAIRS]
TABLE = [("input", "output"), *PAIRS]
RECORDS = [{"input": text, "output": answer} for text, answer in PAIRS]


def delimited(rows=TABLE, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows(rows)
    return text.getvalue()


LINES = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in RECORDS)
TEXTS = {
    "a.csv": delimited(),
    "a.tsv": delimited(delimiter="\t"),
    "a.jsonl": LINES,
    "a.json": json.dumps(RECORDS, indent=2, ensure_ascii=False),
}
SAVED = {
    "semicolons.csv": delimited(delimiter=";"),
    "tabs.csv": delimited(delimiter="\t"),
    "commas.tsv": delimited(),
    "quoted.tsv": delimited(delimiter="\t", quoting=csv.QUOTE_ALL),
    "hint.csv": "sep=|\n" + delimited(delimiter="|"),
    "title.csv": "Reviews, 2024\n\n" + delimited(),
    "padded title.CSV": delimited([("Reviews", ""), ("By", "me"), *TABLE], delimiter=";"),
    "blank rows.csv": delimited([(), TABLE[0], ("", ""), *PAIRS, (" ",), ("", "")]),
    "header.csv": delimited([("INPUT ", " Output"), *PAIRS]),
    "usual names.csv": delimited([("Question", "Answer"), *PAIRS]),
    "index.csv": delimited([("", "output", "input", ""), *((7, b, a, "") for a, b in PAIRS)]),
    "spaced.csv": delimited(quoting=csv.QUOTE_ALL).replace('","', '", "'),
    "joined.csv": delimited(TABLE[:3]) + "\ufeff" + delimited([TABLE[0], *PAIRS[2:]]),
    "zipped.csv.gz": gzip.compress(delimited().encode()),
    "blank lines.jsonl": LINES.replace("}\n", "}\n \n\ufeff"),
    "array.jsonl": json.dumps(RECORDS),
    "lines.json": LINES,
    "fenced.jsonl": f"```json\n{LINES}```\n",
    "wrapped.json": json.dumps({"version": 1, "tags": ["a"], "data": RECORDS}),
    "columns.json": json.dumps({key: [row[key] for row in RECORDS] for key in TABLE[0]}),
    "pandas.json": json.dumps({k: dict(enumerate(row[k] for row in RECORDS)) for k in TABLE[0]}),
    "clean.xlsx": {"Sheet": TABLE},
    "busy.xlsx": {"Notes": [["Read me"]], "Data": [["Title"], [], *([None, *r] for r in TABLE)]},
    "clean.parquet": RECORDS,
}


@pytest.mark.parametrize("name", TEXTS)
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_encodings_and_line_ends_give_the_same_rows(read, name, newline, encoding):
    assert read(name, TEXTS[name].replace("\n", newline).encode(encoding)) == ROWS


@pytest.mark.parametrize("name", SAVED)
def test_files_as_people_save_them_give_the_same_rows(read, name):
    assert read(name, SAVED[name]) == ROWS


@pytest.mark.parametrize(
    "inputs",
    [['"Fine', "middle", 'he said"'], ['"Fine" he said', "b"], ['"Whole"', 'a "part"'], ['"a']],
)
def test_quotes_in_a_corpus_tsv_are_text(read, inputs):
    lines = "".join(f"{text}\t{number}\n" for number, text in enumerate(inputs))
    assert [row.input for row in read("a.tsv", "input\toutput\n" + lines)] == inputs


def test_json_numbers_keep_their_spelling(read):
    line = '{"input": 1.10, "output": 1e3, "options": [1e3, 12345678901234567890123, true]}'
    assert read("a.jsonl", line) == [
        Example("1.10", "1e3", ("1e3", "12345678901234567890123", "true"))
    ]


def test_half_an_emoji_is_replaced(read):
    assert read("a.jsonl", r'{"input": "a \ud83d", "output": "b"}') == [Example("a \ufffd", "b")]


def test_typed_parquet_values_become_text(read):
    record = {"input": datetime.date(2015, 1, 2), "output": 7, "options": [7, 8]}
    assert read("a.parquet", [record]) == [Example("2015-01-02", "7", ("7", "8"))]


def test_excel_cells_read_as_they_are_shown(tmp_path):
    shown = [
        (7, "000", "007"),
        (1.1, "0.00", "1.10"),
        (1.234, "0.0", "1.234"),
        (0.07, "0%", "7%"),
        (3.0, "General", "3"),
        (0.1 + 0.2, "General", "0.3"),
        (True, "General", "TRUE"),
        (datetime.datetime(2015, 1, 2), "dd/mm/yyyy", "2015-01-02"),
    ]
    book = openpyxl.Workbook()
    book.active.append(["passage", "value"])
    for line, (value, number_format, _) in enumerate(shown, start=2):
        book.active.cell(line, 2, value).number_format = number_format
    book.active["A2"] = "merged down"
    book.active.merge_cells(f"A2:A{len(shown) + 1}")
    hidden = book.create_sheet("old")
    hidden.append(["a", "b"])
    hidden.sheet_state = "hidden"
    book.save(tmp_path / "a.xlsx")
    [grid] = read_grids(tmp_path / "a.xlsx", FileSettings())
    assert [row.cells for row in grid.rows] == [("merged down", text) for *_, text in shown]


@pytest.mark.parametrize(
    ("above", "header"),
    [
        ("", ",b,c"),
        ("", "a,a,"),
        ("Title\n", "a,b,c"),
        ("Title,,\n,,\n", "a,b,c"),
        ("Exported,today\nBy,me\n\n", "a,b,c"),
    ],
)
def test_the_header_is_found_without_knowing_its_names(save, above, header):
    [grid] = read_grids(save("a.csv", f'{above}{header}\n1,"2\n2",3\n4,5,6\n'), FileSettings())
    first = above.count("\n") + 2
    assert grid.header == tuple(header.split(","))
    assert grid.rows == [(first, ("1", "2\n2", "3")), (first + 2, ("4", "5", "6"))]


def test_a_named_encoding_outranks_the_guess_and_a_mark_outranks_both(read):
    text, rows = "input,output\nПривет всем,хорошо\n", [Example("Привет всем", "хорошо")]
    assert read("a.csv", text.encode("cp1251")) == rows
    assert read("a.csv", text.encode("cp1251"), encoding="cp1251") == rows
    assert read("a.csv", text.encode("cp1251"), encoding="cp1252")[0].input == "Ïðèâåò âñåì"
    for marked in ("utf-8-sig", "utf-16", "utf-32"):
        assert read("a.csv", text.encode(marked), encoding="cp1251") == rows


@given(st.text())
def test_valid_utf8_is_read_as_utf8(text):
    assert decode(f"a,{text}".encode(), "a.csv") == f"a,{text}"


HEAD = "input,output\na,b\n"
LINE = '{"input": "a", "output": "b"}\n'


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", HEAD + "\ncut off", "a.csv, line 4: the header has 2 columns and this row 1"),
        ("a.csv", HEAD + "c, and more,d\n", "line 3: the header has 2 columns and this row 3"),
        ("a.csv", "input,output,\nc, and more,d\n", "line 2: the header has 2 columns"),
        ("a.csv", HEAD + '"open,d\ne,f\n', "line 3: a quoted cell does not end"),
        ("a.csv", HEAD + "c,\n", "line 3: the answer (output) is empty"),
        ("a.csv", "input,output,output\na,b,c\n", "line 2: 2 columns are called 'output'"),
        ("a.csv", "review,output\na,b\n", "no input column. Set `input` to one of ['review',"),
        ("a.csv", "text,question,label\na,b,c\n", "text or question could be the input"),
        ("a.csv", "input,output\n", "a.csv has no usable rows"),
        ("a.csv", "", "a.csv has no usable rows"),
        ("a.csv", "input,output\nété,déjà\nc,é".encode()[:-1], "line 3: not valid UTF-8"),
        ("a.csv", HEAD.encode("utf-16")[:-1], "line 2: not valid UTF-16"),
        ("a.csv", gzip.compress(HEAD.encode()), "a.csv is not a text file"),
        ("a.csv", gzip.compress(HEAD.encode(), mtime=0x6B2ED83F), "a.csv is not a text file"),
        ("a.csv.gz", gzip.compress(HEAD.encode())[:-9], "Cannot read"),
        ("a.jsonl", LINE + LINE[:14] + "\n" + LINE, "line 2: cut off or not valid JSON"),
        ("a.jsonl", LINE + LINE[:-2] + "\n" + LINE, "line 2: cut off or not valid JSON"),
        ("a.jsonl", LINE + '\n{"text": "a", "output": "b"}', "line 3: no column 'input'"),
        ("a.jsonl", LINE + '{"input": "a", "output": 1, "output": 2}', "a key is there twice"),
        ("a.jsonl", LINE + '"text"', "line 2: 'text' is no row"),
        ("a.jsonl", '{"input": {"x": 1}, "output": "b"}', "as in input.x"),
        ("a.json", f"[\n{LINE},{LINE}", "line 3: expected a comma or the closing ]"),
        ("a.json", f'[{LINE.strip()}, {{"input": "c"}}]', "line 1, row 2: no column 'output'"),
        ("a.json", "[" * 100_000, "line 1: cut off or not valid JSON"),
        ("a.xlsx", {"S": [TABLE[0], ["a", "b"], [], ["c"]]}, "sheet S, row 4: the answer"),
        ("a.xlsx", HEAD, "not a readable Excel workbook"),
        ("a.parquet", HEAD, "not a readable Parquet file"),
        ("a.parquet", [RECORDS[0], {"input": "a", "output": None}], "row 2: the answer"),
        ("a.xls", HEAD, "save it as one of"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_faults_are_named_with_file_and_line(save, refusal, name, content, message):
    assert message in refusal(save(name, content))


LONG = "x" * 300_000  # Beyond the csv module's own limit.


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", f"input,output\n{LONG},b\n"),
        ("a.csv.gz", gzip.compress(f"input,output\n{LONG},b\n".encode())),
        ("a.jsonl", [{"input": LONG, "output": "b"}]),
        ("a.parquet", [{"input": LONG, "output": "b"}]),
    ],
    ids=["csv", "gzip", "jsonl", "parquet"],
)
def test_long_rows_are_read_up_to_the_limits(read, save, refusal, name, content):
    assert read(name, content) == [Example(LONG, "b")]
    assert "longer than 0.1 MB" in refusal(save(name, content), max_row_mb=0.1)
    assert "more than 0.1 MB" in refusal(save(name, content), max_file_mb=0.1)


def test_packed_files_are_measured_unpacked(save, refusal):
    rows = [("x" * 30_000, "b")] * 10
    workbook = save("a.xlsx", {"S": [TABLE[0], *((f"{n}{a}", b) for n, (a, b) in enumerate(rows))]})
    parquet = save("a.parquet", [{"input": a, "output": b} for a, b in rows])
    for path in (workbook, parquet):
        assert path.stat().st_size < 100_000
        assert "unpacked, holds more than 0.1 MB" in refusal(path, max_file_mb=0.1)


texts = st.text(min_size=1).filter(str.strip)
cells = st.text("ab ,;|\t\n\"'é\\", min_size=1).filter(str.strip)


@given(st.lists(st.tuples(cells, cells), min_size=1, max_size=5), st.sampled_from(",;\t"))
def test_whatever_the_csv_module_writes_is_read_back(tmp_path_factory, pairs, delimiter):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    path.write_bytes(delimited([TABLE[0], *pairs], delimiter=delimiter).encode())
    [task] = read_train_tasks(path, FileSettings(kind="free-form"))
    assert [(row.input, row.output) for row in task.rows] == pairs


@given(st.lists(st.lists(texts, min_size=3, max_size=3, unique=True), min_size=1, max_size=4))
def test_written_tasks_are_read_back(tmp_path_factory, triples):
    path = tmp_path_factory.getbasetemp() / "tasks.jsonl"
    tasks = [
        TrainTask("choice", [Example(a, b, (c, b)) for a, b, c in triples], "https://a.example"),
        TrainTask("free", [Example(a, b, (), (c,)) for a, b, c in triples], "a.csv"),
        TrainTask("repeats", [Example("a", "yes"), Example("b", "no")] * 3, "b.csv"),
    ]
    count = 2 * len(triples) + 6
    assert write_tasks(iter(tasks), path) == (3, count)
    assert len(path.read_text("utf-8").splitlines()) == count
    assert read_train_tasks(path, FileSettings()) == tasks


def test_a_failed_write_keeps_the_earlier_file(save):
    def tasks():
        yield TrainTask("a", ROWS)
        raise KeyboardInterrupt

    path = save("tasks.jsonl", LINE)
    with pytest.raises(KeyboardInterrupt):
        write_tasks(tasks(), path)
    assert [file.read_text() for file in path.parent.iterdir()] == [LINE]


def test_heavy_parsers_load_only_for_their_format():
    script = "import sys, shotcaller.data.files.reading; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"openpyxl", "pyarrow", "pydantic", "yaml", "huggingface_hub"} & set(loaded)


def test_published_files_are_read_exactly(real_data):
    paths = sorted((real_data / "metaicl").glob("*/*_16_100_train.jsonl"))
    assert paths
    for path in [*paths, real_data / "unpredictable_sample.jsonl"]:
        expected = [json.loads(line) for line in path.read_bytes().splitlines()]
        rows = [(t.name, r) for t in read_train_tasks(path, FileSettings()) for r in t.rows]
        assert sorted((name, r.input, r.output, list(r.options)) for name, r in rows) == sorted(
            (row["task"], row["input"], row["output"], row["options"]) for row in expected
        )


def test_rows_above_a_misplaced_header_are_counted_in_a_warning(read, caplog):
    assert read("a.csv", "a,1\nb,2\ninput,output\nz,3\n") == [Example("z", "3")]
    assert "line 1 is above the header, so it is not read (rows like this: 2)" in caplog.text


def test_a_label_without_a_word_is_refused():
    with pytest.raises(ShotcallerError, match="no word for '0'"):
        FileSettings(labels={0: "", 1: "yes"})


@pytest.mark.parametrize("above", [0, 2000])
@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Это очень хороший чайник", "koi8-r"),
        ("Ο βραστήρας είναι πολύ καλός", "cp1253"),
        ("このやかんはとても良いです。注文した翌日に届きました。", "shift_jis"),
        ("这个水壶非常好用", "gbk"),
    ],
    ids=["koi8-r", "cp1253", "shift_jis", "gbk"],
)
def test_another_script_is_read(read, text, encoding, above):
    content = "input,output\n" + "plain words,b\n" * above + f"{text},b\n" * 3
    assert read("a.csv", content.encode(encoding))[-1].input == text


def test_damaged_utf8_is_refused(save, refusal):
    path = save("a.csv", "input,output\ndéjà été,b\n".encode() + b"it\x92s,b\n")
    assert "line 3: not valid UTF-8" in refusal(path)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_an_accent_far_down_a_file_is_read(read, encoding):
    text = "input,output\n" + f"{'plain words ' * 100},b\n" * 300 + "café,b\n"
    assert read("a.csv", text.encode(encoding))[-1].input == "café"


def test_windows_1252_that_is_nearly_utf8_is_read(read):
    text = "„weiß“ und grün"  # ß“ alone would be valid UTF-8
    content = "input,output\n" + f"{text},b\n" * 3
    assert read("a.csv", content.encode("cp1252"))[0].input == text


# chardet 7 takes each of these for another encoding.
TOO_SHORT_TO_GUESS = [
    ("café \x81\x8d x \x8f\x90\x9d", "latin-1"),  # Python's cp1252 lacks these five bytes.
    ("it holds 2 m³", "cp1252"),
    ("5 ¢ or 9 ¢ ©", "cp1252"),
    ("è così", "cp1252"),
    ("このやかんはとても良いです", "shift_jis"),
]


@pytest.mark.parametrize(("text", "encoding"), TOO_SHORT_TO_GUESS)
def test_what_is_too_short_to_guess_is_read_once_it_is_named(read, caplog, text, encoding):
    content = "input,output\n" + f"{text},b\n" * 3
    assert read("a.csv", content.encode(encoding), encoding=encoding)[0].input == text
    assert "guess" not in caplog.text


@pytest.mark.parametrize(
    "written",
    [
        *(text.encode(encoding) for text, encoding in TOO_SHORT_TO_GUESS),
        b"it\x92s " + "déjà été".encode(),
    ],
)
def test_a_guess_that_may_be_wrong_is_never_silent(save, caplog, written):
    path = save("a.csv", b"input,output\n" + b"%s,b\n" % written * 3)
    try:
        read_tasks(path, FileSettings())
    except ShotcallerError as error:  # chardet 6 makes no guess at some of these.
        assert "name its `encoding`" in str(error)
    else:
        assert "which is a guess" in caplog.text


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_unmarked_utf16_is_a_guess_until_it_is_named(read, caplog, encoding):
    text = "กาต้มน้ำนี้ดีมาก"
    data = ("input,output\n" + f"{text},yes\nok,no\n" * 150).encode(encoding)
    assert read("a.csv", data, encoding=encoding)[0].input == text
    assert "guess" not in caplog.text
    with suppress(ShotcallerError):  # chardet 7 swaps the bytes of Thai, which leaves no row.
        assert read("a.csv", data)[0].input == text
    assert "a.csv is not UTF-8, and is read as utf-16" in caplog.text.replace("UTF-16", "utf-16")


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_unmarked_utf16_that_is_valid_utf8_is_a_guess_too(caplog, encoding):
    text = "กาต้มน้ำนี้ดีมาก,yes\n"
    assert decode(text.encode(encoding), "a.csv", encoding) == text
    assert decode(text.encode("utf-16"), "a.csv") == text
    assert not caplog.messages
    decode(text.encode(encoding), "a.csv")
    assert "a.csv has zero bytes like UTF-16" in caplog.text


@pytest.mark.parametrize("block", [7, 10**6])
def test_a_streamed_file_has_one_encoding(save, monkeypatch, caplog, block):
    monkeypatch.setattr(json_values, "MEGABYTE", block)
    texts = ["déjà £5", "un été très chaud", "café"]
    lines = "".join(f'"{text}"\r\n' for text in texts)
    assert [text for _, text in json_values.stream_json(save("a.jsonl", lines))] == texts
    list(json_values.stream_json(save("b.jsonl", lines.encode("cp1252"))))
    [warning] = caplog.messages
    assert "b.jsonl is not UTF-8" in warning
    with pytest.raises(ShotcallerError, match="line 4: not valid UTF-8"):
        list(json_values.stream_json(save("a.jsonl", lines.encode() + lines.encode("cp1252"))))


def test_streamed_json_equals_whole_json(save, monkeypatch):
    path = save("a.jsonl", LINES + json.dumps(RECORDS, indent=1) + json.dumps(RECORDS[0], indent=1))
    monkeypatch.setattr(json_values, "MEGABYTE", 7)
    streamed = list(json_values.stream_json(path))
    assert streamed == list(json_values.read_json(path, FileSettings()))
    assert [value for _, value in streamed] == [*RECORDS, *RECORDS, RECORDS[0]]
