import csv
import io
import json
import subprocess
import sys
import tarfile
import tracemalloc
from collections import Counter

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from shotcaller.data.tables import html, markdown
from shotcaller.data.tables.conversion import read_table_tasks
from shotcaller.data.tables.reading import read_tables
from shotcaller.data.tables.settings import TableSettings
from shotcaller.data.tables.table import Table
from shotcaller.errors import ShotcallerError

GRID = [["Code", "Café"], ["007", "NA"], ["None", "2015-01-02"], ["1.50", "it’s"]]
CSV = "".join(",".join(row) + "\n" for row in GRID)
HTML = "<table><tr><th>Code<th>Café" + "".join(f"<tr><td>{a}<td>{b}" for a, b in GRID[1:])
MARKDOWN = "Code | Café\n--|--\n" + "".join(f"{a} | {b}\n" for a, b in GRID[1:])


def wdc(**changes):
    record = {"relation": list(zip(*GRID, strict=True)), "hasHeader": True, "headerRowIndex": 0}
    return json.dumps({"tableOrientation": "HORIZONTAL", **record, **changes}, ensure_ascii=False)


def tar(members, mode="w"):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode) as archive:
        for name, content in members.items():
            data = content.encode() if isinstance(content, str) else content
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


def grids(path, **settings):
    """Each table as a header and rows, or the message for a broken one."""
    return [
        [*map(list, (table.header, *table.rows))] if isinstance(table, Table) else str(table)
        for table in read_tables(path, TableSettings(**settings), Counter())
    ]


@pytest.fixture
def read(tmp_path):
    def run(name, content, **settings):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return grids(path, **settings)

    return run


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.json", wdc()),
        ("t.json", wdc(relation=GRID, tableOrientation="VERTICAL")),
        ("t.json", wdc(relation=list(zip(["Title", ""], *GRID, strict=True)), headerRowIndex=1.0)),
        ("T.CSV", CSV),
        ("t.csv", "My title\n\n" + CSV.replace(",", ";")),
        ("t.csv", "".join(f",{line},\n" for line in CSV.splitlines())),
        ("t.tsv", CSV.replace(",", "\t")),
        ("t.html", HTML),
        ("t.md", MARKDOWN),
        ("t.md", MARKDOWN.replace("NA", "NA | <!-- a note -->")),
        ("t.md", HTML),
    ],
    ids=lambda value: value[:6],
)
def test_every_format_gives_the_same_text(read, name, text, encoding):
    assert read(name, text.replace("\n", "\r\n").encode(encoding)) == [GRID]


def test_each_sheet_is_a_table(tmp_path):
    book = openpyxl.Workbook()
    for sheet in (book.active, book.create_sheet("More")):
        for row in GRID:
            sheet.append(["", *row])
    book.save(tmp_path / "t.xlsx")
    (tmp_path / "~$t.xlsx").write_bytes(b"lock")
    assert grids(tmp_path) == [GRID, GRID]


