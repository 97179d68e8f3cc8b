"""A trained run: its model, its figures, and all that the commands do with it."""

import html
import io
import json
import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import pandas as pd
import torch
from torch import nn

from ssl_lightning.datamodules.base import SSLDataModule
from ssl_lightning.errors import UsageError, command, option
from ssl_lightning.labeling.label import LabelOptions, Labels, label_pool
from ssl_lightning.labeling.pool import prepared_pool
from ssl_lightning.module import SSLModule
from ssl_lightning.runs import reopen, scoring
from ssl_lightning.runs.new_rows import data_to_score
from ssl_lightning.runs.report import write_report
from ssl_lightning.runs.report.scores import read_summary
from ssl_lightning.runs.report.text import describe
from ssl_lightning.runs.results import write_results
from ssl_lightning.runs.serving import PathLike, Serving
from ssl_lightning.runs.side_training import SideRuns
from ssl_lightning.runs.summary import Summary
from ssl_lightning.runtime import caller
from ssl_lightning.runtime.arguments import arguments_of
from ssl_lightning.runtime.checkpoint import read_checkpoint
from ssl_lightning.runtime.files import holds_users_work
from ssl_lightning.runtime.run_folder import RunFolder, TemporaryFolder

_TEST_FIGURES = ("accuracy", "balanced_accuracy", "mae", "rmse")

_logger = logging.getLogger(__name__)


