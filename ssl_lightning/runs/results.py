"""summary.json and results.json: what a finished run says about itself."""

from collections import Counter
from typing import Any

import numpy as np
import torch

from ssl_lightning.datamodules.base import SSLDataModule
from ssl_lightning.datamodules.readers.listing import name_some
from ssl_lightning.datamodules.readers.sheets import Origin
from ssl_lightning.module import SSLModule
from ssl_lightning.runs.evaluation import Evaluation, evaluate
from ssl_lightning.runs.examples import pick_examples
from ssl_lightning.runs.pool_sample import sample_pool
from ssl_lightning.runs.reopen import prepare_as_trained
from ssl_lightning.runs.report.scores import score_test_rows
from ssl_lightning.runs.side_training import SideRuns
from ssl_lightning.runtime.run_folder import RunFolder, read_json, write_json

RESULTS_FORMAT = 1
LABELED_SPLITS = ("labeled", "cal", "th", "val")


def write_results(
    run: RunFolder, model: SSLModule, data: SSLDataModule, side_runs: SideRuns
) -> None:
    """Test ``model``, which has the run's best weights, and write both files."""
    prepare_as_trained(run, model, data)
    facts = read_json(run.training)
    thresholds = facts.pop("thresholds")
    facts.pop("feature_key", None)  # only `label` reads it
    evaluation = evaluate(model, data, side_runs)
    test = evaluation.columns
    pool, pool_map = sample_pool(model, data)
    results = {
        "format": RESULTS_FORMAT,
        "classes": model.spec.classes,
        "thresholds": thresholds,
        "test": {name: values.tolist() for name, values in test.items()},
        "pool": {name: pool[name].tolist() for name in ("predicted", "confidence")},
        "map": pool_map,
        "examples": pick_examples(model, data, test, pool),
    }
    arrays = {name: column.numpy() for name, column in test.items()}
    scores = score_test_rows(arrays, model.spec.classes, evaluation.is_cross_validated)
    summary = {
        "method": facts.pop("method"),
        **_set_up(model, data),
        "cross_validated": evaluation.is_cross_validated,
        **scores,
        **_how_rows_were_chosen(data, evaluation),
        **facts,
    }
    write_json(run.results, results)
    write_json(run.summary, summary, indent=2)


def _set_up(model: SSLModule, data: SSLDataModule) -> dict[str, Any]:
    used_pool = model.spec.pool_size and model.uses_pool
    labeled = [data.splits[name] for name in LABELED_SPLITS]
    return {
        "encoder": model.backbone.description.get("name", "own module"),
        "frozen": model.pipeline.is_frozen,
        "task": model.task.name,
        "seed": model.seed,
        "data_seed": data.seed,
        "labeled_batch": data.prepared.labeled_batch if model.learns_by_steps else 0,
        "unlabeled_batch": data.prepared.unlabeled_batch if used_pool else 0,
        "labels_used": dict(zip(LABELED_SPLITS, map(len, labeled), strict=True)),
        "labels_spent": len(torch.cat(labeled).unique()),
        "unlabeled_rows": model.spec.pool_size,
    }


def _how_rows_were_chosen(data: SSLDataModule, evaluation: Evaluation) -> dict[str, Any]:
    """What the origins of the labels mean for the test figures."""
    tested = evaluation.columns["rows"].numpy()
    untested = np.setdiff1d(data.prepared.all_labeled_rows().numpy(), tested)
    of_tested = Counter(data.origin_of(tested).tolist())
    of_untested = Counter(data.origin_of(untested).tolist())
    notes = []
    if count := of_tested[Origin.PICKED]:
        notes.append(
            f"{count:,} of these rows were picked for being doubtful, so the accuracy is a lower "
            "bound for the pool. For an estimate, label rows that are drawn at random, such as an "
            "audit's."
        )
    elif (count := of_tested[Origin.UNKNOWN]) and not data.is_regression:
        notes.append(
            f"{count:,} of these labels were added to the source. If their rows were picked for "
            "being doubtful, the accuracy is a lower bound for the pool."
        )
    is_lower_bound = bool(notes)
    if (count := of_untested[Origin.PICKED]) and len(tested):
        notes.append(
            f"{count:,} more labels are of rows picked for being doubtful: they train, and do not "
            "test."
        )
    if (count := of_untested[Origin.GUESSED]) and len(tested):
        effect = "flatter this one if it knew the test rows"
        if evaluation.is_cross_validated:
            effect = "are left out of cross-validation"
        notes.append(
            f"{count:,} more labels are an earlier model's guesses. They do not test, and {effect}."
        )
    return {"is_lower_bound": is_lower_bound, "test_notes": notes + _untested_classes(data, tested)}


def _untested_classes(data: SSLDataModule, tested: np.ndarray) -> list[str]:
    """A note on the classes about which the test figures say nothing, if there are any."""
    classes = data.classes or []
    covered = set(data.strata[tested].tolist())
    untested = [name for index, name in enumerate(classes) if index not in covered]
    if not (covered and untested):
        return []
    return [
        f"No tested row has the label {name_some(untested)}: the figures cover only "
        f"{len(covered):,} of the {len(classes):,} classes."
    ]
