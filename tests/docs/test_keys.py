"""docs/configuration.md against the configs themselves."""

import re

import pytest
import yaml

from shotcaller.commands import COMMANDS
from shotcaller.commands.config.composing import CONFIG_DIR, Composer
from shotcaller.spelling import leaves
from tests.docs.manual import ROOT, code_spans

PAGE = "docs/configuration.md"
TEXT = (ROOT / PAGE).read_text(encoding="utf-8")


def table_rows(text):
    """Each name in a first cell, with the row's other cells."""
    rows = (line.split("|")[1:-1] for line in text.splitlines() if line.startswith("| `"))
    return {name: cells for first, *cells in rows for name in re.findall("`(.+?)`", first)}


def section(title):
    return TEXT.split(f"\n## {title}")[1].split("\n## ")[0]


KEYS = table_rows(section("Keys of `train`"))


def defaults(config_name):
    with Composer(config_name) as composer:
        return leaves(composer.sweep([])[0].config)


def is_described(name, cells):
    """In these cells, or on a page that they link to."""
    text = " ".join(cells)
    spans = re.findall("`(.+?)`", text)
    for page in re.findall(r"\(([\w-]+\.md)", text):
        spans += code_spans(f"docs/{page}") if (ROOT / "docs" / page).exists() else []
    return any(re.search(rf"(?:^|[ .]){name}(?:$|=)", span) for span in spans)


def is_shared_key(key):
    group, _, name = key.rpartition(".")
    return key in KEYS or is_described(name, KEYS.get(f"{group}.*", []))


def test_every_key_of_a_run_is_described():
    assert [key for key in defaults("config") if not is_shared_key(key)] == []


def test_the_listed_keys_exist_with_those_defaults():
    real = defaults("config")
    assert [key for key in KEYS if key not in real and not key.endswith(".*")] == []
    stated = {key: yaml.safe_load(row[0].strip(" `")) for key, row in KEYS.items() if "`" in row[0]}
    assert stated == {key: real[key] for key in stated}


@pytest.mark.parametrize("command", [name for name in COMMANDS if not COMMANDS[name].sweeps])
def test_every_key_of_another_command_is_described(command):
    cells = table_rows(section("Keys of the other"))[command]
    own = [key for key in defaults(command) if not is_shared_key(key)]
    assert [key for key in own if not is_described(key, cells)] == []


def test_every_option_is_described():
    groups = table_rows(section("Groups"))
    options = [path for path in CONFIG_DIR.glob("*/*.yaml") if path.stem != "base"]
    assert [path for path in options if not is_described(path.stem, groups[path.parent.name])] == []