class Run(Serving):
    """A trained model with its figures. Get one from :func:`fit` or :meth:`open`.

    In a notebook it shows its report. A pickle holds a copy of the run folder.
    """

    def __init__(self, source: RunFolder | str | Path, encoder: nn.Module | None = None) -> None:
        super().__init__(source, encoder)
        self._data: SSLDataModule | None = None  # from a fit in this process
        self._side_runs: SideRuns | None = None  # what evaluating the run takes

    @classmethod
    def after_fit(
        cls,
        folder: RunFolder,
        model: SSLModule,
        device: torch.device,
        data: SSLDataModule,
        side_runs: SideRuns,
    ) -> Self:
        """The run that ``model`` has just trained on ``data``; it gets its best weights back."""
        encoder = arguments_of(model).get("encoder")
        place = folder if folder.is_temporary else RunFolder(folder.path.absolute())
        run = cls(place, encoder if isinstance(encoder, nn.Module) else None)
        run._method = type(model)
        run._data = data
        run._side_runs = side_runs
        if model.learns_by_steps:  # or it has only ever had one set of weights
            model.load_state_dict(read_checkpoint(folder.checkpoint())["state_dict"])
        model.pipeline.place_on(device)
        run.model = model.to(device).eval()
        return run

    # What it is.

    @property
    def path(self) -> Path | None:
        """The run folder. None for a temporary run, and for a checkpoint by itself."""
        is_named = isinstance(self._source, RunFolder) and not self._source.is_temporary
        return self._folder.path if is_named else None

    @property
    def is_finished(self) -> bool:
        """False if training was paused or interrupted; the same ``fit`` then goes on."""
        return self._folder.is_finished

    @property
    def summary(self) -> Summary:
        """The figures in summary.json. After ``fit(evaluate=False)`` they are computed now."""
        self._require_results(self._folder)
        return Summary(json.loads(json.dumps(read_summary(self._folder))))

    @property
    def _folder(self) -> RunFolder:
        if not isinstance(self._source, RunFolder):
            raise UsageError(f"{self._source} is not a run folder, which this needs. Give that.")
        return self._source

    # What it does.

    def evaluate(self) -> None:
        """Compute the summary and the report that ``fit(evaluate=False)`` has left for later."""
        if self._side_runs is None or not self.is_finished:
            return
        folder = self._folder
        with caller.left_as_it_was(self._side_runs.verbose), caller.seeded(self.model.seed):
            is_outdated = not folder.has_results()
            if is_outdated:
                write_results(folder, self.model, self._own_data(), self._side_runs)
            if (is_outdated or not folder.report.exists()) and not holds_users_work(folder.report):
                write_report([folder.path], quiet=True)
        self._side_runs = None

    def report(self, output: PathLike | None = None) -> Path:
        """Write the report, by default as report.html in the run folder, and return its path."""
        self._require_results(self._folder)
        path = None if output is None else Path(output).expanduser()
        return write_report([self._folder.path], path, quiet=True)

    def test(
        self, data: Any = None, targets: Any = None, *, verbose: bool = False, **options: Any
    ) -> dict[str, float]:
        """Score the model on its test rows, or on new labeled rows.

        Rows that it has learned from, and their copies, are never scored. A run without test rows
        gives the figures of its cross-validation.

        Args:
            data: New rows, in any form that :func:`fit` takes.
            targets: For rows in memory, the label of each.
            verbose: Show a progress bar, and Lightning's table of the figures.
            **options: Those of the data and of the Trainer.

        Returns:
            ``test_accuracy`` and ``test_balanced_accuracy``, or ``test_mae`` and ``test_rmse``.
        """
        return self._score("test", data, targets, verbose, options)

    def validate(
        self, data: Any = None, targets: Any = None, *, verbose: bool = False, **options: Any
    ) -> dict[str, float]:
        """As :meth:`test`, for the val rows. The names of the figures start with ``val_``."""
        return self._score("val", data, targets, verbose, options)

    def label(
        self,
        max_error: float = 0.05,
        confidence: float = 0.9,
        audit: PathLike | pd.DataFrame | None = None,
        audit_size: int | None = None,
        output: PathLike | None = None,
        source: PathLike | None = None,
        unlabeled: PathLike | None = None,
        labels: Sequence[PathLike] | None = None,
        trust_audit: bool = False,
    ) -> Labels:
        """Label the unlabeled rows, and accept as many as an audit certifies.

        Call it once for the audit sheet, fill in that sheet's labels, and hand it in.

        Args:
            max_error: The share of wrong labels allowed among the accepted rows.
            confidence: The chance that this bound holds.
            audit: The filled-in audit, as a file or a data frame. Without it nothing is accepted.
            audit_size: The rows of a new audit: by default 1,000, and at most half of the pool.
            output: A file for the table, in the format that its extension names.
            source: Where the run's ``source`` is now, if it has moved.
            unlabeled: The same for its ``unlabeled``.
            labels: The same for its ``labels``.
            trust_audit: Take the audit even if it disagrees with the model as a shifted column
                would.
        """
        options = LabelOptions(max_error, confidence, audit, audit_size, output, trust_audit)
        places = {"source": source, "unlabeled": unlabeled, "labels": labels}
        moved = {name: place for name, place in places.items() if place is not None}
        folder = self._folder
        self.evaluate()  # the forecast and the check of the audit read the test figures
        with caller.left_as_it_was():
            data = reopen.saved_datamodule(folder, moved) if moved else self._own_data()
            reopen.prepare_as_trained(folder, self.model, data)
            with caller.seeded(self.model.seed):
                return label_pool(folder, prepared_pool(self.model, data), options)

    def save(self, path: PathLike) -> Self:
        """Copy the run, with its summary and report, to a new folder, and go on there."""
        target = RunFolder(os.fspath(path))
        target.require_empty()
        self.evaluate()
        self._keep_rows()
        self._folder.copy_to(target)
        self._source = RunFolder(target.path.absolute())
        return self

    def _own_data(self) -> SSLDataModule:
        if self._data is None:
            return reopen.saved_datamodule(self._folder, {})
        return self._data

    def _keep_rows(self) -> None:
        if self._data is not None:
            reopen.keep_rows(self._folder, self._data)

    def _require_results(self, folder: RunFolder) -> None:
        self.evaluate()
        if not folder.summary.exists():
            lack = "has not been evaluated" if folder.is_finished else "has not finished"
            raise UsageError(
                f"{self.path or 'The run'} {lack}. "
                f"Repeat its {command('fit')} on the same {option('out')} to finish it."
            )

    def _score(
        self, split: str, data: Any, targets: Any, verbose: bool, options: dict[str, Any]
    ) -> dict[str, float]:
        model = self.model
        folder = scoring.folder_of(self._checkpoint)

        def is_own_data(other: SSLDataModule) -> bool:
            assert folder is not None
            try:
                reopen.prepare_as_trained(folder, model, other)
            except UsageError:
                return False
            return True

        with caller.left_as_it_was():
            own = self._data
            if own is None and folder is not None:
                own = reopen.saved_datamodule(folder, {})
            trainer = scoring.scoring_trainer(folder, options, verbose)
            given = scoring.given_data(own, model, data, targets, options)
            scored = data_to_score(own, given, model.spec, split, is_own_data)
            if scores := scoring.score(trainer, model, scored, split, verbose):
                return scores
        scoring.require_cross_validation(folder, model, scored, split)
        assert folder is not None
        self._require_results(folder)
        summary = read_summary(folder)
        _logger.info(
            "The data has no test rows, so this is what fit measured.\n%s", describe(summary)
        )
        figures = {name: summary.get(f"test_{name}") for name in _TEST_FIGURES}
        return {f"test_{name}": value for name, value in figures.items() if value is not None}

    # Python's protocols.

    def __repr__(self) -> str:
        if not isinstance(self._source, RunFolder):
            return f"Run.open({str(self._source)!r})"
        return f"Run.open({str(self.path)!r})" if self.path else "<temporary Run>"

    def _repr_html_(self) -> str | None:
        """The report, in a frame of its own so that its styles stay out of the notebook."""
        from ssl_lightning.runs.report.page import render  # only a report needs templates

        if not isinstance(self._source, RunFolder):
            return None
        self.evaluate()
        if not self._source.summary.exists():
            return None
        page = html.escape(render([self._source])).encode(errors="backslashreplace").decode()
        style = "width: 100%; height: 80vh; border: 0; background: white"
        return f'<iframe title="Report" sandbox style="{style}" srcdoc="{page}"></iframe>'

    def __getstate__(self) -> dict[str, Any]:
        state = {name: vars(self)[name] for name in ("_encoder", "_method", "_side_runs")}
        if isinstance(self._source, RunFolder):
            self._keep_rows()
            return state | {"files": self._source.read_files()}
        if isinstance(self._source, Path):
            return state | {"files": {"best.ckpt": _whole_checkpoint(self._source)}}
        return state | {"_source": self._source}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _data=None)
        if "files" in state:
            self._source = TemporaryFolder(vars(self).pop("files"))


def _whole_checkpoint(path: Path) -> bytes:
    """With its frozen encoder, which may be in the file beside it."""
    contents = io.BytesIO()
    torch.save(read_checkpoint(path), contents)
    return contents.getvalue()
