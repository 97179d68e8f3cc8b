"""Class folders of images, recordings or text files."""

import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from ssl_lightning.datamodules.readers.labels import label_key
from ssl_lightning.datamodules.readers.listing import Listing, name_some
from ssl_lightning.datamodules.readers.media import modality_of, read_text
from ssl_lightning.errors import UsageError
from ssl_lightning.modality import Modality

POOL_NAMES = ("unlabeled", "unlabelled")
PART_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_SYSTEM_NAMES = {"__macosx", "__pycache__", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin", "icon\r"}
_SYSTEM_NAMES |= {"system volume information", "lost+found"}


def walk(folder: Path, prefix: str = "", ancestors: tuple[Path, ...] = ()) -> Iterator[str]:
    """The relative POSIX path of each visible file, and of each empty folder with a final slash."""
    real = folder.resolve()
    if real in ancestors:  # a link back to a folder above
        return
    try:
        with os.scandir(folder) as scan:
            entries = [e for e in scan if not e.name.startswith(".") and e.name.lower() not in _SYSTEM_NAMES]
        if prefix and not entries:
            yield prefix
        for entry in entries:
            if entry.is_dir():
                yield from walk(Path(entry.path), f"{prefix}{entry.name}/", (*ancestors, real))
            else:
                yield prefix + entry.name
    except OSError as error:
        raise UsageError(f"{folder}: {error.strerror}. Make it readable or move it away.") from error


def list_files(folder: Path, names: list[str], labeled: bool) -> Listing:
    """List the files of the folder's main modality among ``names``, which are relative to it."""
    names = sorted(names)
    kinds = [modality_of(name) for name in names]
    modality = _main_modality(folder, Counter(kinds), names)
    ids = [name for name, kind in zip(names, kinds, strict=True) if kind == modality]
    others = [name for name, kind in zip(names, kinds, strict=True) if kind != modality]
    root = str(folder.resolve()).rstrip(os.sep) + os.sep  # joining strings is ten times faster than Path
    paths = [root + name.replace("/", os.sep) for name in ids]
    inputs: list[str | bytes] = list(read_texts(paths) if modality == "text" else paths)
    listing = Listing(modality, ids, inputs, [None] * len(ids), ["train"] * len(ids))
    if files := [name for name in others if not name.endswith("/")]:
        listing.notes.append(f"Ignored {len(files):,} file(s) that are not {modality}: {name_some(files)}.")
    if labeled:
        if empty := [name for name in others if name.endswith("/")]:
            listing.notes.append(f"Ignored {len(empty):,} empty folder(s): {name_some(empty)}.")
        _label_by_folder(folder, listing)
    return listing


def read_texts(paths: list[str]) -> list[str]:
    """Read text files, naming all that fail in one message. An empty path gives an empty text."""
    texts, faults = [], []
    for path in paths:
        try:
            texts.append(read_text(path).strip() if path else "")
        except UsageError as error:
            faults.append(f"\n  {error}")
    if faults:
        raise UsageError(f"{len(faults):,} text file(s) cannot be read:{''.join(faults)}")
    return texts


def _main_modality(folder: Path, counts: Counter[Modality | None], names: list[str]) -> Modality:
    media: Modality = "image" if counts["image"] >= counts["audio"] else "audio"
    if counts["text"] > 2 * counts[media]:  # captions and transcripts often lie beside the media
        return "text"
    if not counts[media]:
        raise UsageError(
            f"{folder}: found no images, recordings or .txt files (it holds {name_some(names) or 'nothing'})"
            ". Give a folder of such files or, for a table, the path of the table itself."
        )
    return media


def _label_by_folder(folder: Path, listing: Listing) -> None:
    # The two outer folders decide everything, and there are few distinct pairs.
    outer = [tuple(row_id.split("/", 2)[:-1]) for row_id in listing.ids]
    distinct = set(outer)
    top = {names[0] for names in distinct if names and label_key(names[0]) not in POOL_NAMES}
    splits = {name for name in top if label_key(name) in PART_NAMES}
    if splits and splits != top:
        both = f"{name_some(sorted(splits))} beside {name_some(sorted(top - splits))}"
        if any(len(names) == 2 and names[0] in splits for names in distinct):
            raise UsageError(
                f"{folder}: has {both}, so it is unclear which folders are classes. "
                "Move the class folders into train/, and any other folder out of the source."
            )
        listing.notes.append(f"Found {both}, and read all of them as classes.")
        splits = set()

    def part_and_label(names: tuple[str, ...]) -> tuple[str, str | None]:
        part = "train"
        if names and names[0] in splits:
            part, names = PART_NAMES[label_key(names[0])], names[1:]
        return part, names[0] if names and label_key(names[0]) not in POOL_NAMES else None

    meanings = {names: part_and_label(names) for names in distinct}
    listing.parts = [meanings[names][0] for names in outer]
    listing.labels = [meanings[names][1] for names in outer]
