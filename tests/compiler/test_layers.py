"""The package's imports run one way, and only targets know of providers."""

import ast
import graphlib
import re

from helpers import ROOT

PACKAGE = ROOT / "torch_ort"
# Each may import only from the rows above it. What is not listed lies below them all.
LAYERS = [
    {"_C", "_modules", "versions"},
    {"graph"},
    {"primitives"},
    {"lower"},
    {"custom_ops", "passes"},
    {"ops", "patterns"},
    {"targets"},
    {"compiler"},
]
MODULES = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts).removesuffix("__init__").rstrip("."): path
    for path in PACKAGE.rglob("*.py")
}


def imports(module):
    """The package's modules that `module` imports when it runs, in functions too."""
    tree = ast.parse(MODULES[module].read_text())
    blocks = [n for n in ast.walk(tree) if isinstance(n, ast.If) and ast.unparse(n.test) == "TYPE_CHECKING"]
    annotations_only = {node for block in blocks for node in ast.walk(block)}
    folder = MODULES[module].relative_to(PACKAGE).parts[:-1]
    for node in set(ast.walk(tree)) - annotations_only:
        if isinstance(node, ast.ImportFrom) and (node.level or node.module.startswith("torch_ort")):
            base = (
                [*folder[: len(folder) + 1 - node.level], node.module]
                if node.level
                else node.module.split(".")[1:]
            )
            for alias in node.names:
                name = ".".join(filter(None, [*base, alias.name]))
                yield name if name in MODULES or name == "_C" else name.rpartition(".")[0]


def layer(module):
    top = module.partition(".")[0]
    return next((row for row, names in enumerate(LAYERS) if top in names), len(LAYERS))


def test_imports_follow_the_layers():
    edges = {(module, other) for module in MODULES for other in imports(module)}
    assert ("compiler.plan", "targets") in edges
    upwards = {
        (a, b) for a, b in edges if a.split(".")[0] != b.split(".")[0] and layer(b) >= layer(a) < len(LAYERS)
    }
    assert not upwards


def test_no_import_closes_a_circle():
    order = graphlib.TopologicalSorter({module: set(imports(module)) for module in MODULES}).static_order()
    assert set(order) >= set(MODULES)


def mentions(pattern, *folders):
    paths = [path for name, path in MODULES.items() if name.partition(".")[0] in folders]
    return {path.relative_to(PACKAGE).as_posix() for path in paths if re.search(pattern, path.read_text())}


def test_only_targets_know_of_providers():
    knows = r"ExecutionProvider|provider\.(name|kind)|\.own_kernels|com\.microsoft|DOMAIN\b"
    assert not mentions(knows, "graph", "primitives", "lower", "ops", "passes", "patterns", "compiler")
    assert mentions(knows, "targets")
    domains = mentions(r'DOMAIN = "torch_ort"|domain="torch_ort"', *{m.split(".")[0] for m in MODULES})
    assert all(path.startswith("targets/") for path in domains)


def test_no_rewrite_sees_a_size_without_a_guard():
    """`hint` is the one way to."""
    assert mentions(r"\bhint\b", "lower") and not mentions(
        r"\bhint\b", "primitives", "passes", "patterns", "targets"
    )
