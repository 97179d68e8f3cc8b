"""Small tables for tests of the readers."""

from pathlib import Path

import pandas as pd

from ssl_lightning.datamodules import SourceDataModule


def write_table(path, labels, **columns):
    """A CSV file of these labels beside the texts "text 0", "text 1" and so on."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    texts = [f"text {row}" for row in range(len(labels))]
    pd.DataFrame({**columns, "text": texts, "label": [*labels]}).to_csv(path, index=False)
    return path


def listing_of(source, **options):
    data = SourceDataModule(source, **options)
    data.setup()
    return data.listing
