from pathlib import Path

import pytest
from huggingface_hub import constants, file_download

from ssl_lightning.encoders.hub_files import downloaded_revision, model_file

COMMIT = "a1" * 20


@pytest.fixture
def snapshot(monkeypatch):
    """The hub's cache, with one model in it."""
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(Path("hub").resolve()))
    model = Path("hub/models--maker--model").resolve()
    folder = model / "snapshots" / COMMIT
    folder.mkdir(parents=True)
    (model / "refs").mkdir()
    (model / "refs/main").write_text(COMMIT)
    for name in ("config.json", "modules.json"):
        (folder / name).write_text("{}")
    return folder


def test_only_a_downloaded_model_is_held_to_a_commit(snapshot):
    assert downloaded_revision("maker/model") == COMMIT
    assert downloaded_revision("maker/other") == "main"
    assert downloaded_revision(str(snapshot)) == "main"


def test_a_downloaded_file_is_used_without_asking_the_hub(snapshot, monkeypatch):
    def ask(*arguments, **options):
        pytest.fail("The hub was asked.")

    monkeypatch.setattr(file_download, "get_hf_file_metadata", ask)
    assert model_file("maker/model", "modules.json") == snapshot / "modules.json"
