"""The manual's own serving code, for tests to call."""

import re
from pathlib import Path
from types import SimpleNamespace

PAGE = Path(__file__).parents[2] / "docs" / "export.md"


def manual():
    """The page's functions, without its lines that use an example's files."""
    names = {}
    for code in re.findall(r"```python\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.S):
        exec(code.partition("\nprogram, classes, steps = ")[0], names)
    return SimpleNamespace(**names)
