"""Tests of the package layout rules that import-linter cannot express."""

import ast
from collections import Counter
from importlib import import_module

from tests.support import ROOT

TREES = {
    path.relative_to(ROOT).with_suffix("").parts: ast.parse(path.read_text("utf-8"))
    for path in (ROOT / "matdesign").rglob("*.py")
}


def iter_internal_imports():
    """Yield the importing module and the imported name, each as a tuple of its dotted parts."""
    for importer, tree in TREES.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("matdesign."):
                yield from ((importer, (*node.module.split("."), alias.name)) for alias in node.names)


def test_each_package_exports_exactly_the_modules_that_other_packages_import():
    packages = [parts[:-1] for parts in TREES if parts[-1] == "__init__" and len(parts) > 2]
    exported = {
        (*package, name) for package in packages for name in getattr(import_module(".".join(package)), "__all__", [])
    }
    imported = {
        name[: len(package) + 1]
        for importer, name in iter_internal_imports()
        for package in packages
        if importer[1] != name[1] and name[: len(package)] == package
    }
    assert imported == exported


def test_no_module_imports_a_private_name():
    names = [name for _, name in iter_internal_imports() if name[-1].startswith("_") and name[-1] != "__version__"]
    assert names == []


def test_class_names_are_unique():
    nodes = (node for tree in TREES.values() for node in ast.walk(tree))
    counts = Counter(node.name for node in nodes if isinstance(node, ast.ClassDef))
    assert [name for name, count in counts.items() if count > 1] == []
