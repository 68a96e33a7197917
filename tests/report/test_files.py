"""Text stays text in every format, and other people's files stay as they are."""

import csv
import io
import json
import re
import shutil
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st
from lxml import etree, html
from markdown_it import MarkdownIt

from shotcaller.errors import ShotcallerError
from shotcaller.report.files import write_files
from shotcaller.report.page.canvas import Canvas, styled, wrapped
from shotcaller.report.tables import POINTS, Column, Spread, Table, Unit
from shotcaller.scoring.intervals import Estimate

AWKWARD = st.lists(
    st.sampled_from([*"\\`*_[]()<>|&~$#!%^{}\"'=+-@:;a1", "<b>", "&amp;", "é", "表", "a b"]),
    min_size=1,
).map("".join)


def table_of(text):
    columns = [Column(text), Column("Gap", POINTS, signed=True)]
    return Table("t", "Caption", columns, [[text, Estimate(-0.0123456, -0.02, 0.01)]])


@given(AWKWARD)
def test_markdown_shows_a_name_as_it_is(text):
    page = html.fromstring(
        MarkdownIt("js-default", {"html": True}).render(table_of(text).markdown())
    )
    cells = page.xpath("//th|//td")
    assert [cell.text for cell in cells] == [text, "Gap", text, "−1.2 [−2.0, +1.0]"]
    assert not any(map(len, cells))


@given(AWKWARD)
def test_latex_has_no_command_or_column_that_a_name_brought(text):
    row = table_of(text).latex().splitlines()[5].removesuffix(r" \\")
    escapes = (
        r"\\text(backslash|ascii\w+|less|greater|bar|quotesingle)\{\}|\\[&%$#_{}]|\{[\[\]*]?\}"
    )
    row = row.replace(r"{\ttfamily\char34}", "")
    name, _ = re.sub(escapes, "", row).split("&")
    assert not set(name) & set("\\%$#_{}~^<>|[*`")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex, with booktabs")
def test_latex_compiles_and_prints_each_name_as_it_is(tmp_path):
    names = [r"\input{x}", "[1em]", "*a&b%c$d#e", "a--b---c,,d", "<<a>>|", "!`?`", "''a\"", "^^M~"]
    rows = [[name, Spread(-0.5, 0.0123)] for name in names]
    table = Table("t", "50%\n\\stop", [Column("a&b"), Column("Score", POINTS)], rows)
    (tmp_path / "t.tex").write_text(table.latex())
    paper = r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{t}\end{document}"
    (tmp_path / "paper.tex").write_text(paper)
    command = ["pdflatex", "-halt-on-error", "-no-shell-escape", "paper"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, input="")
    assert done.returncode == 0, done.stdout
    if shutil.which("pdftotext"):
        text = subprocess.check_output(
            ["pdftotext", "-raw", tmp_path / "paper.pdf", "-"], text=True
        )
        printed = text.replace(" ", "").translate(str.maketrans("ˆ˜", "^~")).splitlines()[1:-2]
        assert printed == [f"{name}−50.0±1.2" for name in names]


@pytest.mark.parametrize(
    ("text", "written"),
    [
        ("=SUM(A1)", "'=SUM(A1)"),
        ("\t+cmd", "' +cmd"),
        ("@x", "'@x"),
        ("-1+2", "'-1+2"),
        ("-1e-4", "-1e-4"),
        ('a,"b"\n=c', 'a,"b" =c'),
    ],
)
def test_csv_holds_no_formula_and_numbers_stay_numbers(text, written):
    rows = list(csv.reader(io.StringIO(table_of(text).csv()), quoting=csv.QUOTE_NONNUMERIC))
    assert rows == [
        [written, "Gap (points)", "Gap low (points)", "Gap high (points)"],
        [written, -1.23456, -2, 1],
    ]


@pytest.mark.filterwarnings("error")
def test_a_figure_shows_a_name_as_it_is():
    name = r"$\frac$ <script>&amp; 表"
    with styled():
        files = Canvas("f", name, "bell\x07").files(["svg", "pdf"])
    texts = [node.text for node in etree.fromstring(files["svg"]).iterfind(".//{*}text")]
    assert (texts, files["pdf"][:4]) == ([name, "bell\ufffd"], b"%PDF")


def test_a_long_name_keeps_both_ends():
    lines = wrapped("start " + "x" * 500 + " end", 144, size=12)
    assert lines == ["start xxxxxxxxxxxxx…", "xxxxxxxxxxxxxxxx end"]


@pytest.mark.parametrize("scores", [(1000.01, 1000.02), (3e-9, 4e-9), (2e12, 3e12), (0.5, 0.5001)])
def test_another_programs_scores_get_digits_enough(scores):
    unit = Unit.fitting(scores, points=False)
    assert [float(unit.number(score)) for score in scores] == pytest.approx(scores, rel=1e-9)


def listed(folder):
    paths = (path for path in folder.rglob("*") if path.is_file() and path.name[0] != ".")
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def test_a_new_report_replaces_the_old_one_and_nothing_else(tmp_path):
    write_files(tmp_path, {"report.html": b"1", "tables/old.csv": b"1", "tables/kept.csv": b"1"})
    (tmp_path / "tables/mine.csv").write_bytes(b"mine")
    (tmp_path / "tables/kept.csv").write_bytes(b"edited")
    write_files(tmp_path, {"report.html": b"2"})
    expected = {"report.html": b"2", "tables/mine.csv": b"mine", "tables/kept.csv": b"edited"}
    assert listed(tmp_path) == expected


@pytest.mark.parametrize("name", ["report.html", "tables", ".report-files.json"])
def test_a_file_in_the_way_stops_the_report_before_it_writes(tmp_path, name):
    (tmp_path / name).write_bytes(b"mine")
    with pytest.raises(ShotcallerError, match="was not written by a report"):
        write_files(tmp_path, {"tables/a.csv": b"1", "report.html": b"1"})
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [(name, b"mine")]


def test_an_edited_file_is_not_overwritten(tmp_path):
    write_files(tmp_path, {"tables/a.tex": b"1"})
    (tmp_path / "tables/a.tex").write_bytes(b"edited")
    with pytest.raises(ShotcallerError, match="has been edited"):
        write_files(tmp_path, {"tables/a.tex": b"2"})


def test_the_list_of_files_cannot_reach_outside_the_folder(tmp_path):
    write_files(tmp_path / "out", {"report.html": b"1"})
    (tmp_path / "thesis.tex").write_bytes(b"1")
    manifest = tmp_path / "out/.report-files.json"
    manifest.write_text(
        json.dumps(json.loads(manifest.read_text())).replace("report.html", "../thesis.tex")
    )
    write_files(tmp_path / "out", {})
    assert (tmp_path / "thesis.tex").exists()
