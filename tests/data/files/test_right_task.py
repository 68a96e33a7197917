"""A file is read as the task that it holds, or is refused with a remedy that gives that task."""

import csv
import io
import re

import pytest

from shotcaller.data.files.reading import read_tasks
from shotcaller.data.files.settings import FileSettings

PAIRS = [
    (f"Bus {n} was {'late' if n % 3 else 'on time'}.", "no" if n % 3 else "yes") for n in range(12)
]


def lines(template, pairs=PAIRS):
    return "".join(template.format(n=n, text=a, label=b) + "\n" for n, (a, b) in enumerate(pairs))


def pairs_of(rows):
    return [(row.input, row.output) for row in rows]


def table(rows):
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue()


def labelled(labels):
    return table([("text", "label"), *((f"row {n}", label) for n, label in enumerate(labels))])


@pytest.mark.parametrize(
    ("name", "template", "settings"),
    [
        ("a.tsv", "{label}\t{text}", {}),
        ("a.tsv", "{label}\t{text}", {"input": "1"}),
        ("a.tsv", "{label}\t{text}", {"output": "0"}),
        ("a.csv", "{text},{label},,", {}),
        ("a.csv", "{n},{text},{label}", {"input": "1"}),
        ("a.txt", "{text}\t{label}", {}),
        ("a.txt", "{text};{label}", {}),
        ("a.txt", "{text}@{label}", {"separator": "@"}),
        ("a.txt", "{label} ||| {text}", {"separator": " ||| "}),
        ("a.txt", "{label} {text}", {"separator": "space"}),
        ("a.txt", "{text} {label}", {"separator": " "}),
        ("a.csv", "{text}\t{label}", {"separator": "tab"}),
        ("a.csv", "'{label}','{text}'", {"quote": "single"}),
    ],
)
def test_files_without_a_header(read, name, template, settings):
    assert pairs_of(read(name, lines(template), header=False, **settings)) == PAIRS


def chat(text):
    return [
        {"role": "system", "content": "Say if the bus came on time."},
        {"role": "user", "content": text},
    ]


CHATS = [{"input": chat(text), "label": label} for text, label in PAIRS]
SCORES = [{"text": a, "cats": {"yes": b == "yes", "no": b == "no"}} for a, b in PAIRS]
HEADLESS = {"header": False}


@pytest.mark.parametrize(
    ("name", "content", "settings"),
    [
        ("a.tsv", lines("{text}\t{label}\tid{n}"), HEADLESS),
        ("a.csv", lines("{n},{text},{label}"), HEADLESS),
        ("a.csv", lines("{n},{label},{text}"), HEADLESS | {"input": "2"}),
        ("a.csv", lines("{label},{n},Mon May 4,web,user{n},{text}"), HEADLESS),
        ("a.csv", lines("{n},web,{text},{label}"), HEADLESS | {"bad_rows": "skip"}),
        ("a.jsonl", SCORES, {}),
    ],
    ids=range(6),
)
def test_the_advised_columns_are_right(save, read, refusal, name, content, settings):
    advice = dict(re.findall(r"(\w+)=(\w+)", refusal(save(name, content), **settings)))
    assert pairs_of(read(name, content, **settings | advice)) == PAIRS


@pytest.mark.parametrize("settings", [{}, {"input": "input.0.content"}])
def test_a_system_message_is_never_the_input(save, read, refusal, settings):
    advised = refusal(save("a.jsonl", CHATS), **settings).split()[-1].removesuffix(".")
    assert pairs_of(read("a.jsonl", CHATS, input=advised)) == PAIRS


def test_a_column_that_many_rows_share_is_the_input_only_on_request(save, read, refusal):
    rows = [{"prompt": f"On {n % 2}", "essay": a, "label": b} for n, (a, b) in enumerate(PAIRS)]
    assert "'essay' tells the rows apart" in refusal(save("a.jsonl", rows))
    assert read("a.jsonl", rows, input="prompt")[0].input == "On 0"


