"""Every command that the manual or `--help` shows is one that the program accepts."""

import re
import shutil
import subprocess
import sys

import pytest
import yaml

from shotcaller.commands import COMMANDS
from shotcaller.commands.config.jobs import checked_settings
from shotcaller.commands.dispatch import _module
from shotcaller.commands.main import main
from shotcaller.runs.settings import RunSettings
from tests.docs import manual

PLACEHOLDERS = {"METHOD": "paired", "DRAWS": "shared", "N": "2", "B": "48"}
SHOWN = manual.command_lines(manual.PAGES)


@pytest.mark.slow
@pytest.mark.parametrize("line", SHOWN)
def test_a_command_composes_and_validates(line, tmp_path, monkeypatch, capsys, own_logger):
    manual.write_named_files(SHOWN[line], tmp_path)
    (tmp_path / "benchmarks").symlink_to(manual.ROOT / "benchmarks")
    (tmp_path / "examples").symlink_to(manual.ROOT / "examples")
    shutil.copy(manual.ROOT / "examples/reviews/reviews.csv", tmp_path)  # a bare file is read
    monkeypatch.setenv("STUDY_DATA", "data")
    monkeypatch.chdir(tmp_path)
    filled = re.sub(r"(?<==)[A-Z]+\b", lambda word: PLACEHOLDERS.get(word[0], word[0]), line)
    command, *words = manual.arguments(filled)
    code = main([command, *words, "--show-config"])
    out, err = capsys.readouterr()
    assert code == 0, f"{SHOWN[line]}: {err}"
    kind = RunSettings if COMMANDS[command].sweeps else _module(command).Settings
    configs = list(yaml.safe_load_all(out))
    assert configs
    for config in configs:
        config.pop("hydra", None)  # a launcher's keys, which Hydra has checked
        if command == "eval":
            config["trainer"]["max_epochs"] = 0  # as the command does
        checked_settings(kind, config)


def test_help_has_examples_and_imports_only_the_standard_library():
    program = f"""
import contextlib, sys
before = set(sys.modules)
from shotcaller.commands.main import main
for words in [[], *([name] for name in {list(COMMANDS)})]:
    with contextlib.suppress(SystemExit):
        main([*words, "--help"])
loaded = {{name.partition(".")[0] for name in set(sys.modules) - before}}
print(*loaded - sys.stdlib_module_names)
"""
    text = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert text.splitlines()[-1] == "shotcaller"
    assert all(f"examples:\n  shotcaller {name}" in text for name in COMMANDS)
