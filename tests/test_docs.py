"""The documentation's examples run, its links resolve, and its generated page is up to date."""

import re
import runpy
from pathlib import Path

import pytest

import napari_refpr as rp

PROJECT_DIRECTORY = Path(__file__).parent.parent
PAGES = sorted([*PROJECT_DIRECTORY.glob("*.md"), *PROJECT_DIRECTORY.glob("docs/**/*.md")])


def extract_examples(page):
    return re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


@pytest.mark.filterwarnings("error::napari_refpr.NotConvergedWarning")
@pytest.mark.parametrize("page", [page for page in PAGES if extract_examples(page)], ids=lambda page: page.stem)
def test_examples_print_their_documented_output(page, working_directory, capsys):
    """The comment after each print call is its expected output, in which "…" matches any text."""
    exec(code := "\n".join(extract_examples(page)), {})
    output_lines = capsys.readouterr().out.splitlines()
    for line, expected in zip(output_lines, re.findall(r"^print\(.*  # (.*)$", code, re.MULTILINE), strict=True):
        assert re.fullmatch(re.escape(expected).replace("…", ".*"), line)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_relative_links_resolve(page):
    links = re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_every_public_name_is_documented():
    text = (PROJECT_DIRECTORY / "docs/api.md").read_text("utf-8")
    assert [name for name in rp.__all__ if f"`{name}" not in text] == []


def test_settings_page_is_up_to_date():
    script = runpy.run_path(str(PROJECT_DIRECTORY / "scripts/make_settings_page.py"))
    assert script["PAGE_PATH"].read_text("utf-8") == script["render_page"]()
