"""A job at one moment, and all that can be read off it."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from ssl_lightning.core.batch import NO_LABEL
from ssl_lightning.labeling.job.audit import ALL_CLASSES, Audit, Bound
from ssl_lightning.labeling.job.folder import JobFolder
from ssl_lightning.labeling.job.progress import is_finished, most_need_a_person
from ssl_lightning.labeling.job.reasons import reason_for
from ssl_lightning.labeling.job.rows import JobRows
from ssl_lightning.labeling.job.views import Certified, Findings, Guess, Question, Status
from ssl_lightning.runs.report.sections import SUSPECT_CONFIDENCE
from ssl_lightning.selection.error_bound import chances_of_being_drawn


class Snapshot:
    """It is taken under the folder's lock, and later events leave it as it is."""

    def __init__(self, folder: JobFolder, rows: JobRows) -> None:
        history = folder.history
        self.version = folder.version
        self.rows = rows
        self.promise = history.promise
        self.round = folder.round
        self.answers = rows.answers(history)
        self._is_waiting = self.answers.is_open & (history.skipped_in != self.round.number)
        self._was_looked_at_again = history.answer_counts + rows.has_source_label > 1
        self._audited = frozenset(history.audited)
        self.is_current = self.round.is_for(self.promise, self.answers)
        self.guesses = self.round.guesses if self.is_current else None
        self.audit = self.round.audit if self.is_current else None

    @cached_property
    def is_done(self) -> bool:
        """Whether the table is finished."""
        return is_finished(self.promise, self.round, self.answers)

    @property
    def is_auditing(self) -> bool:
        """Whether rows are being asked blind."""
        return self.round.state == "auditing" and not self.is_done

    @cached_property
    def waiting(self) -> np.ndarray:
        """The round's rows that have no answer yet."""
        return self._unanswered(self.round.rows)

    @property
    def queue(self) -> np.ndarray:
        """``waiting``, and then the rows that may be asked while the next round is decided."""
        return np.concatenate([self.waiting, self._unanswered(self.round.spare_rows)])

    @property
    def needs_round(self) -> bool:
        """Whether there is nothing to ask, although the table is not finished."""
        return not self.is_done and not len(self.waiting)

    def _unanswered(self, rows: np.ndarray) -> np.ndarray:
        if self.is_done or not self.is_current:
            return rows[:0]
        return rows[self._is_waiting[rows]]

    @cached_property
    def classes(self) -> list[str]:
        """Those that were declared or have a label. A slip that was taken back is gone."""
        class_ids = np.union1d(self.answers.labels[self.answers.is_labeled], self.rows.declared)
        return [self.answers.classes[int(class_id)] for class_id in class_ids]

    def question(self, row: int) -> Question:
        """``row``, with the model's guesses unless it is asked blind."""
        row_id = self.rows.id_of(row)
        names, label = self.answers.classes, self.answers.labels[row]
        is_audit = self.is_auditing or (row in self._audited and label == NO_LABEL)
        guesses: tuple[Guess, ...] = ()
        if self.guesses is not None and not is_audit:
            pairs = zip(self.guesses.classes[row], self.guesses.probs[row].tolist(), strict=True)
            guesses = tuple(Guess(names[class_id], prob) for class_id, prob in pairs)
        return Question(int(row), row_id, guesses, is_audit, names[label] if label >= 0 else None)

    def audited_guess(self, row: int) -> Guess:
        """The frozen model's label of ``row``."""
        assert self.audit is not None
        label = self.answers.classes[self.audit.labels[row]]
        return Guess(label, 1 - self.audit.doubts[row].item())

    def grid(self) -> np.ndarray:
        """The waiting rows that have the commonest guess among them, the surest first."""
        rows = self.waiting[[row not in self._audited for row in self.waiting.tolist()]]
        if self.is_auditing or self.guesses is None or not len(rows):
            return rows[:0]
        best = self.guesses.best[rows]
        rows = rows[best == np.bincount(best).argmax()]
        return rows[np.argsort(self.guesses.doubts[rows])]

    @cached_property
    def suspects(self) -> np.ndarray:
        """The labeled rows that the model is sure are of another class, the surest first."""
        guesses, labels = self.guesses, self.answers.labels
        if guesses is None or self.is_auditing:
            return np.zeros(0, int)
        is_suspect = (guesses.best != labels) & (guesses.probs[:, 0] >= SUSPECT_CONFIDENCE)
        is_known_class = np.isin(labels, guesses.trained_on)
        is_suspect &= self.answers.is_labeled & is_known_class & ~self._was_looked_at_again
        rows = np.flatnonzero(is_suspect)
        return rows[np.argsort(guesses.doubts[rows])]

    @cached_property
    def bounds(self) -> list[Bound]:
        """The certificate; empty without an audit."""
        return self.audit.bounds(self.promise, self.answers) if self.audit else []

    def status(self, is_refitting: bool) -> Status:
        """Where the job stands."""
        current, answers, promise = self.round, self.answers, self.promise
        labeled = int(answers.is_labeled.sum())
        left = 0 if self.is_done else None
        if current.work_left is not None and self.is_current and not self.is_done:
            answered = int(answers.is_labeled[np.append(current.rows, current.spare_rows)].sum())
            left = max(current.work_left - answered, len(self.waiting), 1)
        error_bound = max((bound.errors / bound.rows for bound in self.bounds), default=None)
        status = Status(
            state="done" if self.is_done else current.state,
            reason="",
            rows=int(answers.is_present.sum()),
            human_labels=labeled,
            round=current.number,
            left_in_round=len(self.waiting),
            left=left,
            is_refitting=is_refitting,
            max_error=promise.max_error,
            confidence=promise.confidence,
            each_class=promise.each_class,
            error_bound=error_bound if answers.is_open.any() else 0.0,
            most_need_a_person=self.is_current and most_need_a_person(current, answers),
        )
        return replace(status, reason=reason_for(status, current, answers))

    @cached_property
    def table_rows(self) -> np.ndarray:
        """The present rows, in the order of the source."""
        rows = np.flatnonzero(self.answers.is_present)
        return rows[np.argsort(self.rows.places[rows])]

    def _model_labels(self) -> tuple[np.ndarray, np.ndarray]:
        """The audited model's labels and doubts, or else the latest model's."""
        if self.audit is not None:
            return self.audit.labels, self.audit.doubts
        if self.guesses is not None:
            return self.guesses.best, self.guesses.doubts
        count = len(self.answers.labels)
        return np.full(count, NO_LABEL), np.full(count, np.nan)

    def table(self) -> pd.DataFrame:
        """``id, label, source, confidence`` for every row."""
        rows = self.table_rows
        labels, doubts = self._model_labels()
        is_human = self.answers.is_labeled[rows]
        labels = np.where(is_human, self.answers.labels[rows], labels[rows])
        names = np.array([*self.answers.classes, None], object)  # NO_LABEL takes the last
        columns = {
            "id": np.array(self.rows.listing.ids, object)[self.rows.places[rows]],
            "label": names[labels],
            "source": np.where(is_human, "human", "model"),
            "confidence": np.where(is_human, 1.0, 1 - doubts[rows]).round(4),
        }
        return pd.DataFrame(columns)

    def findings(self) -> Findings:
        """What a report shows."""
        answers, names = self.answers, self.answers.classes
        model_labels, _ = self._model_labels()
        tested = np.flatnonzero(answers.is_labeled & (model_labels != NO_LABEL))
        weights = np.ones(len(tested))
        if self.audit is not None:
            tested, weights = self._audit_sample(self.audit)
        certificate = [
            Certified(
                None if bound.class_id == ALL_CLASSES else names[bound.class_id],
                bound.rows,
                bound.model_rows,
                bound.audited,
                bound.audit_errors,
                bound.allowed_errors,
                bound.errors,
            )
            for bound in self.bounds
        ]
        rows = self.table_rows
        return Findings(
            certificate,
            [*names],
            true=answers.labels[tested],
            predicted=model_labels[tested],
            weights=weights,
            is_from_audit=self.audit is not None,
            suspects=[self.question(row) for row in self.suspects],
            features=self.rows.listed_features,
            labels=np.where(answers.is_labeled, answers.labels, model_labels)[rows],
            is_human=answers.is_labeled[rows],
        )

    def _audit_sample(self, audit: Audit) -> tuple[np.ndarray, np.ndarray]:
        """The drawn rows that have a label, and their Horvitz-Thompson weights."""
        drawn = [audit.drawn(group, self.answers) for group in audit.groups]
        pairs = zip(audit.groups, drawn, strict=True)
        chances = [chances_of_being_drawn(group.weights, len(rows)) for group, rows in pairs]
        rows = np.concatenate(drawn)
        is_labeled = self.answers.is_labeled[rows]
        return rows[is_labeled], 1 / np.concatenate(chances)[is_labeled]
