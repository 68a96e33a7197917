import gzip
import json
from dataclasses import asdict

import pytest

from shotcaller.errors import ShotcallerError
from shotcaller.selection.records import Outcome
from shotcaller.selection.score_tables import read_score_file

SCORES = {"a": [0.5, 0.625, 0.75], "b": [0.25, 0.125, 1.5]}
RUNS = [(name, draw, score) for name, row in SCORES.items() for draw, score in enumerate(row)]
RUNS[3:] = RUNS[:2:-1]  # Only the seed pairs b's runs with a's.
WIDE = "".join(f"{a},{b}\n" for a, b in zip(*SCORES.values(), strict=True))
COUNTED = "".join(f"{number},{line}\n" for number, line in enumerate(WIDE.split(), start=1))
LONG = "".join(f"{name},{draw + 40},{score}\n" for name, draw, score in RUNS)
PARTIAL = [Outcome("a", 0, 0.1, is_slice=True), Outcome("a", 0, 0.2, until_epoch=1)]
SWEEP = [*PARTIAL, Outcome("a", 0, None), *(Outcome(*run) for run in RUNS)]
FILES = {
    "fold.csv": "Fold,a,b\n" + COUNTED,
    "pandas.csv": "Unnamed: 0,a,b\n" + COUNTED,
    "any counter.csv": "Versuch,a,b\n" + COUNTED,
    "semicolons.csv": "a;b\n" + WIDE.replace(",", ";").replace(".", ","),
    "title.tsv": "Pilot\n\na\tb\n" + WIDE.replace(",", "\t"),
    "percent.csv": "a,b\n50%,25%\n62.5%,12.5%\n75%,150%\n",
    "seed.csv": "candidate,seed,score\n" + LONG,
    "fold.csv.gz": gzip.compress(f"Candidate, Fold, Score\n{LONG}".encode("utf-16")),
    "scores.jsonl": "".join(json.dumps({"job": 0, **asdict(run)}) + "\n" for run in SWEEP),
}


@pytest.fixture
def read(tmp_path):
    def read(name, content):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return sorted((r.candidate, r.draw, r.score) for r in read_score_file(tmp_path / name))

    return read


@pytest.mark.parametrize("name", FILES)
def test_every_layout_gives_the_same_runs(read, name):
    assert read(name, FILES[name]) == sorted(RUNS)


@pytest.mark.parametrize(
    ("text", "message", "mended"),
    [
        (WIDE, "not with names", "lr=0.01,lr=0.1\n" + WIDE),
        ("a;b\n1,234;2,345\n", "a point for decimals", "a;b\n1.234;2.345\n"),
        (
            "candidate,score\na,1\nb,2\nTotal,3\n",
            "line 4 is a summary",
            "candidate,score\na,1\nb,2\n",
        ),
        ("seed,a,b\n1,1,2\nMean,1,2\n", "line 3 is a summary", "seed,a,b\n1,1,2\n"),
        (
            "candidate,lr,seed,score\na,1,0,.5\na,2,0,.6\n",
            "line 3: 'a' has a second score for the same seed: add its lr",
            "candidate,lr,seed,score\na 1,1,0,.5\na 2,2,0,.6\n",
        ),
    ],
)
def test_ambiguous_scores_stop_until_the_remedy_is_followed(read, text, message, mended):
    with pytest.raises(ShotcallerError, match=message):
        read("s.csv", text)
    assert len({name for name, *_ in read("s.csv", mended)}) == 2


def test_whole_scores_that_happen_to_count_are_scores(read):
    assert ("a", 2, 3) in read("s.csv", "a,b,c\n1,5,7\n2,5,9\n3,6,8\n")


def test_names_that_differ_only_in_case_are_refused(read):
    with pytest.raises(ShotcallerError, match="'small' and 'SMALL' would be two"):
        read("s.csv", "candidate,score\nsmall,1\nSMALL,2\n")


def test_a_name_is_one_however_its_accents_are_stored(read):
    runs = read(
        "s.jsonl",
        "\n".join(json.dumps({"candidate": name, "score": 1}) for name in ("\u00e9", "e\u0301")),
    )
    assert [run[:2] for run in runs] == [("\u00e9", 0), ("\u00e9", 1)]


def test_deep_json_is_refused(read):
    with pytest.raises(ShotcallerError, match="not valid JSON"):
        read("s.json", '{"a":' + "[" * 2000 + "]" * 2000 + "}")
