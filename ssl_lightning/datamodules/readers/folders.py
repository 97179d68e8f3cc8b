"""Class folders of images, recordings or text files."""

import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from ssl_lightning.core.modality import Modality
from ssl_lightning.datamodules.readers.folder_labels import label_by_folder
from ssl_lightning.datamodules.readers.listing import Listing, name_some, printable
from ssl_lightning.datamodules.readers.media import modality_of
from ssl_lightning.datamodules.readers.text_files import read_text
from ssl_lightning.errors import UsageError

_SYSTEM_NAMES = {
    "__macosx",
    "__pycache__",
    "thumbs.db",
    "desktop.ini",
    "@eadir",
    "$recycle.bin",
    "icon\r",
    "system volume information",
    "lost+found",
}


def walk(folder: Path, prefix: str = "", ancestors: tuple[Path, ...] = ()) -> Iterator[str]:
    """The relative POSIX path of each visible file, and of each empty folder with a final slash.

    ``prefix`` and ``ancestors`` are for the recursion.
    """
    real = folder.resolve()
    if real in ancestors:  # a link back to a folder above
        return
    try:
        with os.scandir(folder) as scan:
            entries = [entry for entry in scan if _is_visible(entry.name)]
        if prefix and not entries:
            yield prefix
        for entry in entries:
            if entry.is_dir():
                yield from walk(Path(entry.path), f"{prefix}{entry.name}/", (*ancestors, real))
            else:
                yield prefix + entry.name
    except OSError as error:
        raise UsageError(
            f"{folder}: {error.strerror}. Make it readable or move it away."
        ) from error


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name.lower() not in _SYSTEM_NAMES


def list_files(folder: Path, names: list[str], labeled: bool) -> Listing:
    """List the files of the folder's main modality.

    Args:
        folder: The source.
        names: Its files, as :func:`walk` gives them.
        labeled: Whether the subfolders name classes and splits.
    """
    names = sorted(names)
    kinds = [modality_of(name) for name in names]
    modality = _main_modality(folder, Counter(kinds), names)
    kept = [name for name, kind in zip(names, kinds, strict=True) if kind == modality]
    ignored = [name for name, kind in zip(names, kinds, strict=True) if kind != modality]

    # Joining strings is ten times faster than joining Paths.
    root = str(folder.resolve()).rstrip(os.sep) + os.sep
    paths = [root + name.replace("/", os.sep) for name in kept]
    listing = Listing(
        modality,
        ids=[printable(name) for name in kept],
        inputs=list(read_texts(paths) if modality == "text" else paths),
        labels=[None] * len(kept),
        parts=["train"] * len(kept),
    )
    if files := [name for name in ignored if not name.endswith("/")]:
        listing.notes.append(
            f"Ignored {len(files):,} file(s) that are not {modality}: {name_some(files)}."
        )
    if labeled:
        if empty := [name for name in ignored if name.endswith("/")]:
            listing.notes.append(f"Ignored {len(empty):,} empty folder(s): {name_some(empty)}.")
        label_by_folder(folder, listing)
    return listing


def read_texts(paths: list[str]) -> list[str]:
    """Read text files, and name all that fail in one message. An empty path gives ``""``."""
    texts = []
    faults = []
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
            f"{folder}: found no images, recordings or .txt files "
            f"(it holds {name_some(names) or 'nothing'}). "
            "Give a folder of such files or, for a table, the path of the table itself."
        )
    return media