def test_wdc_without_a_header_keeps_every_row_and_numbers_as_written(read):
    text = '{"relation": [[1.50, null], [true, "x"]], "hasHeader": false, "headerRowIndex": 0}'
    assert read("t.json", text) == [[["", ""], ["1.50", "true"], ["", "x"]]]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (
            "<tr><th>A<th>B<th>C<tr><td rowspan=2 colspan=2>x<td>1<tr><td>2"
            "<tr><td>y<td>z<td rowspan=9>3<tr><td colspan='2;'>w",
            ["A|B|C", "x|x|1", "x|x|2", "y|z|3", "w|w|3"],
        ),
        (
            "<tr><th colspan=3>Title<tr><th rowspan=2>Name<th colspan=2>Size<tr><th>min<th>max"
            "<tr><td colspan=999>Section<tr><th>a<td>1<td>2",
            ["Name|Size min|Size max", "a|1|2"],
        ),
        (
            "<thead><tr><td rowspan=5>A<td>B</thead><tbody><tr><td rowspan=0>x<td>1<tr><td>2"
            "</tbody><tbody><tr><td colspan=no>y<td>3</tbody>",
            ["A|B", "x|1", "x|2", "y|3"],
        ),
        ("<tr><td><th>B<tr><th>x<td><tr><td><th>B<tr><th>y<td>2", ["|B", "x|", "y|2"]),
        ("<tr><td><b>A</b><td><p><b>B</b><tr><td>x<td>x", ["A|B", "x|x"]),
        ("<tr><td>a<td>b<tr><td>c", ["|", "a|b", "c|"]),
        (
            "<tr><th>A<th>B<tr><td><span style='display: none'>01</span><a class=sortkey>1</a>"
            "un<i>do</i><br>it<!-- c -->"
            "<sup class=reference>[1]</sup><script>x</script>!<td> a&nbsp;&amp;\n m<sup>2</sup>",
            ["A|B", "undo it!|a & m2"],
        ),
    ],
)
def test_html_layout(read, body, expected):
    (table,) = read("t.html", f"<table>{body}</table>")
    assert ["|".join(row) for row in table] == expected


def test_a_nested_html_table_stands_alone(read):
    page = f"<table><tr><td>menu<td>before{HTML}</table>after</table>"
    assert read("t.html", page) == [[["", ""], ["menu", "before after"]], GRID]


@pytest.mark.parametrize("encoding", ["cp1251", "utf-8"])
def test_html_follows_its_declared_encoding_unless_it_is_utf8(read, encoding):
    page = "<meta charset='windows-1251'><table><tr><th>Слово<tr><td>привет</table>"
    assert read("t.html", page.encode(encoding)) == [[["Слово"], ["привет"]]]


@pytest.mark.parametrize(
    ("cell", "text"),
    [
        ("**Bold** [link](x.md) [other][ref] ![alt](a.png)", "Bold link other alt"),
        (r"`a \| *b*` snake_case_name 2 * 3", "a | *b* snake_case_name 2 * 3"),
        ("one<br/>two &lt; <kbd>Ctrl</kbd><!-- note -->", "one two < Ctrl"),
        ("List<T> and List<U> --out <file>", "List<T> and List<U> --out <file>"),
    ],
)
def test_markdown_cells_lose_only_their_markup(read, cell, text):
    page = f"> | A | B |\n> |:-|-:|\n> | {cell} |\n\n[ref]: y.md\n"
    assert read("t.md", page) == [[["A", "B"], [text, ""]]]


CELLS = st.sampled_from(["a b", "_it_", "x_y", r"a\|b", "`c`", "[l](u)", "&lt;", "2 * 3", "c:"])
CELLS |= st.sampled_from(["`*a*` or `<b>`", "``a`b``", "`a``b`", "x` a `y", r"\`a`", "**`a`**"])


@given(
    rows=st.lists(st.lists(CELLS, min_size=3, max_size=3), min_size=1, max_size=4, unique_by=tuple),
    edge=st.sampled_from(["", "|"]),
    margin=st.sampled_from(["", "> ", "  "]),
    before=st.sampled_from(["", "Some text", "# Title", "- Item\n"]),
    after=st.sampled_from(["", "\nText", "# Title"]),
)
def test_pipe_tables_match_a_full_markdown_renderer(rows, edge, margin, before, after):
    lines = [["A", "B", "C"], [":--", "---", "-:"], *rows]
    page = "\n".join([before, *(margin + edge + " | ".join(row) + edge for row in lines), after])
    rendered = MarkdownIt("commonmark").enable("table").render(page)
    (expected,) = html.read_text(rendered, "t", TableSettings())
    (table,) = markdown.read(page.encode(), "t", TableSettings())
    assert (table.header, table.rows) == (expected.header, expected.rows)


