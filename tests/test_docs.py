"""The manual's commands, scenarios and links are real."""

import re
import shlex
from pathlib import Path

import pytest
import typer.main
import yaml

from slothound.cli import app
from slothound.cli.options import with_optional_profile
from slothound.scenario.loading.loader import load, shipped_scenarios

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, *languages):
    found = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    return [text for language, text in found if language in languages]


def commands(page):
    for text in blocks(page, "", "sh", "bash", "console"):
        for line in text.replace("\\\n", " ").splitlines():
            if call := re.match(r"(?:\$ )?(?:\w+=\S+ )*(?:\.venv/bin/)?slothound ([a-z]+ [^|>&]*)", line):
                yield shlex.split(call[1], comments=True)


@pytest.mark.parametrize(
    "arguments", [each for page in PAGES for each in commands(page)], ids=lambda arguments: " ".join(arguments)[:60]
)
def test_a_command_parses_and_its_scenario_loads(arguments):
    name, *rest = with_optional_profile(arguments)
    given = typer.main.get_command(app).commands[name].make_context(name, rest).params
    scenario = given.get("scenario")
    if name != "audit" and scenario and not Path(scenario).suffix and not scenario.isupper():
        assert load(scenario, given.get("overrides") or []).cells
    else:
        assert given


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_scenario_examples_load_and_links_lead_somewhere(page, tmp_path):
    for text in blocks(page, "yaml"):
        if "clients" in yaml.safe_load(text) and "prompts:" not in text:
            (tmp_path / "example.yaml").write_text(text)
            assert load(str(tmp_path / "example.yaml")).cells
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_readme_lists_every_page_and_shipped_scenario():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []
    assert [name for name in shipped_scenarios() if f"`{name}`" not in readme] == []


def test_the_architecture_names_real_files():
    paths = re.findall(r"`([\w/]+(?:/|\.py))`", (ROOT / "docs/architecture.md").read_text())
    assert len(paths) > 30
    assert [
        path for path in paths if not ((ROOT / "controller/slothound" / path).exists() or (ROOT / path).exists())
    ] == []
