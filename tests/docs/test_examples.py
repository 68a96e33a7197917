"""The manual's examples, really run. Commands run in this process, to import torch only once."""

import csv
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from shotcaller.commands.main import main
from shotcaller.store import schema
from shotcaller.store.settings import TrackingSettings
from shotcaller.store.store import Store
from tests.docs import manual

TUTORIAL = "docs/tutorial.md"
SEVERAL_TASKS = "docs/papers.md#Fine-tuning on other tasks"
SEQUEL = "docs/export.md#Exporting a model"  # goes on in that example's folder
STANDALONE = [
    page
    for page in manual.PAGES
    if page not in (TUTORIAL, "docs/export.md") and "python" in dict(manual.blocks(page))
]


def run_line(line):
    if words := manual.arguments(line):
        assert main(words) == 0, line
    elif line.startswith("cd "):
        os.chdir(line.removeprefix("cd "))
    else:
        subprocess.run(line, shell=True, check=True)


def follow(page, shell=True, run_id=""):
    names = {}
    for language, text in manual.blocks(page):
        if language == "python" and not manual.file_named_by(text):
            exec(compile(text, page, "exec"), names)
        elif language == "sh" and shell:
            for line in manual.shell_lines(text):
                run_line(line.replace("RUN_ID", run_id))


def result(folder):
    return json.loads(Path(folder, "result.json").read_text())


def follow_to_a_model(page):
    follow(page)
    exported = result("my-model")
    logged = Store(TrackingSettings()).run(exported["run_id"]).metrics[schema.TEST_MEAN]
    assert result("scored")["mean"] == exported["test_mean"] == logged
    assert Path("report/report.html").is_file()
    return exported


@pytest.fixture
def clone(tmp_path, monkeypatch, own_logger):
    shutil.copytree(manual.ROOT / "examples", tmp_path / "clone/examples")
    monkeypatch.chdir(tmp_path / "clone")


@pytest.mark.long
def test_the_tutorial_finds_what_it_says(clone):
    exported = follow_to_a_model(TUTORIAL)
    assert exported["test_mean"] > 0.817  # the low end of the interval that the page shows
    with Path("labelled/predictions.csv").open() as file:
        assert [row["prediction"] for row in csv.DictReader(file)] == ["positive", "negative"] * 3


@pytest.mark.slow
def test_the_example_of_several_tasks_and_what_builds_on_it(clone):
    exported = follow_to_a_model(SEVERAL_TASKS)
    runs = Store(TrackingSettings()).runs(f"tags.`{schema.KIND}` = 'train'")
    assert len(runs) == 6  # the first run was reused

    follow(SEQUEL, run_id=exported["run_id"])
    card = MarkdownIt().parse(Path("my-model/README.md").read_text())
    [use, load] = [block.content for block in card if block.info == "python"]
    exec((use + load).replace("path/to/this/folder", "my-model"), {})


def test_the_pages_show_the_files_as_they_are(tmp_path):
    folder, preset = manual.ROOT / "examples/tutorial", "conf/experiment/tickets.yaml"
    manual.write_named_files(SEVERAL_TASKS, tmp_path)
    assert (tmp_path / preset).read_text() == (folder / preset).read_text()
    reviews = (manual.ROOT / "examples/reviews/reviews.csv").read_text()
    assert reviews.startswith(dict(manual.blocks(TUTORIAL))["csv"])


def test_the_tutorial_runs_the_readmes_commands():
    [install, *shown] = dict(manual.blocks("README.md"))["sh"].splitlines()
    assert (install, len(shown)) == ("pip install .", 2)
    assert {line.replace("examples/reviews/", "") for line in shown} <= {
        *manual.command_lines([TUTORIAL])
    }


@pytest.mark.slow
@pytest.mark.parametrize("page", STANDALONE)
def test_python_blocks_run(page, project):
    follow(page, shell=False)


@pytest.mark.slow
def test_the_examples_that_need_only_files_run(project, own_logger):
    shutil.copy(manual.ROOT / "examples/tutorial/team.csv", "reviews.csv")
    for folder in ("tasks", "docs", "my-docs"):
        Path(folder).mkdir()
        shutil.copy("reviews.csv", folder)
    shutil.make_archive("web-tables", "gztar", "docs")
    Path("scores.json").write_text(json.dumps({"a": [0.5, 0.6, 0.7], "b": [0.1, 0.15, 0.3]}))
    for line in manual.command_lines(["docs/own-tasks.md", "docs/papers.md"]):
        if manual.arguments(line)[0] in ("tasks", "tables"):
            run_line(line)
        elif "scores=scores.json" in line:
            run_line(f"{line} repeats=3")
    assert all(result(folder)["tasks"] for folder in ("checked", "converted", "web-tasks"))


@pytest.mark.slow
def test_the_commands_for_fiesta_run(project, own_logger, real_data):
    shutil.copy(real_data / "reference/tdsa_f1.json", "test_f1.json")
    sizes = []
    for line in manual.command_lines(["docs/papers.md"]):
        if "test_f1.json" in line:
            run_line(f"{line} repeats=3 out=out")
            sizes.append(len(result("out")["candidates"]))
    assert sizes == [8, 8, 12, 12]
