"""The manual's Python blocks run, each page from top to bottom, and its links lead somewhere."""

import re
import sys
import textwrap

import pytest
from support import ROOT, run_command

README = ROOT / "README.md"
MANUAL = sorted((ROOT / "docs").glob("*.md"))
FENCE = re.compile(r"^( *)(`{3,})([^\n`]*)\n(.*?)^\1\2 *$", re.MULTILINE | re.DOTALL)


def python_of(markdown):
    """The page's Python blocks as one script, each on the lines that it has in the page."""
    script = ""
    for block in FENCE.finditer(markdown):
        if block[3].strip() == "python":
            blank_lines = markdown.count("\n", 0, block.start(4)) - script.count("\n")
            script += "\n" * blank_lines + textwrap.dedent(block[4])
    return script


def anchors_of(markdown):
    headings = re.findall(r"^#+ (.+)$", FENCE.sub("", markdown), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_blocks_keep_their_line_numbers_and_other_languages_are_left_out():
    page = "# Title\n```python\na = 1\n```\n```sh\nls\n```\n- item\n  ```python\n  b = 2\n  ```\n"
    assert python_of(page) == "\n\na = 1\n\n\n\n\n\n\nb = 2\n"


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[] if page == README else pytest.mark.slow)
        for page in [README, *MANUAL]
        if python_of(page.read_text(encoding="utf-8"))
    ],
)
def test_python_blocks_run(page, tmp_path):
    script = tmp_path / f"{page.stem.replace('-', '_')}_page.py"
    script.write_text(python_of(page.read_text(encoding="utf-8")), encoding="utf-8")
    run_command([sys.executable, script], cwd=tmp_path)


@pytest.mark.parametrize("page", [README, *MANUAL], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"`[^`\n]*`", "", FENCE.sub("", page.read_text(encoding="utf-8")))
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        if anchor and target.suffix == ".md":
            assert anchor in anchors_of(target.read_text(encoding="utf-8")), link
