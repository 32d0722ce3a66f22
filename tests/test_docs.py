"""The manual's `python` blocks run, a page at a time, and its links lead somewhere."""

import re
import subprocess
import sys

import pytest

from tests.support.needs import ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)

# One task runs all of a page, so that a later block sees what an earlier one opened.
RUNNER = """
import ast, asyncio, inspect, json, sys

async def main(page, blocks):
    for block in blocks:
        code = compile(block, page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        if inspect.iscoroutine(outcome := eval(code, vars(module))):
            await outcome

module = sys.modules["page"] = type(sys)("page")
asyncio.run(main(sys.argv[1], ast.literal_eval(sys.stdin.read())))
"""


def name(page):
    return str(page.relative_to(ROOT))


def run_page(page, folder):
    text = page.read_text(encoding="utf-8")
    # Padded, so that a traceback has the page's line numbers.
    blocks = ["\n" * text.count("\n", 0, m.start(1)) + m[1] for m in BLOCK.finditer(text)]
    done = subprocess.run(
        [sys.executable, "-c", RUNNER, str(page)],
        input=ascii(blocks),
        cwd=folder,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr


def with_examples(*, frameworks):
    """The frameworks' pages run with the frameworks' tests, and the servers' with theirs."""
    return [
        page
        for page in PAGES
        if BLOCK.search(page.read_text(encoding="utf-8"))
        and (page.parent.name == "frameworks") == frameworks
        and page.name != "django-flask-celery.md"
    ]


@pytest.mark.parametrize("page", with_examples(frameworks=False), ids=name)
def test_the_examples_on_a_page_run(page, tmp_path):
    run_page(page, tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_the_links_on_a_page_lead_to_files_and_headings(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    for target in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose):
        path, _, anchor = target.partition("#")
        file = page.parent / path if path else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)$", file.read_text(encoding="utf-8"), re.MULTILINE)
            slugs = [re.sub(r"[^\w\- ]", "", h.lower()).replace(" ", "-") for h in headings]
            assert anchor in slugs, target


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    assert [name(page) for page in PAGES[2:] if f"({name(page)})" not in readme] == []
