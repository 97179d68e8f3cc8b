"""The source imports downwards only, and exactly the libraries that it declares."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

ROOT = Path(__file__).parents[1]
# From the top. A part may import itself and any later layer.
LAYERS = [
    {"__main__", "__init__"},
    {"cli"},
    {"runs", "labeling"},
    {"callbacks", "datamodules"},
    {"methods"},
    {"module"},
    {"core"},
    {"selection", "encoders", "augment"},
    {"core.batch", "core.inputs", "core.modality", "core.preprocessing", "core.spec", "core.tasks"},
    {"runtime"},
    {"distributed", "errors"},
]


def is_for_types_only(node):
    return isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"


def imports():
    """(the importing module, the imported dotted name), for every import in the source."""
    package = ROOT / "ssl_lightning"
    for file in sorted(package.rglob("*.py")):
        module = ".".join(file.relative_to(package).with_suffix("").parts)
        tree = ast.parse(file.read_text(encoding="utf-8"))
        tree.body = [node for node in tree.body if not is_for_types_only(node)]
        for node in ast.walk(tree):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from ((module, prefix + alias.name) for alias in node.names)


def depth(module):
    folder, *rest = module.split(".")
    for part in (".".join([folder, *rest[:1]]), folder):
        for index, layer in enumerate(LAYERS):
            if part in layer:
                return index
    raise AssertionError(f"{module} is in no layer")


def test_imports_run_one_way():
    inside = [(a, b.partition(".")[2]) for a, b in imports() if b.startswith("ssl_lightning.")]
    folders = {(a.partition(".")[0], b.partition(".")[0]) for a, b in inside}
    assert ("callbacks", "module") in folders
    assert not folders & {("callbacks", "methods"), ("callbacks", "datamodules")}
    upwards = [(a, b) for a, b in inside if depth(b) < depth(a)]
    assert upwards == [("core.base", "callbacks.implied.implied_callbacks")]  # configure_callbacks


def test_every_dependency_is_used_declared_and_bounded():
    requirements = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert all(">=" in requirement for requirement in requirements)
    modules = {name.split(".")[0] for _, name in imports()} - {
        "ssl_lightning",
        *sys.stdlib_module_names,
    }
    providers = packages_distributions()
    used = {name.lower().replace("_", "-") for module in modules for name in providers[module]}
    used.add("onnxscript")  # by torch.onnx.export
    assert used == {re.match(r"[\w-]+", requirement)[0] for requirement in requirements}
