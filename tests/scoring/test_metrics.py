import json
import unicodedata

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import accuracy_score, f1_score

from shotcaller import ShotcallerError, plugins
from shotcaller.data.episodes import Episode
from shotcaller.data.metaicl import MetaiclData
from shotcaller.data.records import EvalTask, Example
from shotcaller.scoring.metrics import chance, majority, score
from shotcaller.scoring.records import Prediction
from shotcaller.scoring.rules import corrections, missed_corrections
from shotcaller.scoring.tally import tally


@given(st.lists(st.tuples(st.sampled_from("abcd"), st.sampled_from("abc")), min_size=1))
def test_macro_f1_and_accuracy_equal_scikit_learn(pairs):
    guesses, gold = zip(*pairs, strict=True)
    padded, answers = [f" {guess}" for guess in guesses], [[f"{label} "] for label in gold]
    expected = f1_score(gold, guesses, labels=sorted(set(gold)), average="macro")
    assert score("macro_f1", padded, answers) == pytest.approx(expected)
    assert score("accuracy", padded, answers) == pytest.approx(accuracy_score(gold, guesses))


@pytest.mark.parametrize(
    ("prediction", "answers", "expected"),
    [
        ("The  Eiffel Tower!", ["eiffel tower"], 1),
        ("NYC", ["New York", "nyc"], 1),
        ("York", ["New York"], 0),
        ("3.50", ["3.5"], 1),
        ("1,000.", ["1e3"], 1),
        ("$5 each", ["5.0 each"], 1),
        ("35", ["3.5"], 0),
        ("5", ["-5"], 0),
        (".5", ["5"], 0),
        ("12", ["1/2"], 0),
        ("1,2", ["12"], 0),
        ("12345678901234567891", ["12345678901234567890"], 0),
        ("", ["A"], 0),
        ("*", ["+"], 0),
        ("xy", ["x-y"], 0),
        ("|x|", ["x"], 0),
        ("x - 1", ["|x - 1|"], 0),
        ("a", ["A"], 1),
    ],
)
def test_exact_match(prediction, answers, expected):
    assert score("exact_match", [prediction], [answers]) == expected


SAME = """
3.5kg|3.50 kg ; 1,000km|1000 km ; 1\u202f000|1000 ; -$5|$\u22125 ; 1990-95|1990\u201395
５|5 ; ٣٫٥|3.5 ; “Paris”|Paris ; ¿Qué?|qué ; 北京。|北京 ; caf\u00e9|cafe\u0301 ; don’t|don't
STRASSE|Straße ; U.S.|US ; red,blue|red, blue ; COVID-19|covid 19 ; «l’été»|l'été
हिन्दी।|हिन्दी ; (A)|A ; soft\u00adware|software ; ١/٢|1/2 ; 1 / 2|1/2 ; 1,00,000|100000
-item|item ; *x*|x ; a T-shirt|T-shirt ; a 5 km run|5km run ; an oak|oak ; a U.S. ship|US ship
3,50|3,5 ; 3,5|3.5 ; $29.00|29 ; 1,000|1000 ; 1.234,50|1234.5 ; 0,125|0.125 ; 5%|5 ; 5$|$5
3,50 €|€3.5 ; $5-$10|$5 - $10 ; 05 May|5 May ; Python 3.10|python 3.10 ; Python 3.0|Python 3
about 3.50|about 3.5 ; USD 3.50|USD 3.5 ; Take 2.50 mg|take 2.5mg ; x = 0.50|x=0.5 ; 0.50|.5
(2 + 3) * 4|(2+3)*4 ; (x+1)|x+1 ; x^{2}|x^2 ; x^{n+1}|x^(n+1) ; x - y|x-y ; f\u2032(x)|f'(x) ; 'x'|x
(1,2)|(1, 2) ; [1, 2]|1, 2 ; B-52|B52 ; Smith (1990-95)|Smith 1990-95 ; Paris (France)|Paris, France
"""
DIFFERENT = """
35kg|3.5kg ; 35kg|-35kg ; 35kg|\u221235kg ; 35kg|35g ; 1:30|130 ; 1:30pm|13:0pm
2015-01-02|20150102 ; 1/2/2015|12/2015 ; 1-2|12 ; 1-2|1/2 ; 2²|22 ; 1½|11/2
v1.10.2|v11.0.2 ; €5|£5 ; -5°C|5°C ; 5 - 3|5 + 3 ; x<5|x>5 ; x=-5|x=5 ; A+|A- ; B-|B
C++|C ; C#|C ; vitamin A|vitamin ; résumé|resume ; 👍|👎 ; 3,5|35 ; ça|ç ; कि|का ; 3.5公斤|35公斤
温度-5|温度5 ; 1e3m|13m ; .5kg|5kg ; A1|1 ; A, C|C ; A B|B ; plan A or B|plan or B ; -x|x ; -π|π
-√2|√2 ; -(5)|5 ; -\\frac{1}{2}|\\frac{1}{2} ; x/2|x*2 ; x^2|x2 ; x*y|x/y ; x != 5|x = 5
Python 3.1|Python 3.10 ; v2.1|v2.10 ; python 3.1 or later|python 3.10 or later ; 2134|02134 ; 7|007
Ubuntu 20.1 Groovy|Ubuntu 20.10 Groovy ; A01|A1 ; 5%|$5 ; 5-10%|$5-$10 ; 5 %|5 €
3,500|3,5 ; (3,50)|(3,5)
(2+3)*4|2+3*4 ; f(x)|f'(x) ; f'(x)|f''(x) ; y'|y ; 2(x+1)|2x+1 ; a-(b-c)|a-b-c ; (-2)^2|-2^2
1/(2x)|1/2x ; sin(x+1)|sin(x)+1 ; (ab)²|ab² ; [0, 1]|(0, 1) ; [0,1)|[0,1] ; 5-(3-1)|5-3-1
"""


