"""The manual's examples run, and its references are whole."""

import argparse
import re
import runpy
import shlex
from pathlib import Path

import pytest

import beam_tfio
from beam_tfio.cli._arguments import build_parser
from tests.events import logs
from tests.support.manual import EXAMPLES, ROOT, run_examples
from tests.support.oracles import example, write

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
# test_recipes.py and test_nightly_story.py run these, on files of their own.
RECIPES = {"resuming.md", "scoring.md", "sweeps.md", "training.md"}


def text_of(*names):
    return "\n".join((ROOT / "docs" / name).read_text() for name in names)


@pytest.fixture
def workspace(tmp_path, doubler, monkeypatch):
    """The files that the examples speak of."""
    monkeypatch.chdir(tmp_path)
    Path("export").symlink_to(doubler)
    Path("transforms").symlink_to(ROOT / "transforms")
    write("data/eval-0.gz", [example(id=i, x=i / 2) for i in range(5)], "gzip")
    Path("data.csv").write_text("id,x\n" + "".join(f"{i},{i / 2}\n" for i in range(50)))
    Path("pets/cat").mkdir(parents=True)
    Path("pets/cat/a.jpg").write_bytes(b"\xff\xd8 not much of a picture")
    tags = ("train/loss", "test/accuracy")
    logs.write_log("logs/lr-1", [logs.point(tag, step, 0.5) for tag in tags for step in range(3)])


@pytest.mark.usefixtures("workspace")
@pytest.mark.parametrize(
    "page",
    [p for p in PAGES if EXAMPLES.search(p.read_text()) and p.name not in RECIPES],
    ids=lambda p: p.name,
)
def test_the_examples_run(page):
    run_examples(page.read_text())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_an_example_that_is_copied_alone_has_its_imports(page):
    for language, code in EXAMPLES.findall(page.read_text()):
        if language == "python":
            for module in set(re.findall(r"\b(beam|beam_tfio|pa)\.\w", code)):
                assert re.search(rf"import (\w+ as )?{module}\n", code), code


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_every_public_name_is_in_the_reference():
    reference = text_of("api.md", "errors.md")
    assert [name for name in beam_tfio.__all__ if not re.search(rf"[`.]{name}\b", reference)] == []


def test_the_reference_is_current():
    page = runpy.run_path(ROOT / "docs/write_api.py")["page"]()
    assert text_of("api.md") == page, "Run: make api"


def commands(parser):
    groups = [
        action for action in parser._actions if isinstance(action, argparse._SubParsersAction)
    ]
    below = [command for group in groups for command in group.choices.values()]
    return [found for command in below for found in commands(command)] or [parser]


@pytest.mark.parametrize("command", commands(build_parser()), ids=lambda command: command.prog)
def test_each_command_s_example_parses_and_its_flags_are_documented(command):
    program, *arguments = shlex.split(command.format_help().partition("example:")[2])
    assert f"{program} {' '.join(arguments)}".startswith(command.prog)
    build_parser().parse_args(arguments)
    flags = {flag for action in command._actions for flag in action.option_strings} - {"-h"}
    assert flags - set(re.findall(r"--?[a-z][\w-]*", text_of("cli.md", "events.md"))) == set()
