"""The README and the pages under docs/, as the tests read them."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def text_of(name):
    return (ROOT / "docs" / f"{name}.md").read_text()


def section(text, heading):
    """With its subsections."""
    return text.split(f"\n## {heading}\n")[1].split("\n## ")[0]


def quoted(text):
    return re.findall(r"`([^`]+)`", FENCED.sub("", text))


def rows(text, first_header):
    """The cells of each table whose first column has this header."""
    tables = re.findall(
        rf"^\| {re.escape(first_header)} \|.*\n.*\n((?:\|.*\n)+)", text + "\n", re.M
    )
    return [
        [cell.strip() for cell in re.split(r"(?<!\\)\|", line)[1:-1]]
        for table in tables
        for line in table.splitlines()
    ]