@pytest.mark.parametrize(("table", "expected"), [(SAME, 1), (DIFFERENT, 0)], ids=["same", "not"])
def test_numbers_and_unicode_keep_their_meaning(table, expected):
    pairs = [pair.split("|") for line in table.strip().splitlines() for pair in line.split(" ; ")]
    pairs += [pair[::-1] for pair in pairs]
    assert [pair for pair in pairs if score("exact_match", pair[:1], [pair[1:]]) != expected] == []


@given(st.text())
def test_any_answer_matches_itself_however_its_accents_are_stored(text):
    assert score("token_f1", [unicodedata.normalize("NFD", text)], [[text]]) == 1


@pytest.mark.parametrize(
    ("prediction", "answer", "expected"),
    [("東京タワー", "東京", 4 / 7), ("ภาษา", "ภาษาไทย", 8 / 11), ("iPhone 15手机", "手机", 2 / 3)],
)
def test_scripts_without_spaces_count_by_characters(prediction, answer, expected):
    assert score("token_f1", [prediction], [[answer]]) == pytest.approx(expected)


def test_token_f1_takes_the_best_answer():
    # Two of three guessed words, and two of four wanted: 2 * (2/3 * 1/2) / (2/3 + 1/2).
    answers = [["blue", "big red fire engine"]]
    assert score("token_f1", ["the red fire truck"], answers) == pytest.approx(4 / 7)


@pytest.mark.parametrize("metric", ["accuracy", "macro_f1"])
def test_chance_is_what_guessing_scores(metric):
    rows = [Example("", label, ("a", "b", "c")) for label in "a" * 140 + "b" * 60]
    rng, answers = np.random.default_rng(0), [row.answers for row in rows]
    guessed = [score(metric, rng.choice(["a", "b", "c"], 200), answers) for _ in range(200)]
    assert chance(metric, rows) == pytest.approx(np.mean(guessed), abs=0.008)


def test_majority_is_a_label_or_in_multiple_choice_a_position():
    labelled = [Example("", label, ("a", "b")) for label in "bbba"]
    assert majority("classification", "macro_f1", labelled) == pytest.approx((6 / 7 + 0) / 2)
    chosen = [
        Example("", "y", ("x", "y")),
        Example("", "q", ("p", "q")),
        Example("", "s", ("s", "t")),
    ]
    assert majority("multi-choice", "accuracy", chosen) == pytest.approx(2 / 3)


