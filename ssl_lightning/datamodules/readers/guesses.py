"""Telling a model's guesses from people's labels, in tables from ``predict`` or ``label``."""

import re

import pandas as pd

from ssl_lightning.datamodules.readers.labels import name_key, without_zero_fraction

# A spreadsheet saves "true" in its user's language. An empty cell is in a row that a person added.
_ACCEPTED = {"", *"1 true yes y x wahr vrai verdadero verdadeiro vero waar prawda".split()}
_RATING = re.compile(r"\D+|([2-9]|10)(\.0)?")  # such as "high" or 4


def _column(frame: pd.DataFrame, name: str) -> list[str]:
    """The stripped cells of the column with this name; none if there is no such column."""
    for column in frame.columns:
        if name_key(column) == name:
            return [cell.strip() for cell in frame[column].tolist()]
    return []


def rejected_guesses(frame: pd.DataFrame) -> list[bool]:
    """For each row, whether ``label`` wrote it and did not accept it."""
    accepted = _column(frame, "accepted") or [""] * len(frame)
    return [without_zero_fraction(name_key(cell)) not in _ACCEPTED for cell in accepted]


def guessed_rows(frame: pd.DataFrame) -> list[bool]:
    """For each row, whether a model wrote its label. Any confidence says so, even one of 1.

    Only the table of an annotation job says itself which rows are a person's.
    """
    confidences = _column(frame, "confidence")
    sources = _column(frame, "source")
    if confidences and sources and set(sources) <= {"human", "model", ""}:
        rows = zip(sources, confidences, strict=True)
        return [bool(confidence) and source != "human" for source, confidence in rows]
    if not confidences:
        return [bool(cell) for cell in _column(frame, "accepted")] or [False] * len(frame)
    filled = [cell for cell in confidences if cell]
    ratings = [cell for cell in filled if _RATING.fullmatch(cell)]
    if len(ratings) > len(filled) / 2:  # people rated how sure they were
        return [False] * len(frame)
    return [bool(cell) for cell in confidences]


def guessed_targets(frame: pd.DataFrame, target: str) -> list[bool] | None:
    """As :func:`guessed_rows`, for a source's column ``target``; None if no model wrote that."""
    names = {name_key(name) for name in frame.columns}
    if name_key(target) == "label" and "confidence" in names:
        return guessed_rows(frame)
    # Values have no confidence. Only a column that ``predict`` had to rename shows their origin.
    if name_key(target) == "value" and not names.isdisjoint(("source_id", "source_value")):
        return [True] * len(frame)
    return None


def notes_on_guesses(
    table: object, rejected: int, kept: int, are_values: bool = False
) -> list[str]:
    """What became of a table's guesses, and how a person claims one.

    Args:
        table: Its name.
        rejected: How many guesses were left out.
        kept: How many are used.
        are_values: Whether they are regression values, which have no confidence.
    """
    notes = []
    if rejected:
        notes.append(
            f"{table}: left out {rejected:,} guesses whose 'accepted' is false. "
            "To keep a label that you have corrected, set its 'accepted' to true."
        )
    if kept:
        if are_values:
            cure = "If they are people's, rename the column 'value'."
        else:
            cure = "Where a person has checked one, empty its 'confidence' and any 'accepted' cell."
        notes.append(
            f"{table}: {kept:,} labels are a model's guesses, which train and never test. {cure}"
        )
    return notes
