"""The files of a published model, in a folder or on the Hugging Face Hub."""

from pathlib import Path

LATEST = "main"


def downloaded_file(name: str, file_name: str) -> Path | None:
    """This file of a hub model, if it is on this machine. The hub is not asked."""
    from huggingface_hub import try_to_load_from_cache

    path = try_to_load_from_cache(name, file_name)
    return Path(path) if isinstance(path, str) else None


def downloaded_revision(name: str) -> str:
    """The commit of the copy on this machine, if there is one.

    For the latest, the hub would be asked about each file, which takes longer than loading them.
    """
    config = None if Path(name).exists() else downloaded_file(name, "config.json")
    return config.parent.name if config else LATEST


def model_file(name: str, file_name: str) -> Path | None:
    """One of the model's files, which is downloaded if need be; None if it has no such file."""
    from huggingface_hub import errors, hf_hub_download

    if Path(name).is_dir():
        path = Path(name, file_name)
        return path if path.is_file() else None
    try:
        return Path(hf_hub_download(name, file_name, revision=downloaded_revision(name)))
    except errors.EntryNotFoundError:
        return None
