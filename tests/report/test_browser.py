"""The page in a real browser."""

import base64
import os
import shutil
from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from shotcaller.report.files import write_files
from shotcaller.report.page.page import build_report, build_sweep_report
from shotcaller.report.page.study import (
    Curve,
    DevTasks,
    Evidence,
    HeldOut,
    HeldOutScores,
    LabelCounts,
    ResultRow,
    Results,
    Study,
    Sweep,
)
from shotcaller.report.verdict import describe_verdict
from shotcaller.scoring.comparing import compare_runs
from shotcaller.scoring.records import Prediction
from shotcaller.scoring.repeats import TaskScore
from shotcaller.scoring.shared_rows import StoredTask
from shotcaller.selection.driver import run_selection
from shotcaller.selection.records import Outcome
from shotcaller.selection.settings import SelectorSettings

pytestmark = pytest.mark.slow

MARKUP = "<script>document.title='ran'</script><img src=x> $\\frac$ & \"表\""
TASKS = [MARKUP, "a_long_task_name_" * 4, *(f"task {number}" for number in range(14))]
# Labels that leave the picture, or that lie on one another. Slanted ones only seem to.
MISPLACED = """() => {
    const frame = document.documentElement.getBoundingClientRect();
    const texts = [...document.querySelectorAll("text")].filter(text => text.textContent.trim());
    const boxes = texts.map(text => text.getBoundingClientRect());
    const level = texts.map(text => Math.abs(text.getCTM().b) < 0.01);
    const meet = (a, b) => Math.min(a.right, b.right) - Math.max(a.left, b.left) > 1
        && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 4;
    return texts.filter((text, n) => boxes[n].left < frame.left || boxes[n].right > frame.right
        || boxes[n].bottom > frame.bottom
        || level[n] && boxes.some((box, m) => m < n && level[m] && meet(box, boxes[n]))
    ).map(text => text.textContent);
}"""


@pytest.fixture(scope="module")
def browser():
    found = map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))
    path = os.environ.get("SHOTCALLER_BROWSER") or next(filter(None, found), None)
    if not path:
        assert not os.environ.get("CI"), "CI needs a browser: install chromium"
        pytest.skip("needs Chromium on PATH, or SHOTCALLER_BROWSER")
    with sync_playwright() as playwright:
        offline = ["--host-resolver-rules=MAP * ~NOTFOUND"]
        yield playwright.chromium.launch(executable_path=path, args=offline)


def guessing(guess):
    rows = [Prediction(MARKUP, 0, n, guess, (), (MARKUP,), 1, 0, 0, MARKUP * 9) for n in range(3)]
    return {MARKUP: StoredTask("accuracy", None, float(guess == MARKUP), {0: rows})}


def study_of(candidates, draws):
    rng, selector = np.random.default_rng(0), SelectorSettings("paired" if draws < 10 else "race")
    names = [MARKUP] + [
        f"pythia-14m tables:{'software-documentation-' * (n % 9)} optim.lr={n}e-05"
        for n in range(1, candidates)
    ]
    outcomes = [
        Outcome(name, draw, rng.normal(0.4 + 0.2 * (name == MARKUP), 0.01))
        for draw in range(draws)
        for name in names
    ]
    verdict = run_selection(names, selector, outcomes)

    def by_task():
        return dict(zip(TASKS, rng.uniform(0.2, 0.7, len(TASKS)).tolist(), strict=True))

    test = [HeldOutScores(name, "id", by_task(), by_task(), by_task()) for name in (MARKUP, "u")]
    beside = compare_runs([[guessing(MARKUP), guessing("no_spaces_" * 40)]], "0")
    evidence = Evidence(
        runner_up=replace(beside, names=names[:2]) if names[1:] else None,
        ours=True,
        pair_by=("seed", "split_seed"),
        settings={name: {"optim.lr": name[-30:]} for name in names},
        curves=[Curve(name, 0, dict(enumerate(rng.random(4))), 2) for name in names[:12]],
        tasks=DevTasks({name: by_task() for name in names}, by_task(), None, by_task(), True, 1),
        held_out=HeldOut(*test, settings={"qa_to_qa": TASKS[:6]}),
    )
    sentence = describe_verdict(verdict, selector)
    selected = "best/dev_fresh", "best/dev_fresh (higher is better)", verdict.confidence
    caveats = [f"Caveat {number}, which is long. " * 9 for number in range(6)]
    return Study(MARKUP, None, selector, *selected, sentence, verdict, {}, [], caveats, evidence)


