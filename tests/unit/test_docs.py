"""What the code offers can be looked up in the manual, and the manual's links lead somewhere."""

import ast
import re

import click
import pytest

from moorage_cli.main import main
from moorage_solver.categories import Category
from tests.support.data import ROOT

PAGES = {
    path: path.read_text() for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
}
SOURCES = [
    path.read_text()
    for folder in ("schemas", "libs", "services")
    for path in (ROOT / folder).rglob("*.py")
]
METRICS = {"Counter": "_total", "Gauge": "", "GaugeMetricFamily": "", "Histogram": ""}


def commands():
    return set(main.list_commands(click.Context(main)))


def flags():
    found = (main.get_command(click.Context(main), name) for name in commands())
    words = (word for each in found for p in each.params for word in p.opts + p.secondary_opts)
    return {word for word in words if word.startswith("-")}


def annotations():
    return {name for source in SOURCES for name in re.findall(r'"(moorage\.dev/[-\w]+)"', source)}


def metrics():
    trees = (ast.parse(source) for source in SOURCES if "prometheus_client" in source)
    return {
        call.args[0].value + METRICS[call.func.id]
        for tree in trees
        for call in ast.walk(tree)
        if isinstance(call, ast.Call) and getattr(call.func, "id", "") in METRICS
        if call.args and isinstance(call.args[0], ast.Constant)
    }


def causes_of_waiting():
    return {each.value for each in Category}


def prose(page):
    return re.sub(r"^```.*?^```", "", PAGES[page], flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^-\w ]", "", each.lower()).replace(" ", "-") for each in headings}


def links(page):
    """Each relative one, as a path and an anchor."""
    targets = (each.partition("#") for each in re.findall(r"\]\(([^):]+)\)", prose(page)))
    return [((page.parent / to).resolve() if to else page, anchor) for to, _, anchor in targets]


@pytest.mark.parametrize("offered", [commands, flags, annotations, metrics, causes_of_waiting])
def test_all_that_is_offered_is_in_the_manual(offered):
    quoted = " ".join(span for page in PAGES for span in re.findall(r"`([^`]+)`", prose(page)))
    names = offered()

    assert len(names) > 10
    assert names - set(re.findall(r"[-\w./]*[-\w]", quoted)) == set()


def test_no_link_is_broken():
    broken = [
        f"{page.name}: {path.name}#{anchor}"
        for page in PAGES
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]

    assert broken == []


def test_the_readme_leads_to_every_page():
    linked = {path for path, _ in links(ROOT / "README.md")}

    assert PAGES.keys() - linked == {ROOT / "README.md"}


def test_each_message_to_troubleshoot_by_is_one_that_the_code_has():
    texts = "\n".join(
        node.value
        for source in SOURCES
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
    )
    messages = re.findall(
        r"^\| `(.*?)` \|", PAGES[ROOT / "docs/how-to/troubleshooting.md"], re.MULTILINE
    )
    patterns = [".*".join(map(re.escape, message.split("…"))) for message in messages]

    assert len(patterns) > 10
    assert [pattern for pattern in patterns if not re.search(pattern, texts)] == []


def test_every_page_is_in_the_folder_of_its_kind():
    kinds = {"tutorial", "how-to", "reference", "background"}

    assert {path.name for path in (ROOT / "docs").iterdir()} == kinds
