"""Runs every example in the README and docs/, a page at a time, in a copy of examples/.

A block's language says how: `pycon` and `console` must print what they show, with `...` for anything left out.
"""

import doctest
import inspect
import pkgutil
import re
import shlex
import shutil
import subprocess
from contextlib import suppress
from importlib import import_module
from pathlib import Path

import pytest

import berkson
from berkson.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
API_REFERENCE = "\n".join(page.read_text("utf-8") for page in ROOT.glob("docs/api/*.rst"))
BLOCK = re.compile(r"^```([\w{}]*)[^\n]*\n(.*?)^```", re.DOTALL | re.MULTILINE)

for_each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


class ExampleRunner:
    """Has a method for each language."""

    def __init__(self, capsys):
        self._capsys, self._names = capsys, {"__name__": "__main__"}

    def _run_command(self, line):
        """The exit status, and what reaches the terminal."""
        command, _, file = line.removeprefix("berkson ").partition(" > ")
        self._capsys.readouterr()
        status = main(shlex.split(command, comments=True))
        out, errors = self._capsys.readouterr()
        if file:
            Path(file).write_text(out, "utf-8")
        return status, errors if file else out + errors

    def run_sh(self, text):
        """Only berkson's own commands: the others install or build it."""
        for line in re.findall(r"^berkson .*", text, re.MULTILINE):
            status, printed = self._run_command(line)
            assert status == 0, f"{line}\n{printed}"

    def run_console(self, text):
        for example in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]:
            line, expected = example.split("\n", 1)
            _, printed = self._run_command(line)
            assert doctest.OutputChecker().check_output(expected, printed, FLAGS), f"{line}\n{printed}"

    def run_python(self, text):
        exec(text, self._names)

    def run_pycon(self, text):
        marked = re.sub(r"^$(?=\n.)", "<BLANKLINE>", text, flags=re.MULTILINE)
        examples = doctest.DocTestParser().get_doctest(marked, self._names, "the page", None, 0)
        result = doctest.DocTestRunner(verbose=False, optionflags=FLAGS).run(examples, clear_globs=False)
        assert result.attempted
        assert not result.failed, self._capsys.readouterr().out
        self._names = examples.globs

    def run_json(self, text):
        Path("shown.json").write_text(text, "utf-8")
        berkson.load("shown.json")

    def run_c(self, text):
        if not shutil.which("cc"):
            pytest.skip("there is no C compiler")
        Path("main.c").write_text(f"int main(void) {{\n{text}\nreturn predicted < 0;\n}}\n")
        subprocess.run(["cc", "main.c", "score.c", "-lm", "-o", "main"], check=True)
        subprocess.run(["./main"], check=True)


@for_each_page
def test_examples(page, tmp_path, monkeypatch, capsys):
    shutil.copytree(ROOT / "examples", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    text, runner = page.read_text("utf-8"), ExampleRunner(capsys)
    for language, example in BLOCK.findall(text):
        if language not in ("text", "{toctree}", "{literalinclude}"):
            getattr(runner, f"run_{language}")(example)
    assert not re.search(r"^    (\$ )?berkson [a-z]", BLOCK.sub("", text), re.MULTILINE), "an example needs a fence"


@for_each_page
def test_links_resolve(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text("utf-8"))):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in headings]


def test_every_public_name_is_documented_and_typed():
    source = Path(berkson.__file__).read_text("utf-8")
    for name in berkson.__all__:
        assert re.search(rf"^\.\. auto\w+:: {name}\b", API_REFERENCE, re.MULTILINE), name
        assert f"from {getattr(berkson, name).__module__} import {name} as {name}\n" in source


@pytest.mark.parametrize("name", ["Model", "LogisticRegression"])
def test_every_public_method_is_in_the_reference(name):
    members = re.search(rf"autoclass:: {name}\b.*?:members:(.*?)\n\n", API_REFERENCE, re.DOTALL)[1]
    methods = dict(inspect.getmembers(getattr(berkson, name), inspect.isfunction))
    expected = {method for method in methods if not re.match("_|get_metadata_routing|set_.*_request", method)}
    assert set(re.findall(r"\w+", members)) == expected


@pytest.mark.parametrize("name", [name for name in berkson.__all__ if not re.search("Model|Error|Warning", name)])
def test_every_parameter_is_in_the_docstring(name):
    value = getattr(berkson, name)
    section = inspect.getdoc(value).split("Parameters\n----------\n")[1].split("\n\n")[0]
    documented = re.findall(r"\w+", " ".join(re.findall(r"^\S[^:\n]*", section, re.MULTILINE)))
    assert set(documented) == set(inspect.signature(value).parameters) - {"unknown"}


def test_every_command_and_option_is_documented(capsys):
    def read_help(*command):
        with suppress(SystemExit):
            main([*command, "--help"])
        return capsys.readouterr().out

    page = (ROOT / "docs/command-line.md").read_text("utf-8")
    commands = re.findall(r"^    (\w+)", read_help(), re.MULTILINE)
    assert "fit" in commands
    for command in commands:
        assert re.search(rf"(`|berkson ){command}\b", page), command
        options = set(re.findall(r"(?:^  |, )(--[\w-]+)", read_help(command), re.MULTILINE))
        assert options <= set(re.findall(r"--[\w-]+", page)), command


def find_docstring_examples():
    names = [module.name for module in pkgutil.walk_packages(berkson.__path__, "berkson.")]
    modules = [import_module(name) for name in names if not name.startswith(("berkson.kernels.", "berkson.__main__"))]
    return [test for module in modules for test in doctest.DocTestFinder().find(module) if test.examples]


@pytest.mark.parametrize("test", find_docstring_examples(), ids=lambda test: test.name)
def test_docstring_examples(test, tmp_path, monkeypatch, capsys):
    shutil.copytree(ROOT / "examples", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    test.globs = {"__name__": "__main__"}  # an example must show its own imports
    assert not doctest.DocTestRunner(verbose=False, optionflags=FLAGS).run(test).failed, capsys.readouterr().out


@pytest.mark.parametrize("name", berkson.__all__)
def test_every_public_name_has_an_example(name):
    assert "Examples\n" in getattr(berkson, name).__doc__
