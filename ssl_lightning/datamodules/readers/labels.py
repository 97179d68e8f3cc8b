"""Labels as people type them: class names in several spellings, and numbers for regression."""

import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from decimal import Decimal
from statistics import median

from ssl_lightning.datamodules.readers.listing import name_some
from ssl_lightning.datamodules.readers.rules import DEFAULT_RULES, Rules
from ssl_lightning.errors import UsageError, option

# Stricter than float(), which also takes "nan", "inf" and "1_000".
PLAIN_NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_ZERO_FRACTION = re.compile(r"([+-]?\d+)(\.0*|,00?)", re.ASCII)
_SCIENTIFIC = re.compile(r"[+-]?\d(\.\d+)?[eE][+-]\d\d", re.ASCII)  # as numpy.savetxt writes
_FULL_STOP = re.compile(r"(?<=[^\W\d])\.$")
_PADDED = re.compile(r"^\+?(-?)0*(?=\d+$)", re.ASCII)
_DECIMAL_COMMA = re.compile(r"[+-]?(\d+|[1-9]\d{0,2}(\.\d{3})+)(,\d+)?([eE][+-]?\d+)?", re.ASCII)
_GROUPED_POINT = re.compile(r"[+-]?(\d*|[1-9]\d{0,2}(,\d{3})+)(\.\d+)?([eE][+-]?\d+)?", re.ASCII)
_GROUP_SPACE = re.compile(r"(?<=\d) (?=\d{3}(?!\d))", re.ASCII)
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}", re.ASCII)
_GROUPED_ONCE = re.compile(r"[+-]?(0|[1-9]\d{0,2}(\.\d{3})?)", re.ASCII)
# Full-width letters and no-break spaces. NFKC would go too far: it reads a superscript 2 as a 2.
_FULL_WIDTH = {code + 0xFEE0: code for code in range(0x21, 0x7F)}
_LOOKALIKES = _FULL_WIDTH | dict.fromkeys((0xA0, 0x202F, 0x3000), ord(" "))
# The minus sign, the curly apostrophe, and characters without width that come with pasted text.
_TYPOGRAPHY = {0x2212: "-", 0x2019: "'", 0x200B: "", 0x200E: "", 0x200F: "", 0xFEFF: ""}


def name_key(name: str) -> str:
    """What two names share if they differ only in case, outer spaces or Unicode form."""
    plain = name.strip().translate(_LOOKALIKES)
    return unicodedata.normalize("NFC", unicodedata.normalize("NFD", plain).casefold())


def without_zero_fraction(cell: str) -> str:
    """``1`` for ``1.0``, as pandas writes whole numbers beside blanks. Anything else is kept."""
    if match := _ZERO_FRACTION.fullmatch(cell):
        return match[1]
    if _SCIENTIFIC.fullmatch(cell):
        number = Decimal(cell)
        # Excel's 1.23457E+11 has lost some.
        has_every_digit = len(number.as_tuple().digits) > number.adjusted()
        if has_every_digit and number == int(number):
            return str(int(number))
    return cell


def label_key(label: str) -> str:
    """What two labels or ids share if they mean the same.

    Example:
        >>> [label_key(label) for label in ("Cat", " cat.", "9", "09", "9.0")]
        ['cat', 'cat', '9', '9', '9']
    """
    words = name_key(label).translate(_TYPOGRAPHY).split()
    key = _FULL_STOP.sub("", " ".join(words))
    return _PADDED.sub(r"\1", without_zero_fraction(key))


def plain_ids(ids: list[str]) -> list[str]:
    """Ids as whole numbers, if they all are: 107 for 107.0, but not 3 for 3.0 beside 3.1."""
    plain = [without_zero_fraction(row_id) if "." in row_id else row_id for row_id in ids]
    return ids if any("." in row_id for row_id in plain) else plain


def merge_labels(
    labels: Sequence[str | None], rules: Rules = DEFAULT_RULES
) -> tuple[list[str | None], list[str]]:
    """Give each class its commonest spelling, without outer spaces.

    Returns:
        The labels, and a note for each merge.
    """
    if rules.regression:
        return [*labels], []
    variants: dict[str, Counter[str]] = defaultdict(Counter)
    for label, count in Counter(labels).items():
        if label and label.strip():
            variants[label_key(label)][label] = count
    names: dict[str | None, str] = {}
    notes = []
    for _, counts in sorted(variants.items()):
        spellings = sorted(counts)  # so that a tie does not depend on the order of the rows
        name = without_zero_fraction(max(spellings, key=counts.__getitem__).strip())
        names.update(dict.fromkeys(spellings, name))
        if len(spellings) > 1:
            merged = name_some([f"{spelling!r} ({counts[spelling]:,})" for spelling in spellings])
            notes.append(f"Merged the labels {merged} into {name!r}.")
    return [names.get(label) for label in labels], notes


def with_decimal_points(labels: list[str | None]) -> list[str | None]:
    """One table's values in plain notation, if its commas can mean only one thing.

    Example:
        >>> with_decimal_points(["1.234,5", "7"]), with_decimal_points(["1,234", "7"])
        (['1234.5', '7'], ['1,234', '7'])
    """
    filled = filter(None, labels)
    if all(label.isascii() and "," not in label and " " not in label for label in filled):
        return labels
    cells = [_GROUP_SPACE.sub("", name_key(label or "").translate(_TYPOGRAPHY)) for label in labels]
    with_commas = [cell for cell in cells if "," in cell]
    if with_commas and all(map(_THOUSANDS.fullmatch, with_commas)):  # each could be either
        return labels
    if with_commas and all(_DECIMAL_COMMA.fullmatch(cell) for cell in cells if cell):
        return [cell.replace(".", "").replace(",", ".") or None for cell in cells]
    if all(map(_GROUPED_POINT.fullmatch, cells)):
        return [cell.replace(",", "") or None for cell in cells]
    return labels


def refuse_grouping_points(cells: Sequence[str], separator: str, origin: object) -> None:
    """Refuse a delimited file's values if their points may group thousands, as in German."""
    stripped = (cell.strip().replace("\N{MINUS SIGN}", "-") for cell in cells)
    numbers = [cell for cell in stripped if cell[-1:].isdigit()]
    pointed = [number for number in numbers if "." in number]
    if not separator or not pointed or not all(map(_GROUPED_ONCE.fullmatch, numbers)):
        return
    # Spreadsheets write semicolons where the comma is the decimal sign. Elsewhere, a 950 beside
    # 1.225 is the only hint.
    largest_whole = max((abs(int(number)) for number in numbers if "." not in number), default=0)
    usual_pointed = median(abs(float(number)) for number in pointed)
    if separator == ";" or largest_whole >= max(100, 10 * usual_pointed):
        example = pointed[0]
        raise UsageError(
            f"{origin}: the value {example} may have a decimal point, or may mean "
            f"{example.replace('.', '')}. Save the values without a thousands separator, or as "
            f".xlsx. If they are decimals, write one of them as {example}0."
        )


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
            f"Regression needs finite numbers, but these labels are not: {name_some(faults)}. "
            "Write them like -1234.5, with a decimal point and no thousands separator or unit, and "
            "leave unknown values empty. "
            f"If they are class names, use {option('data.task', 'classification')}."
        )
    return values
