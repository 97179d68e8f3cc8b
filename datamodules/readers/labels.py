"""Labels as people type them: class names in several spellings, and numbers for regression."""

import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence

from ssl_lightning.datamodules.readers.listing import name_some
from ssl_lightning.errors import UsageError

# Stricter than float(), which also takes "nan", "inf" and "1_000".
PLAIN_NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?", re.ASCII)
# Full-width letters and no-break spaces. NFKC would go too far: it reads a superscript 2 as a 2.
_LOOKALIKES = {code + 0xFEE0: code for code in range(0x21, 0x7F)} | dict.fromkeys((0xA0, 0x202F, 0x3000), 0x20)


def label_key(label: str) -> str:
    """What two names share if they differ only in case, outer spaces or Unicode form."""
    plain = label.strip().translate(_LOOKALIKES)
    return unicodedata.normalize("NFC", unicodedata.normalize("NFD", plain).casefold())


def merge_labels(labels: Sequence[str | None]) -> tuple[list[str | None], list[str]]:
    """Give each class its commonest spelling, without outer spaces, and return a note for each merge."""
    variants: dict[str, Counter[str]] = defaultdict(Counter)
    for label, count in Counter(labels).items():
        if label and label.strip():
            variants[label_key(label)][label] = count
    names: dict[str | None, str] = {}
    notes = []
    for _, counts in sorted(variants.items()):
        spellings = sorted(counts)  # so that a tie does not depend on the order of the rows
        name = max(spellings, key=counts.__getitem__).strip()
        names.update(dict.fromkeys(spellings, name))
        if len(spellings) > 1:
            merged = name_some([f"{spelling!r} ({counts[spelling]:,})" for spelling in spellings])
            notes.append(f"Merged the labels {merged} into {name!r}.")
    return [names.get(label) for label in labels], notes


def parse_values(labels: Sequence[str | None], ids: Sequence[str]) -> list[float | None]:
    """Read regression targets. A comma is refused, because 1,234 has two meanings."""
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
