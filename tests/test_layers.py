"""Imports point down the package's layout, and form no cycle between files."""

import ast
import graphlib
import re
import sys
from pathlib import Path

import pytest

import berkson

PACKAGE = Path(berkson.__file__).parent
LAYERS = [
    "__main__",
    "cli",
    "model",
    "estimators",
    "export",
    "encoding",
    "io",
    "inference",
    "solvers",
    "diagnostics",
    "data",
    "kernels",
    "report",
    "errors",
    "reference",
]
MODULES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): ast.parse(
        path.read_bytes()
    )
    for path in sorted(PACKAGE.rglob("*.py"))
    if path != PACKAGE / "__init__.py"
}


def find_imports(module):
    """Every module that `module` imports, even inside a function or for the type checker alone."""
    for node in ast.walk(MODULES[module]):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{module} has a relative import"
            for alias in node.names:
                submodule = f"{node.module}.{alias.name}"
                yield submodule if submodule in MODULES else node.module


def get_layer_index(module):
    return LAYERS.index(module.split(".")[1])


@pytest.mark.parametrize("module", MODULES)
def test_imports_point_down(module):
    imported = set(find_imports(module)) & MODULES.keys()
    assert not {name for name in imported if get_layer_index(name) < get_layer_index(module)}


def test_imports_form_no_cycle():
    graph = {module: set(find_imports(module)) & MODULES.keys() - {module} for module in MODULES}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(MODULES)


@pytest.mark.parametrize("module", [module for module in MODULES if not module.startswith("berkson.cli")])
def test_only_the_command_line_spells_flags(module):
    docstrings = {node.value for node in ast.walk(MODULES[module]) if isinstance(node, ast.Expr)}
    constants = [
        node for node in ast.walk(MODULES[module]) if isinstance(node, ast.Constant) and node not in docstrings
    ]
    assert not [node.value for node in constants if re.search(r"(^|\s)--[a-z]{2}", str(node.value))]


def test_the_reference_needs_only_the_standard_library():
    assert {name.split(".")[0] for name in find_imports("berkson.reference")} <= sys.stdlib_module_names
