"""Tests that the benchmarks' imports resolve. CI does not run them: they are slow, and many need other libraries."""

import ast
from pathlib import Path
from pkgutil import resolve_name

import pytest

BENCHMARKS = sorted((Path(__file__).parents[1] / "benchmarks").glob("*.py"))


def iter_package_imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("matdesign"):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def is_importable(name):
    try:
        resolve_name(name)
    except AttributeError:
        return False
    return True


@pytest.mark.parametrize("path", BENCHMARKS, ids=lambda path: path.stem)
def test_benchmark_imports_resolve(path):
    assert [name for name in iter_package_imports(path) if not is_importable(name)] == []
