"""What the folders above a file say: its class, its split, or that it is unlabeled."""

import re
from collections import Counter, defaultdict
from pathlib import Path

from ssl_lightning.datamodules.readers.labels import name_key
from ssl_lightning.datamodules.readers.listing import Listing, name_some
from ssl_lightning.errors import UsageError

POOL_NAMES = ("unlabeled", "unlabelled")
PART_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_DERIVED_WORDS = set(
    "pred preds predicted prediction predictions submission submissions result results "
    "output outputs copy backup bak old".split()
)

Layout = dict[str, list[str]]  # the relative path of each folder with files, and its components


def label_by_folder(folder: Path, listing: Listing) -> None:
    """Set the listing's ``labels`` and ``parts`` from its ids, which are paths in ``folder``."""
    # The folders above a file decide everything, and there are few distinct ones.
    parents = [row_id.rpartition("/")[0] for row_id in listing.ids]
    layout = _splits_first({parent: parent.split("/") if parent else [] for parent in set(parents)})
    splits = _split_folders(folder, layout, listing.notes)

    part_of = {}
    label_of = {}
    for parent, names in layout.items():
        part_of[parent] = "train"
        if names and names[0] in splits:
            part_of[parent] = splits[names[0]]
            names = names[1:]
        is_unlabeled = not names or any(map(_is_pool, names))
        label_of[parent] = None if is_unlabeled else names[0]
    listing.parts = [part_of[parent] for parent in parents]
    listing.labels = [label_of[parent] for parent in parents]


def is_derived(name: str) -> bool:
    """Whether a file or folder is called like a copy of the data, or like a model's output."""
    return not _DERIVED_WORDS.isdisjoint(_words(name))


def _split_folders(folder: Path, layout: Layout, notes: list[str]) -> dict[str, str]:
    """The part that each top folder stands for; empty if the top folders are classes."""
    top = {names[0] for names in layout.values() if names and not _is_pool(names[0])}
    with_subfolders = {names[0] for names in layout.values() if len(names) > 1}
    splits = _exact_splits(top) if with_subfolders.isdisjoint(top) else _loose_splits(top)

    if splits and set(splits) != top:
        both = f"{name_some(sorted(splits))} beside {name_some(sorted(top - set(splits)))}"
        if not with_subfolders.isdisjoint(splits):
            raise UsageError(
                f"{folder}: has {both}, so it is unclear which folders are classes. Move the class "
                "folders into train/, files without labels into unlabeled/, and any other folder "
                "out of the source."
            )
        notes.append(f"Found {both}, and read all of them as classes.")
        return {}

    if loose := [name for name in sorted(splits) if name_key(name) not in PART_NAMES]:
        counts = Counter(splits.values())
        if rivals := [name for name in loose if is_derived(name) or counts[splits[name]] > 1]:
            raise UsageError(
                f"{folder}: {name_some(rivals)} is named like a split, but also like a copy or a "
                "model's output, or is not the only folder of its split. "
                "Keep one folder for each of train, val and test."
            )
        readings = [f"{name}/ as {part}" for name, part in sorted(splits.items())]
        notes.append(f"Read {name_some(readings)}.")
    return splits


def _splits_first(layout: Layout) -> Layout:
    """Read ``cat/test/`` as ``test/cat/``; so too ``test/test/cat/``, which unpacking gives."""
    children = defaultdict(set)
    for names in layout.values():
        if names and not _is_pool(names[0]):
            children[names[0]].add(names[1] if len(names) > 1 else "")
    doubled = {name for name, below in children.items() if below == {name}}
    second_level = {name for below in children.values() for name in below if not _is_pool(name)}
    splits = _loose_splits(second_level)
    are_all_splits = len(splits) > 1 and set(splits) == second_level
    splits_are_inside = are_all_splits and not _loose_splits(set(children))

    def rearranged(names: list[str]) -> list[str]:
        if not splits_are_inside:
            return names[1:] if names and names[0] in doubled else names
        if len(names) > 1 and names[1] in splits:
            return [names[1], names[0], *names[2:]]
        return names

    return {parent: rearranged(names) for parent, names in layout.items()}


def _exact_splits(names: set[str]) -> dict[str, str]:
    return {name: PART_NAMES[name_key(name)] for name in names if name_key(name) in PART_NAMES}


def _loose_splits(names: set[str]) -> dict[str, str]:
    """The parts of these sibling folders. ``seg_train`` is one only beside another part."""
    part_names = PART_NAMES | {"dev": "val"}
    splits = {}
    for name in names:
        parts = {part_names[word] for word in _words(name) if word in part_names}
        if len(parts) == 1:
            splits[name] = parts.pop()
    found = set(splits.values())
    return splits if "train" in found and len(found) > 1 else _exact_splits(names)


def _is_pool(name: str) -> bool:
    return name_key(name) == "unsup" or any(word in POOL_NAMES for word in _words(name))


def _words(name: str) -> list[str]:
    without_camel_case = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return re.findall(r"[a-z]+", name_key(without_camel_case))