@pytest.mark.parametrize(("labels", "shots"), [(77, 4), (77, 2), (300, 10)])
def test_many_labels_with_few_rows_are_classes(read, labels, shots):
    rows = read("a.csv", labelled([f"intent_{n}" for n in range(labels)] * shots))
    assert len(rows[0].options) == labels


@pytest.mark.parametrize(
    "labels",
    [
        ["a", "b", "a#b"],
        ["a|b", "b|c", "c|a"],
        ["1", "2", "1,8", "2,8", "1,9", "2,9"],
        ["a", "b", "c", "a; b", "b; c"],
        ["a", "b", "c", "a b", "a c"],
        ["a", "b", "c", "a+b"],
        ["['a']", "['b', 'c']"],
        ['["a"]', '["b", "c"]'],
        ["[0, 1]", "[1, 0]"],
    ],
    ids=str,
)
def test_several_labels_in_a_cell_stop(save, read, refusal, labels):
    content = labelled(labels * 4)
    assert "several labels in one cell" in refusal(save("a.csv", content))
    assert read("a.csv", content, kind="classification")[0].options == tuple(sorted(labels))


@pytest.mark.parametrize("lists", [["ax", "ay", "bx", "by"], ["a", "b", "ab"] * 3])
def test_lists_of_tags_stop(save, read, refusal, lists):
    rows = [{"text": f"row {n}", "label": list(tags)} for n, tags in enumerate(lists)]
    assert "several labels in one cell" in refusal(save("a.jsonl", rows))
    assert ["".join(row.answers) for row in read("a.jsonl", rows, kind="free-form")] == lists


@pytest.mark.parametrize(
    "labels",
    [
        ["good", "very good", "bad", "very bad", "not bad"],
        ["food#price", "food#taste", "wine#price", "wine#taste"],
        ["pay", "pay|card", "pay|cash", "ship", "ship|late"],
        ["3", "3,5", "4", "4,5", "5"],
        ["1", "2", "1/2"],
        ["C", "C#", "C++", "F#"],
        ["Arts, Crafts & Sewing", "Toys", "Sci/Tech"],
        ["Lyon, France", "Nice, France", "Metz, France", "Monaco"],
    ],
    ids=str,
)
def test_labels_with_marks_in_them_are_one_label(read, labels):
    assert read("a.csv", labelled(labels * 4))[0].options == tuple(sorted(labels))


@pytest.mark.parametrize(
    ("header", "words"),
    [
        ("text,label,set\n", ("train", "test")),
        ("text,label,Use\n", ("Training", "Hold-out")),
        ("", ("train", "test")),
    ],
)
def test_a_split_column_under_any_name(save, header, words):
    content = lines("{text},{label}," + words[0], PAIRS[:9]) + lines(
        "{text},{label}," + words[1], PAIRS[9:]
    )
    [task] = read_tasks(save("a.csv", header + content), FileSettings(header=bool(header)))
    assert {k: pairs_of(v) for k, v in task.splits.items()} == {
        "train": PAIRS[:9],
        "test": PAIRS[9:],
    }


def test_other_columns_that_say_train(save, read, refusal):
    assert len(read("a.csv", labelled(["train", "test"] * 3))) == 6
    assert len(read("a.csv", "text,label,by\na,x,train\nb,y,train\nc,x,bus\n")) == 3
    two = "text,label,one,two\na,x,train,test\nb,y,test,train\n"
    assert "name different splits" in refusal(save("a.csv", two))


def test_a_row_that_spills_over_can_be_skipped(save, read, refusal, caplog):
    content = "label,text,,\nno,Late, and cold, too\n" + lines("{label},{text},,")
    assert "set `bad_rows` to skip" in refusal(save("a.csv", content))
    assert pairs_of(read("a.csv", content, bad_rows="skip")) == PAIRS
    assert "skipped: 1." in caplog.text