def sweep_of(shots):
    rng, labels = (
        np.random.default_rng(0),
        [MARKUP, *(f"{'A_label_' * (n % 7)}{n}" for n in range(149))],
    )

    def row(name, count, mean):
        runs = {("0", str(s)): TaskScore("id", rng.normal(mean, 0.004), {}) for s in range(3)}
        return ResultRow(name, count, {MARKUP: runs})

    rows = [
        row(MARKUP + " long name" * (n + 1), count, 0.5 + (place - 2.5) * n / 100)
        for n in range(9)
        for place, count in enumerate(shots)
    ]
    pairs = {(label, str(rng.choice(labels))): 3 for label in labels} | {(x, x): 9 for x in labels}
    counts = LabelCounts(MARKUP, "id", "Test", {"task": pairs})
    return Sweep(MARKUP, None, Results("Test", rows), counts, [], [])


def check_layout(page, folder):
    """The first screen has the verdict and one figure, and no figure has a label out of place."""
    figures = sorted((folder / "figures").iterdir())
    assert page.evaluate("[...document.images].filter(i => i.naturalWidth).length") == len(figures)
    for width in (1280, 360):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") == width
        first = page.locator("header img").bounding_box()
        assert first["y"] < 550 and first["x"] + first["width"] <= width
        doubts = page.locator(".warning, #notes").all()
        assert all(one.bounding_box()["y"] > first["y"] + first["height"] for one in doubts)
        widths = page.evaluate("[...document.querySelectorAll('img:not(.fits)')].map(i => i.width)")
        assert min(widths, default=600) >= 600
    for number, source in enumerate(page.locator("source").all()):
        figures.append(folder / f"narrow{number}.svg")
        figures[-1].write_bytes(base64.b64decode(source.get_attribute("srcset").split(",")[1]))
    for figure in figures:
        page.goto(figure.as_uri())
        assert page.evaluate(MISPLACED) == [], figure.name


@pytest.mark.parametrize("shots", [[None], [1, 2, 3, 4, 100, 110, None]])
def test_a_sweep_with_150_labels_is_readable_and_inert(browser, tmp_path, shots):
    write_files(tmp_path, build_sweep_report(sweep_of(shots)).files)
    page = browser.new_page()
    page.goto((tmp_path / "report.html").as_uri())
    assert (page.locator("script").count(), page.title()) == (0, f"{MARKUP}: Shotcaller report")
    assert page.locator("#table-results th").all_inner_texts()[-2] == MARKUP
    assert page.locator("#table-labels tbody tr").count() == 150
    check_layout(page, tmp_path)


@pytest.mark.parametrize(("candidates", "draws"), [(1, 1), (4, 5), (4, 12), (50, 3)])
def test_the_page_is_whole_readable_and_inert(browser, tmp_path, candidates, draws):
    study = study_of(candidates, draws)
    write_files(tmp_path, build_report(study).files)
    page, fetched, complaints = browser.new_page(), [], []
    page.on("request", lambda request: fetched.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.goto(address := (tmp_path / "report.html").as_uri())

    assert [url for url in fetched if not url.startswith("data:")] == [address]
    assert (complaints, page.locator("script").count()) == ([], 0)
    assert page.text_content("h1") == study.summary
    assert page.inner_text("h1").startswith(MARKUP)
    assert page.locator("#table-candidates tbody tr").count() == candidates
    assert page.locator("#dev #test").count() == 0
    assert "Dev" not in page.inner_text("#test")
    page.click("#ranking details:last-of-type summary")
    assert page.locator("#table-runs tbody tr:visible").count() == candidates * draws

    if candidates > 1:
        page.click("#runner-up details:last-of-type summary")
        assert page.locator("#table-disagreements td").nth(2).inner_text() == MARKUP

    check_layout(page, tmp_path)
