import re
from pathlib import Path

import pytest

from tests.docs.reference import PAGE, reference

ROOT = Path(__file__).parents[2]
PAGES = [page for folder in ("", "docs", "benchmarks", "client", "client-js") for page in (ROOT / folder).glob("*.md")]
SOURCE_FOLDERS = ("evolution", "gepa_web", "templates", "examples", "benchmarks", "client/gepa_web_client")


def prose_of(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors_of(page):
    """Names each heading as GitHub does."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def resolves(target, anchor):
    return target.exists() and (not anchor or anchor in anchors_of(target))


def test_the_reference_is_current():
    assert PAGE.read_text() == reference(), "Run `python -m tests.docs.reference`."


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_to_a_file_and_a_heading(page):
    links = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose_of(page))
    assert [(path, anchor) for path, anchor in links if not resolves(page.parent / (path or page.name), anchor)] == []


def test_every_page_that_the_code_names_exists():
    files = [each for folder in SOURCE_FOLDERS for each in (ROOT / folder).rglob("*.*")]
    named = {
        link
        for each in files
        if each.suffix in (".py", ".html", ".yaml") and "node_modules" not in each.parts
        for link in re.findall(r"(?<![\w/])((?:docs|benchmarks)/[\w-]+\.md)#?([\w-]*)", each.read_text())
    }
    assert named
    assert [(path, anchor) for path, anchor in named if not resolves(ROOT / path, anchor)] == []


def test_the_readme_lists_every_page_of_the_manual():
    listed = set(re.findall(r"\]\(docs/([\w-]+\.md)\)", (ROOT / "README.md").read_text()))
    assert listed == {page.name for page in ROOT.glob("docs/*.md")}


def test_every_path_on_the_architecture_page_exists():
    paths = re.findall(r"`([\w./-]+(?:/|\.py|\.js|\.json))`", prose_of(ROOT / "docs/architecture.md"))
    assert paths
    assert [path for path in paths if not ((ROOT / path).exists() or (ROOT / "evolution" / path).exists())] == []
