"""The time that a loaded model takes for one input: ours, its ONNX export, and a plain script's.

python -m benchmarks.latency

The plain script needs ``pip install sentence-transformers``.
"""

import itertools
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from sentence_transformers import SentenceTransformer

import ssl_lightning
from benchmarks import plain, plain_encoders
from benchmarks.common import print_machine, print_table, seconds
from benchmarks.data import listing
from ssl_lightning import Run
from ssl_lightning.datamodules.storage.decoder import Decoder
from ssl_lightning.datamodules.storage.stores import stack
from ssl_lightning.encoders.defaults import DEFAULT_ENCODERS
from ssl_lightning.runtime.onnx_sessions import open_session

REPEATS = 30
TRAINING_ROWS = 500  # enough for the run to encode in 8 bits
LABELS = 16

Answer = Callable[[Any], object]


def exported(run: Run, modality: str, folder: str) -> Answer:
    run.export(f"{folder}/model.onnx")
    session = open_session(Path(folder, "model.onnx").read_bytes())

    def answer(item: Any) -> object:
        decoded = Decoder([item], modality, run.model.backbone.preprocessing).decode([0])
        inputs = stack([decoded[0]])
        inputs = inputs.long() if modality == "text" else inputs
        return session.run(None, {"inputs": inputs.numpy()})

    return answer


def scripted(modality: str, labeled: list[Any]) -> Answer:
    name = DEFAULT_ENCODERS[modality]
    if modality == "text":
        encode = SentenceTransformer(name).encode
    else:
        encode = partial(plain_encoders.encode, *plain_encoders.load(name, modality))
    head = plain.labels_alone(np.asarray(encode(labeled)), np.arange(len(labeled)) % 2)
    return lambda item: head.predict_proba(np.asarray(encode([item])))


def milliseconds(answer: Answer, inputs: list[Any]) -> float:
    """Each call gets another input, so that nothing is answered from a cache."""
    turns = itertools.cycle(inputs)
    return 1000 * seconds(lambda: answer(next(turns)), REPEATS)


def latency(name: str) -> list[object]:
    source = listing(name)
    modality = source.modality
    known = source.inputs[:TRAINING_ROWS]
    new = source.inputs[-REPEATS - 1 :]
    labels = [row % 2 if row < LABELS else None for row in range(len(known))]
    with tempfile.TemporaryDirectory() as folder:
        options = {"encoder": DEFAULT_ENCODERS[modality], "evaluate": False, "verbose": False}
        run = ssl_lightning.fit(known, labels, modality=modality, **options)
        ours = milliseconds(lambda item: run.predict([item]), new)
        onnx = milliseconds(exported(run, modality, folder), new)
    theirs = milliseconds(scripted(modality, known[:2]), new)
    return [f"`{name}`", theirs, ours, theirs / ours, onnx, theirs / onnx]


if __name__ == "__main__":
    print_machine()
    header = ["One input of", "Plain, ms", "`Run.predict`, ms", "Times faster"]
    header += ["ONNX export, ms", "Times faster"]
    print_table(header, map(latency, ("clinc150", "ag_news", "eurosat", "esc10")))