@pytest.mark.parametrize(
    ("prediction", "answer", "right"),
    [
        ("5'", '5"', 0),
        ("5\u2032", "5\u2033", 0),
        ("5'", "5 ft", 1),
        ('"5"', "5", 1),
        ("'route 5'", "route 5", 1),
        ("5 mW", "5 MW", 0),
        ("5MW", "5 MW", 1),
    ],
)
def test_units_that_differ_in_case_or_by_a_mark(prediction, answer, right):
    assert score("exact_match", [prediction], [[answer]]) == right


@pytest.mark.parametrize(
    ("prediction", "answer", "expected"),
    [("5%", "$5", 0), ("Python 3.1", "Python 3.10", 0.5), ("3.10", "Python 3.10", 2 / 3)],
)
def test_token_f1_tells_notation_apart(prediction, answer, expected):
    assert score("token_f1", [prediction], [[answer]]) == pytest.approx(expected)


def tallied(task, guesses):
    predictions = [
        Prediction(task.name, 0, row, guess, (), (), 0, 0, 0) for row, guess in enumerate(guesses)
    ]
    episode = Episode(task, 0, (), tuple(range(len(guesses))))
    return tally([episode], [predictions], 0).tasks[task.name]


@pytest.mark.parametrize(
    ("name", "answer", "expected", "missed"),
    [("kilt_nq", "007", 1, set()), ("mine", "007", 0, {"notation"}), ("mine", "Bond", 0, set())],
)
def test_notation_leaves_metaicl_and_plain_words_alone(tmp_path, name, answer, expected, missed):
    (tmp_path / name).mkdir()
    for part in ("train", "test"):
        line = json.dumps({"input": part, "output": answer, "options": []})
        (tmp_path / name / f"{name}_16_100_{part}.jsonl").write_text(line)
    task = MetaiclData.in_folder(tmp_path).eval_task(name)
    result = tallied(task, ["7"])
    assert result.score == expected
    assert corrections([task]) == dict.fromkeys(["exact_match", *missed], 2)
    for followed, left in ("exact_match=2", missed), ("exact_match=2 notation=2", set()):
        assert missed_corrections(result.summary(), followed, lambda: result.predictions) == left


def hits(guesses, answers):
    return np.mean([guess in right for guess, right in zip(guesses, answers, strict=True)])


@pytest.fixture(params=[("yes", "no"), ()], ids=["options", "free-form"])
def scored_by(monkeypatch, request):
    plugins.names("metric")
    monkeypatch.setattr(plugins, "_registered", dict(plugins._registered))

    def task(function):
        plugins.register("metric", "mine", version=1)(function)
        rows = [Example(f"q{n}", ("yes", "no")[n % 2], request.param) for n in range(200)]
        return EvalTask("t", "classification" if request.param else "free-form", "mine", rows, ())

    return task


@pytest.mark.parametrize(
    "function",
    [
        lambda guesses, answers: np.mean([g == a for g, a in zip(guesses, answers, strict=True)]),
        lambda guesses, answers: 1 - hits(guesses, answers),
        lambda guesses, answers: 0.5,
    ],
    ids=["a text against a list", "an error rate", "constant"],
)
def test_a_metric_must_prefer_right_answers(scored_by, function):
    with pytest.raises(ShotcallerError, match=r"^task t: the metric mine gives the right answers"):
        corrections([scored_by(function)])


@pytest.mark.parametrize("right", [0, 1, 150])
@pytest.mark.parametrize(("factor", "shift"), [(1, 0), (100, 0), (1, -1)])
def test_a_metric_in_percent_gives_the_same_scores(scored_by, factor, shift, right):
    task = scored_by(lambda guesses, answers: factor * hits(guesses, answers) + shift)
    result = tallied(task, [row.output if n < right else "?" for n, row in enumerate(task.rows)])
    assert (result.score, result.majority) == pytest.approx((right / 200 + shift, 0.5 + shift))
    assert corrections([task]) == ({"points": 2} if factor == 100 else {})


def test_a_score_that_was_logged_in_percent_is_outdated():
    assert missed_corrections({"metric": "mine", "score": 56.7}, "") == {"points"}
    assert missed_corrections({"metric": "mine", "score": 0.567}, "") == set()