@pytest.mark.parametrize(
    ("template", "key", "value", "shown"),
    [
        ("{text}@{label}", "separator", "@", "{}"),
        ('"{text}@{label}', "separator", "@", '"{}'),
        ("{label};'So; {text}'", "quote", "'", "So; {}"),
        ('"So" {text},{label}', "quote", "none", '"So" {}'),
    ],
)
def test_the_error_names_separator_or_quote(save, read, refusal, template, key, value, shown):
    content = lines(template, PAIRS[:3]) + lines(
        template.replace("'So; {text}'", "{text}"), PAIRS[3:]
    )
    assert f"`{key}`" in refusal(save("a.txt", content), header=False)
    rows = read("a.txt", content, header=False, **{key: value})
    assert pairs_of(rows[:3]) == [(shown.format(text), label) for text, label in PAIRS[:3]]
    assert len(rows) == 12


def test_texts_in_a_folder_for_each_label(save, tmp_path, caplog):
    for n, (text, label) in enumerate(PAIRS):
        save(f"plain/{label}/{n}", f"{text}\r\n")
        save(f"split/{'train' if n < 9 else 'test'}/{label}/{n}.txt", text)
    for name in ("train/unsup/0.txt", "train/urls.txt", "vocabulary.txt"):
        save(f"split/{name}", "no row")
    [plain], [split] = (read_tasks(tmp_path / name, FileSettings()) for name in ("plain", "split"))
    assert sorted(pairs_of(plain.splits[""])) == sorted(PAIRS)
    found = {name: set(pairs_of(rows)) for name, rows in split.splits.items()}
    assert found == {"train": set(PAIRS[:9]), "test": set(PAIRS[9:])}
    assert "0.txt, urls.txt, vocabulary.txt" in caplog.text


def test_splits_in_text_files(save, tmp_path):
    save("train.txt", lines("{text};{label}", PAIRS[:9]))
    save("test.txt", lines("{text};{label}", PAIRS[9:]))
    [task] = read_tasks(tmp_path, FileSettings(header=False))
    assert pairs_of(task.splits["test"]) == PAIRS[9:]


def test_texts_and_labels_in_two_files_are_named(save, tmp_path, refusal):
    save("train_text.txt", lines("{text}"))
    save("train_labels.txt", lines("{label}"))
    assert "side by side in two files" in refusal(tmp_path)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("test.csv", "id,text\n1,Bus\n"),
        ("sample_submission.csv", "id,label\n1,no\n"),
        ("about.yaml", "title: Buses\ntrain: 12\n"),
    ],
    ids=range(3),
)
def test_a_side_file_is_named_and_not_read(save, tmp_path, caplog, name, content):
    save("train.csv", "id,text,label\n" + lines("{n},{text},{label}"))
    save(name, content)
    [task] = read_tasks(tmp_path, FileSettings())
    assert [pairs_of(rows) for rows in task.splits.values()] == [PAIRS]
    assert re.search(f"not read.*: {name}", caplog.text)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("test.csv", "text,lable\nBus,no\n", "no output column"),
        ("test.csv", "text,label\nBus,\n", "is empty"),
        ("other.csv", "review,stars\nBus,1\n", "no input column"),
        ("task.yaml", "pth: train.csv\ninput: text\n", "unknown key 'pth'"),
    ],
    ids=range(4),
)
def test_a_faulty_task_is_no_side_file(save, tmp_path, refusal, name, content, message):
    save("train.csv", "id,text,label\n" + lines("{n},{text},{label}"))
    save(name, content)
    assert message in refusal(tmp_path)


@pytest.mark.parametrize(
    ("encoding", "texts"),
    [
        ("cp1250", ("Pociąg spóźnił się o godzinę", "Miła obsługa, świetny dojazd")),
        ("cp1252", ("Le train était très en retard", "It’s “fine” for £5")),
        ("cp1251", ("Поезд опоздал на час", "Всё было вовремя")),
        ("gbk", ("没有准时到达，太慢了", "火车很准时，服务很好")),
        ("utf-8", ("Plain words", "One café")),
    ],
)
def test_accents_survive(read, encoding, texts):
    pairs = [
        (f"{text} {n}", label) for n in range(10) for text, label in zip(texts, "ab", strict=True)
    ]
    assert pairs_of(read("a.csv", table([("text", "label"), *pairs]).encode(encoding))) == pairs
