"""Candidates go by what differs, and one output has one scale."""

from dataclasses import replace
from pathlib import Path

import pytest
from lxml import html

from shotcaller.report.names import short_names
from shotcaller.report.standings import print_verdict
from shotcaller.selection.driver import run_selection
from shotcaller.selection.records import Outcome, Screening
from shotcaller.selection.settings import SelectorSettings
from shotcaller.store.settings import LoggedSelectorSettings
from shotcaller.study.record import SelectionRecord

PROMPT = "prompt.k=4 prompt.window=256"
TUNED = f"gpt2 files:my rows.csv optim.lr={{}} max_rows=8 {PROMPT} trainer.max_epochs=2"


@pytest.mark.parametrize(
    ("expected", "shared"),
    [
        (
            {TUNED.format(1): "optim.lr=1", TUNED.format(2): "optim.lr=2"},
            f"All candidates: gpt2 files:my rows.csv max_rows=8 {PROMPT} trainer.max_epochs=2.",
        ),
        (
            {
                TUNED.format(1): "fine-tuned optim.lr=1",
                TUNED.format(2): "fine-tuned optim.lr=2",
                f"gpt2 untuned {PROMPT}": "untuned",
            },
            f"All candidates: gpt2 {PROMPT}. "
            "Fine-tuned means: files:my rows.csv max_rows=8 trainer.max_epochs=2.",
        ),
        (
            # Another model or prompt is no part of fine-tuning, though only the trained one has it.
            {
                "gpt2 tables optim.lr=1 wording=terse prompt.k=4": (
                    "gpt2 fine-tuned wording=terse prompt.k=4"
                ),
                "pythia untuned": "pythia untuned",
            },
            "Fine-tuned means: tables optim.lr=1.",
        ),
        (
            {f"gpt2 untuned {PROMPT}": "gpt2", f"gpt2 untuned {PROMPT} a=1": "gpt2 a=1"},
            f"All candidates: untuned {PROMPT}.",
        ),
        (
            {
                f'gpt2 prompt.template="Is {{input}} {ask}?" prompt.instruction="Be brief."': (
                    f'prompt.template="Is {{input}} {ask}?"'
                )
                for ask in ("good or bad", "good")
            },
            'All candidates: gpt2 prompt.instruction="Be brief.".',
        ),
    ],
)
def test_a_short_name_is_what_differs(expected, shared):
    names = short_names([*expected, *expected])
    assert (names.of, names.shared) == (expected, shared)
    assert names.shorten(" beats ".join(expected)) == " beats ".join(expected.values())


@pytest.mark.parametrize(
    "names",
    [
        [TUNED],
        ["net=cnn lr=1", "net=cnn lr=2"],
        ["Logistic regression with an L2 penalty", "Logistic regression without a penalty"],
        [f"{PROMPT} a=1 b=2", f"{PROMPT} b=2 a=1"],
    ],
)
def test_names_that_would_gain_nothing_or_lose_their_sense_stay(names):
    assert short_names(names).of == dict(zip(names, names, strict=True))


@pytest.mark.parametrize(
    ("in_points", "shown"),
    [
        (True, ["78.0", "within 1 point of", "more than 2.5 points on", "c: 12.3 points behind"]),
        (False, ["0.7800", "within 0.01 of", "more than 0.025 on", "c: 0.123 behind"]),
    ],
)
def test_scores_tolerance_and_gaps_share_a_scale(capsys, in_points, shown):
    settings, means = SelectorSettings("paired", tolerance=0.01), {"a": 0.78, "b": 0.5, "c": 0.4}
    logged = [Outcome(name, n, mean) for name, mean in means.items() for n in range(3)]
    verdict = run_selection(list(means), settings, logged)
    *kept, last = verdict.candidates
    screening = Screening(0.123, epoch=1)
    candidates = (*kept, replace(last, screened=screening.describe(), screening=screening))
    verdict = replace(
        verdict, candidates=candidates, gap_bound=0.025, stop_reason="within_tolerance"
    )
    print_verdict(verdict, settings, in_points)
    text = capsys.readouterr().out
    assert [words for words in shown if words not in text] == []
    assert ("point" in text) == in_points


@pytest.mark.parametrize("shift", [0, 0.1])
def test_the_adjusted_column_is_explained_when_it_is_shown(capsys, shift):
    logged = [Outcome(name, n, mean) for name, mean in (("a", 0.8), ("b", 0.5)) for n in range(3)]
    verdict = run_selection(["a", "b"], SelectorSettings(), logged)
    candidates = [replace(one, estimate=one.mean + shift) for one in verdict.candidates]
    print_verdict(replace(verdict, candidates=candidates), SelectorSettings())
    assert capsys.readouterr().out.count("Adjusted") == (2 if shift else 0)


@pytest.mark.slow
def test_people_get_short_names_and_programs_whole_ones(lab, shotcaller, table):
    best, other = TUNED.format(1), TUNED.format(2)
    for draw in range(3):
        lab.train(best, draw, 0.7 + draw / 100)
        lab.train(other, draw, 0.5 + draw / 90)
    done = shotcaller("select", "selector=paired", "selector.tolerance=0.01")
    assert (done.result["best"], done.result["candidates"][0]["mean"]) == (
        best,
        pytest.approx(0.71),
    )
    assert done.result["verdict"].startswith(best)
    assert ("71.0" in done.out, "0.71" in done.out, best in done.out) == (True, False, False)

    old = done.result | {"verdict": "a is within 0.01 of the best."}
    reread = SelectionRecord.from_json(old, LoggedSelectorSettings(tolerance=0.01))
    assert reread.summary == "a is within 1 point of the best."

    done = shotcaller("report")
    page = html.parse("out/report.html").getroot().body.text_content()
    markdown = Path("out/tables/candidates.md").read_text()
    for text in (done.out, page, markdown):
        assert (best in text, other in text, text.count("rows.csv")) == (False, False, 1)
    assert list(table("candidates", "Candidate")) == [best, other]