def test_markdown_code_is_no_table_and_sources_name_the_line(tmp_path):
    path = tmp_path / "t.md"
    path.write_text(f"```\n{MARKDOWN}{HTML}\n```\n\n{MARKDOWN}\n{HTML}</table>\n", encoding="utf-8")
    tables = read_tables(path, TableSettings(), Counter())
    assert [table.source for table in tables] == [f"{path}, line 10", f"{path}, line 16"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", wdc()[:40], "a.json, line 1: not valid JSON"),
        ("a.json", '{"name": "package"}', "needs `relation`"),
        ("a.json", "[" * 100_000, "needs `relation`"),
        ("a.json", wdc(relation=[["a", "b"], ["c"]]), "same length"),
        ("a.json", wdc(relation="abc"), "list of columns"),
        ("a.json", wdc(relation=[[["a"]]]), "not text"),
        ("a.json", wdc(headerRowIndex=4), "not one of the 4 rows"),
        ("a.csv", CSV + "a,b,c\n", "a.csv, line 5: 3 cells"),
        ("a.csv", CSV + 'a,"cut', "a.csv, line 5"),
        ("a.xlsx", "not a workbook", "not a readable Excel workbook"),
        ("a.md", MARKDOWN + "`x|y` | z\n", "a.md, line 6: more cells"),
        ("a.html", "<table><tr><td colspan=999999999>x<td>y", "max_columns"),
        ("a.html", "<div>" * 3000 + HTML, "cannot be parsed"),
        ("a.tar.gz", "<html>Not found</html>", "not a tar archive"),
        ("a.tar", tar({"t.xlsx": ""}), "t.xlsx"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_broken_file_is_named_and_the_next_is_read(tmp_path, read, name, content, message):
    read(name, content)
    read("b.csv", CSV)
    broken, good = grids(tmp_path)
    assert message in broken
    assert good == GRID


def test_a_broken_table_spares_the_rest_of_its_file(read):
    broken, good = read("t.md", f"{MARKDOWN}a | b | c\n\n{MARKDOWN}")
    assert ("line 6" in broken, good) == (True, GRID)


@pytest.mark.parametrize("name", ["t.json", "t.csv", "t.html", "t.md", "t.tar"])
@pytest.mark.parametrize(
    ("limit", "value"),
    [("max_columns", 1), ("max_cells", 5), ("max_row_mb", 1e-5), ("max_file_mb", 1e-5)],
)
def test_limits_name_their_setting(read, name, limit, value):
    content = {"t.json": wdc(), "t.csv": CSV, "t.html": HTML, "t.md": MARKDOWN}
    content["t.tar"] = tar({"t.json": wdc()})
    (message,) = read(name, content[name], **{limit: value})
    assert f"raise {limit}" in message


def test_an_oversized_archive_is_refused_from_its_header(read):
    member = tarfile.TarInfo("huge.json")
    member.size = 10**12
    (message,) = read("t.tar", member.tobuf())
    assert "raise max_archive_gb" in message


@pytest.mark.parametrize(("name", "mode"), [("t.tar", "w"), ("t.tar.gz", "w:gz")])
def test_archives_are_streamed(tmp_path, read, name, mode):
    members = {"../a.json": wdc(), "._a.json": b"\0", "bad.json": "{", "logo.png": b"\0"}
    members |= {"inner.tar": tar({"0/b.json": wdc()}), "docs/c.md": MARKDOWN}
    first, broken, *rest = read(name, tar(members, mode))
    assert [first, *rest] == [GRID] * 3
    assert f"{name}/bad.json" in broken
    assert [path.name for path in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize("length", [1024, 1100, 1600], ids=["between", "in a header", "in a file"])
def test_a_cut_off_archive_keeps_its_whole_tables_and_says_so(read, length):
    good, broken = read("t.tar", tar({"a.json": wdc(), "b.json": wdc()})[:length])
    assert good == GRID
    assert "cut off" in broken


def test_a_damaged_gzip_archive_is_noticed(read):
    data = bytearray(tar({"a.json": wdc()}, "w:gz"))
    data[-6] ^= 1  # In the checksum.
    assert "CRC check failed" in read("t.tar.gz", bytes(data))[-1]


def test_memory_does_not_grow_with_the_archive(tmp_path):
    def peak(count):
        path = tmp_path / f"{count}.tar"
        path.write_bytes(tar({f"{index}.json": wdc() for index in range(count)}))
        tracemalloc.start()
        assert sum(1 for _ in read_tables(path, TableSettings(), Counter())) == count
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    few = peak(20)
    # Python now and then enlarges a table of its own, such as that of interned strings.
    assert min(peak(520), peak(520)) < few + 50_000


def test_a_link_back_up_is_not_followed(tmp_path, read):
    read("t.csv", CSV)
    (tmp_path / "again").symlink_to(tmp_path)
    assert grids(tmp_path) == [GRID]


@pytest.mark.parametrize(
    ("name", "message"),
    [("missing", "does not exist"), ("t.pdf", "use one of .json"), (".", "no readable table")],
)
def test_a_path_without_tables_is_refused(tmp_path, name, message):
    (tmp_path / "t.pdf").touch()
    with pytest.raises(ShotcallerError, match=message):
        list(read_table_tasks(tmp_path / name, TableSettings()))


def test_the_fault_of_the_only_file_is_the_error(tmp_path, read, caplog):
    read("t.json", wdc()[:40])
    with pytest.raises(ShotcallerError, match="line 1: not valid JSON"):
        list(read_table_tasks(tmp_path / "t.json", TableSettings()))
    assert not caplog.records


def test_parsers_load_only_for_their_format():
    heavy = {"lxml", "markdown_it", "openpyxl", "spacy"}
    code = f"import sys, shotcaller.data.tables.conversion; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize("folder", ["software_docs", "wikipedia"])
def test_real_csv_tables_match_the_csv_module(real_data, folder):
    for path in (real_data / "tables" / folder).iterdir():
        with path.open(encoding="utf-8", newline="") as file:
            rows = [row for row in csv.reader(file) if "".join(row).strip()]
        assert [list(map(filled, table)) for table in grids(path)] == [list(map(filled, rows))], (
            path
        )


def test_real_html_tables_match_their_published_csv(real_data):
    def squeezed(table):
        return [["".join(cell.split()) for cell in filled(row)] for row in table]

    for path in (real_data / "tables" / "html").iterdir():
        (table,), (published,) = (
            grids(path),
            grids(path.parents[1] / "wikipedia" / f"{path.stem}.csv"),
        )
        assert squeezed(table[1:]) == squeezed(published[1:]), path
        # The published copy leaves out a last column that holds only footnote marks.
        assert squeezed([table[0][: len(published[0])]]) == squeezed(published[:1]), path


def filled(row):
    return [cell for cell in row if cell.strip()]


def test_real_wdc_tables_keep_their_characters(real_data):
    windows_1252 = 0
    for path in (real_data / "tables" / "wdc").iterdir():
        try:
            record = json.loads(path.read_text(encoding="utf-8"))
        except UnicodeDecodeError:
            record = json.loads(path.read_text(encoding="cp1252"))
            windows_1252 += 1
        (table,) = grids(path)
        assert set().union(*table) - {""} == set().union(*record["relation"]) - {""}, path
    assert windows_1252 == 102


def test_spreadsheets_are_read_inside_an_archive(read):
    book, saved = openpyxl.Workbook(), io.BytesIO()
    for row in GRID:
        book.active.append(row)
    book.save(saved)
    members = {"a.csv": CSV, "b.TSV": CSV.replace(",", "\t"), "c.xlsx": saved.getvalue()}
    assert read("t.tar.gz", tar(members, "w:gz")) == [GRID] * 3


@pytest.mark.parametrize("above", ["```\n", "```csv\n", "Here it is:\n\n```csv\n"])
def test_a_markdown_fence_around_a_csv_is_no_row(read, above):
    assert read("t.csv", f'{above}{CSV}x,"a\n```\nb"\n```\n') == [[*GRID, ["x", "a\n```\nb"]]]
