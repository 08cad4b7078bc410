import re

from tests.docs.pages import FENCED, PAGES, ROOT, each_page, quoted


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_every_link_leads_somewhere(page):
    def is_broken(path, anchor):
        target = page.parent / path if path else page
        return not target.exists() or (anchor and anchor not in anchors(target))

    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text())
    assert [link for link in links if is_broken(*link)] == []


@each_page
def test_every_test_and_benchmark_that_is_named_exists(page):
    text = page.read_text()
    named = [f"tests/bench/{name}.py" for name in re.findall(r"tests\.bench\.([a-z_]+)", text)]
    named += re.findall(r"(?<![\w/])tests/[\w/.]+", " ".join(quoted(text)))
    assert [path for path in named if not (ROOT / path).exists()] == []


def test_the_readme_lists_every_page():
    readme, *pages = PAGES
    assert [page.name for page in pages if f"docs/{page.name}" not in readme.read_text()] == []
