"""The rules of docs/development.md that a program can check."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import nnp_uq

PACKAGE = Path(nnp_uq.__file__).parent
LAYERS = ["cli", "reports", "workflows", "engines", "calculators", "runs", "active", "executors"]
LAYERS += [
    "reference",
    "crystals",
    "analysis",
    "dynamics",
    "training",
    "backends",
    "model",
    "uncertainty",
    "data",
]
TREES = {path: ast.parse(path.read_bytes()) for path in PACKAGE.glob("*/**/*.py")}


def nodes(kind):
    for path, tree in TREES.items():
        yield from ((path, node) for node in ast.walk(tree) if isinstance(node, kind))


def is_private(name):
    """A named tuple's `_fields` is public."""
    return name.startswith("_") and not name.endswith("__") and name != "_fields"


def test_imports_point_down():
    for path, node in nodes(ast.ImportFrom):
        package, layer, *_ = f"{node.module}.".split(".")
        if package == "nnp_uq" and layer in LAYERS:
            assert LAYERS.index(layer) >= LAYERS.index(path.relative_to(PACKAGE).parts[0]), path


def test_no_import_goes_round():
    """Those inside functions and under TYPE_CHECKING count too."""
    files = {
        ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts): path
        for path in PACKAGE.rglob("*.py")
    }
    files = {name.removesuffix(".__init__"): path for name, path in files.items()}
    graph = {name: set() for name in files}
    for name, path in files.items():
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                graph[name] |= {alias.name for alias in node.names} & files.keys()
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, path
                named = [f"{node.module}.{alias.name}" for alias in node.names]
                graph[name] |= {each if each in files else node.module for each in named}
    assert "nnp_uq.active.teacher" in graph["nnp_uq.active.loop"]
    TopologicalSorter(graph).prepare()  # It raises, and names a cycle.


def test_no_module_touches_anothers_private_names():
    owners = {}
    for path, node in nodes(ast.Attribute | ast.FunctionDef | ast.Name):
        if isinstance(node, ast.FunctionDef) or isinstance(node.ctx, ast.Store):
            name = getattr(node, "name", None) or getattr(node, "attr", None) or node.id
            is_own = not isinstance(node, ast.Attribute) or ast.unparse(node.value) == "self"
            if is_own and is_private(name):
                owners.setdefault(name, set()).add(path)
    for path, node in nodes(ast.Attribute):
        is_inherited = ast.unparse(node.value) in ("self", "cls", "super()")
        assert is_inherited or path in owners.get(node.attr, {path}), f"{path}: {node.attr}"
    for path, node in nodes(ast.ImportFrom):
        if node.module.startswith("nnp_uq"):
            assert not any(is_private(alias.name) for alias in node.names), path


def test_labelling_needs_no_torch():
    code = "import sys, nnp_uq.workflows.label; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
