"""Labels as people type them: class names in several spellings, and numbers for regression."""

import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from decimal import Decimal

from ssl_lightning.datamodules.readers.listing import name_some
from ssl_lightning.datamodules.readers.rules import DEFAULT_RULES, Rules
from ssl_lightning.errors import UsageError

# Stricter than float(), which also takes "nan", "inf" and "1_000".
PLAIN_NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_ZERO_FRACTION = re.compile(r"([+-]?\d+)(\.0*|,00?)", re.ASCII)
_SCIENTIFIC = re.compile(r"[+-]?\d\.\d+[eE][+-]\d\d", re.ASCII)  # as numpy.savetxt writes every number
_PADDED = re.compile(r"^\+?(-?)0*(?=\d+$)", re.ASCII)
_DECIMAL_COMMA = re.compile(r"[+-]?(\d+|[1-9]\d{0,2}(\.\d{3})+)(,\d+)?([eE][+-]?\d+)?", re.ASCII)
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}", re.ASCII)
# Full-width letters and no-break spaces. NFKC would go too far: it reads a superscript 2 as a 2.
_LOOKALIKES = {code + 0xFEE0: code for code in range(0x21, 0x7F)} | dict.fromkeys((0xA0, 0x202F, 0x3000), 0x20)


def name_key(name: str) -> str:
    """What two names share if they differ only in case, outer spaces or Unicode form."""
    plain = name.strip().translate(_LOOKALIKES)
    return unicodedata.normalize("NFC", unicodedata.normalize("NFD", plain).casefold())


def without_zero_fraction(cell: str) -> str:
    """``1`` for ``1.0``, which is how pandas writes whole numbers beside blanks. Anything else stays as it is."""
    if match := _ZERO_FRACTION.fullmatch(cell):
        return match[1]
    if _SCIENTIFIC.fullmatch(cell):
        number = Decimal(cell)
        has_every_digit = len(number.as_tuple().digits) > number.adjusted()  # unlike Excel's 1.23457E+11
        if has_every_digit and number == int(number):
            return str(int(number))
    return cell


def label_key(label: str) -> str:
    """What two labels or ids share if they mean the same: ``Cat`` and ``cat``, or ``9``, ``09`` and ``9.0``."""
    return _PADDED.sub(r"\1", without_zero_fraction(name_key(label).replace("\N{MINUS SIGN}", "-")))


def merge_labels(labels: Sequence[str | None], rules: Rules = DEFAULT_RULES) -> tuple[list[str | None], list[str]]:
    """Give each class its commonest spelling, without outer spaces, and return a note for each merge."""
    if rules.regression:
        return [*labels], []
    key = name_key if rules.format_1 else label_key
    variants: dict[str, Counter[str]] = defaultdict(Counter)
    for label, count in Counter(labels).items():
        if label and label.strip():
            variants[key(label)][label] = count
    names: dict[str | None, str] = {}
    notes = []
    for _, counts in sorted(variants.items()):
        spellings = sorted(counts)  # so that a tie does not depend on the order of the rows
        name = max(spellings, key=counts.__getitem__).strip()
        if not rules.format_1:
            name = without_zero_fraction(name)
        names.update(dict.fromkeys(spellings, name))
        if len(spellings) > 1:
            merged = name_some([f"{spelling!r} ({counts[spelling]:,})" for spelling in spellings])
            notes.append(f"Merged the labels {merged} into {name!r}.")
    return [names.get(label) for label in labels], notes


def with_decimal_points(labels: list[str | None]) -> list[str | None]:
    """One table's values with ``1234.5`` for ``1.234,5``, if its commas can only be decimal commas."""
    cells = [(label or "").strip().replace("\N{MINUS SIGN}", "-") for label in labels]
    shows_the_style = any("," in cell and not _THOUSANDS.fullmatch(cell) for cell in cells)
    if not shows_the_style or not all(_DECIMAL_COMMA.fullmatch(cell) for cell in cells if cell):
        return labels
    return [cell.replace(".", "").replace(",", ".") or None for cell in cells]


def parse_values(labels: Sequence[str | None], ids: Sequence[str]) -> list[float | None]:
    """Read regression targets. A comma that is still there is refused: 1,234 has two meanings."""
    values: list[float | None] = []
    faults = []
    for label, row_id in zip(labels, ids, strict=True):
        text = (label or "").strip().replace("\N{MINUS SIGN}", "-")
        if text and not (PLAIN_NUMBER.fullmatch(text) and math.isfinite(float(text))):
            faults.append(f"{label!r} (id {row_id})")
        else:
            values.append(float(text) if text else None)
    if faults:
        raise UsageError(
            f"Regression needs finite numbers, but these labels are not: {name_some(faults)}. Write them "
            "like -1234.5, with a decimal point and no thousands separator or unit, and leave unknown "
            "values empty. If they are class names, use --data.task classification."
        )
    return values
