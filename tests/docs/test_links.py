import os
from urllib.parse import unquote, urlsplit

import pytest

from tests.docs.manual import PAGES, ROOT, anchors, links


def targets(page):
    for link in links(page):
        address = urlsplit(link)
        if not address.scheme:
            path = os.path.normpath((ROOT / page).parent / unquote(address.path))
            yield link, os.path.relpath(path, ROOT) if address.path else page, address.fragment


@pytest.mark.parametrize("page", [*PAGES, "CHANGELOG.md"])
def test_every_relative_link_resolves(page):
    broken = [
        link
        for link, path, anchor in targets(page)
        if not (ROOT / path).exists() or (anchor and unquote(anchor) not in anchors(path))
    ]
    assert broken == []


def test_the_readme_leads_to_every_page():
    assert set(PAGES[1:]) - {path for _, path, _ in targets("README.md")} == set()
