"""The source imports downwards only, and exactly the libraries that it declares."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

ROOT = Path(__file__).parents[1]
# From the top. A part may import itself and any later layer; modules not named here are in the last one.
LAYERS = [
    {"__main__"},
    {"cli"},
    {"callbacks", "datamodules", "report", "reproduce"},
    {"methods"},
    {"module"},
    {"capture"},
    {"passes", "step"},
    {"model"},
    {"network", "optimization", "rebuilding", "tasks"},
    {"selection", "encoders", "augment"},
]


def imports():
    """(the importing part of the package, the imported dotted name), for every import in the source."""
    package = ROOT / "ssl_lightning"
    files = {
        file.resolve()
        for folder in (package, ROOT / "callbacks", ROOT / "datamodules")
        for file in folder.rglob("*.py")
    }
    for file in sorted(files):
        part = file.relative_to(package if file.is_relative_to(package) else ROOT).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from ((part, prefix + alias.name) for alias in node.names)


def depth(part):
    return next((index for index, layer in enumerate(LAYERS) if part in layer), len(LAYERS))


def test_imports_run_one_way():
    edges = {(part, name.split(".")[1]) for part, name in imports() if name.startswith("ssl_lightning.")}
    assert ("cli", "callbacks") in edges and ("callbacks", "methods") not in edges
    assert not [(a, b) for a, b in edges if a != b and depth(b) < len(LAYERS) and depth(b) <= depth(a)]


def test_every_dependency_is_used_declared_and_bounded():
    requirements = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert all(">=" in requirement for requirement in requirements)
    modules = {name.split(".")[0] for _, name in imports()} - {"ssl_lightning", *sys.stdlib_module_names}
    providers = packages_distributions()
    used = {name.lower().replace("_", "-") for module in modules for name in providers[module]}
    assert used == {re.match(r"[\w-]+", requirement)[0] for requirement in requirements}
