"""Every link between the pages of the manual leads somewhere."""

import re
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def links(page):
    for block in tokens(page):
        for token in block.children or ():
            if target := token.attrGet("href") or token.attrGet("src"):
                yield urlsplit(target)


def anchors(page):
    """As GitHub makes them from headings."""
    blocks = tokens(page)
    headings = (blocks[i + 1].content for i, block in enumerate(blocks) if block.type == "heading_open")
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(page, link):
    target = page.parent / link.path if link.path else page
    return target.exists() and (not link.fragment or link.fragment in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_anchors_exist(page):
    assert [
        link.geturl() for link in links(page) if not link.scheme and not leads_somewhere(page, link)
    ] == []


def test_the_readme_lists_every_page():
    listed = {ROOT / link.path for link in links(ROOT / "README.md")}
    assert set(PAGES) - listed == {ROOT / "README.md"}
