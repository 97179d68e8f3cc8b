"""The rows of a data source, before anything is decoded."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

import pandas as pd

from ssl_lightning.core.modality import Modality
from ssl_lightning.errors import UsageError, option

T = TypeVar("T")


@dataclass
class Listing:
    """The samples of a folder or a table, as lists with one entry for each row.

    Attributes:
        modality: What the inputs are.
        ids: A unique name for each row.
        inputs: The text, an absolute file path, or an encoded file.
        labels: ``None`` where a row is unlabeled.
        parts: ``"train"``, ``"val"`` or ``"test"``.
        groups: Rows with the same value stay on one side of every split.
        paraphrases: Rewordings of the texts.
        columns: A table's own columns, as text.
        options: For each option, such as ``"target"``, the column that it was given.
        notes: To show to the user.
        declared_classes: Those that a hub table names in its metadata.
        guessed: Whether a model wrote the source's label.
        index: For rows from Python, each one's index in pandas, or else its position.
        sample_rate: The one that was given for waveforms without one.
    """

    modality: Modality
    ids: list[str]
    inputs: list[str | bytes]
    labels: list[str | None]
    parts: list[str]
    groups: list[str | None] | None = None
    paraphrases: list[str | None] | None = None
    columns: pd.DataFrame | None = None
    options: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    declared_classes: list[str] = field(default_factory=list)
    guessed: list[bool] | None = None
    index: list[int | str] | None = None
    sample_rate: int | None = None

    def __len__(self) -> int:
        return len(self.ids)

    def id_column(self) -> str | None:
        """The table's column that is called ``id``, whether or not the ids come from it."""
        if self.columns is None:
            return None
        return next((name for name in self.columns if name.lower() == "id"), None)

    def take(self, rows: Iterable[int]) -> "Listing":
        """A listing of these rows, in this order."""
        chosen = [int(row) for row in rows]

        def pick(values: list[T]) -> list[T]:
            return [values[row] for row in chosen]

        columns = None
        if self.columns is not None:
            columns = self.columns.iloc[chosen].reset_index(drop=True)
        return Listing(
            self.modality,
            ids=pick(self.ids),
            inputs=pick(self.inputs),
            labels=pick(self.labels),
            parts=pick(self.parts),
            groups=None if self.groups is None else pick(self.groups),
            paraphrases=None if self.paraphrases is None else pick(self.paraphrases),
            columns=columns,
            options=dict(self.options),
            notes=list(self.notes),
            guessed=None if self.guessed is None else pick(self.guessed),
            index=None if self.index is None else pick(self.index),
            sample_rate=self.sample_rate,
        )

    def extend(self, other: "Listing", id_prefix: str) -> "Listing":
        """These rows, then those of ``other``, whose ids all take ``id_prefix`` if any clash."""
        if other.modality != self.modality:
            raise UsageError(
                f"{option('data.unlabeled')} holds {other.modality} data, but "
                f"{option('data.source')} holds {self.modality} data. "
                "Give both the same kind of input."
            )
        taken = set(self.ids)
        other_ids = other.ids
        while not taken.isdisjoint(other_ids):
            other_ids = [id_prefix + row_id for row_id in other_ids]
        return concatenate([self, replace(other, ids=other_ids)])


def concatenate(listings: Sequence[Listing]) -> Listing:
    """Join listings of one modality. What only some have is blank in the rows of the others."""

    def join(name: str) -> list:
        values: list = []
        for listing in listings:
            values.extend(getattr(listing, name) or [None] * len(listing))
        return values

    def any_has(name: str) -> bool:
        return any(getattr(listing, name) is not None for listing in listings)

    def frame_of(listing: Listing) -> pd.DataFrame:
        if listing.columns is None:
            return pd.DataFrame(index=range(len(listing)))
        return listing.columns

    columns = None
    if any_has("columns"):
        columns = pd.concat(map(frame_of, listings), ignore_index=True).fillna("")
    return Listing(
        listings[0].modality,
        ids=join("ids"),
        inputs=join("inputs"),
        labels=join("labels"),
        parts=join("parts"),
        groups=join("groups") if any_has("groups") else None,
        paraphrases=join("paraphrases") if any_has("paraphrases") else None,
        columns=columns,
        options=dict(listings[0].options),
        notes=[note for listing in listings for note in listing.notes],
        guessed=list(map(bool, join("guessed"))) if any_has("guessed") else None,
        index=join("index") if any_has("index") else None,
        sample_rate=listings[0].sample_rate,
    )


def name_some(items: Sequence[object], limit: int = 10) -> str:
    """List the first items for a message, and count the rest.

    Example:
        >>> name_some(["a", "b", "c", "d"], limit=2)
        'a, b and 2 more'
    """
    rest = f" and {len(items) - limit:,} more" if len(items) > limit else ""
    return printable(", ".join(map(str, items[:limit]))) + rest


def printable(name: str) -> str:
    """A file name with escapes for bytes that are not UTF-8, which any file or terminal takes."""
    return name if name.isascii() else name.encode(errors="backslashreplace").decode()


def valid_text(text: str) -> str:
    """A text with U+FFFD for each lone surrogate, which cutting an emoji in two leaves behind."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
