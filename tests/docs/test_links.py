"""Every link to the manual, from the manual or from the source, reaches its page and its heading."""

import re
import subprocess

import pytest
from markdown_it import MarkdownIt

from tests.support.paths import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
CITATION = re.compile(r"(?<![\w/])docs/[\w-]+\.md(?:#[\w-]+)?")


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text("utf-8"))


def anchors(page):
    """As GitHub makes them from the headings."""
    parsed = tokens(page)
    headings = [parsed[place + 1].content for place, one in enumerate(parsed) if one.type == "heading_open"]
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def links(page):
    inline = (child for one in tokens(page) for child in one.children or ())
    targets = (one.attrs.get("href") or one.attrs.get("src") for one in inline)
    return [target for target in targets if target and "://" not in target]


def reaches(link, page):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchors(target).count(anchor) == 1)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_links_reach_one_heading_each(page):
    assert [link for link in set(links(page)) if not reaches(link, page)] == []


def test_the_pages_that_the_source_cites_exist():
    found = subprocess.run(["git", "grep", "-hI", "docs/"], cwd=ROOT, capture_output=True, encoding="utf-8")
    cited = set(CITATION.findall(found.stdout))
    assert "docs/configuring.md" in cited
    assert [link for link in cited if not reaches(link, ROOT / "README.md")] == []


def test_the_readme_lists_every_page():
    listed = {link.partition("#")[0] for link in links(ROOT / "README.md")}
    assert {f"docs/{page.name}" for page in ROOT.glob("docs/*.md")} <= listed
