"""Each key is explained beside its default in conf/, and docs/configuration.md leads there."""

import re
from functools import cache

import pytest
import yaml

from shotcaller.commands import COMMANDS, CONFIG_DIR
from shotcaller.commands.config.composing import Composer
from shotcaller.spelling import leaves
from tests.docs.manual import PAGES, ROOT, code_spans, links

PAGE = "docs/configuration.md"
LINKED = {(ROOT / "docs" / link).resolve() for link in links(PAGE) if link.endswith(".yaml")}
CONFIGS = sorted({"config" if command.sweeps else name for name, command in COMMANDS.items()})


@cache
def defaults(config_name):
    with Composer(config_name) as composer:
        return leaves(composer.sweep([])[0].config)


def explained_in(path):
    """The keys that have a comment on their line, with their group before them."""
    lines = path.read_text(encoding="utf-8").splitlines()

    def within(node, prefix):
        for key, value in node.value if isinstance(node, yaml.MappingNode) else ():
            if " # " in lines[key.start_mark.line]:
                yield prefix + key.value
            yield from within(value, f"{prefix}{key.value}.")

    group = "" if path.parent == CONFIG_DIR else f"{path.parent.name}."
    return set(within(yaml.compose("\n".join(lines)), group))


@pytest.mark.parametrize("name", CONFIGS)
def test_every_key_is_explained_in_a_file_that_the_manual_links_to(name):
    own = CONFIG_DIR / f"{name}.yaml"
    files = [path for path in LINKED if path == own or path.parent != CONFIG_DIR]
    assert set(defaults(name)).difference(*map(explained_in, files)) == set()


def test_the_keys_that_the_manual_names_exist():
    real = {key for name in CONFIGS for key in defaults(name)}
    groups = "|".join({key.partition(".")[0] for key in real if "." in key})
    named = {
        key
        for page in (*PAGES, "CHANGELOG.md")
        for span in code_spans(page)
        for key in re.findall(rf"(?:^|[ '])((?:{groups})\.[\w.]+)", span)
    }
    assert "selector.tolerance" in named
    unknown = {re.sub(r"(?<=\.arguments)\..*", "", key) for key in named} - real
    assert [key for key in unknown if not any(one.startswith(f"{key}.") for one in real)] == []


def test_every_option_is_listed():
    """In its group's row, or on a page that the row links to."""
    text = (ROOT / PAGE).read_text(encoding="utf-8")
    rows = dict(re.findall(r"^\| \[`(\w+)`\](.*)", text, re.MULTILINE))

    def listed(group):
        pages = re.findall(r"\(([\w-]+\.md)", rows[group])
        spans = [span for page in pages for span in code_spans(f"docs/{page}")]
        return {*re.findall("`(.+?)`", rows[group]), *spans}

    options = [path for path in CONFIG_DIR.glob("*/*.yaml") if path.stem != "base"]
    assert [path for path in options if path.stem not in listed(path.parent.name)] == []
