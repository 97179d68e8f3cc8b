"""HeadEnsemble, the default method on frozen features."""

import logging
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ssl_lightning import distributed
from ssl_lightning.core.batch import Batch
from ssl_lightning.core.choice import split_features
from ssl_lightning.core.data import TrainingData
from ssl_lightning.core.head_only import HeadOnly
from ssl_lightning.core.network import Network
from ssl_lightning.core.outliers import is_usual
from ssl_lightning.core.tasks import Regression
from ssl_lightning.errors import UsageError, option
from ssl_lightning.module import SSLModule
from ssl_lightning.runtime.seeds import Stream, random_stream
from ssl_lightning.selection import heads

MIN_SHOWN_SHARE = 0.05
CENTRE_ROWS = 500

_logger = logging.getLogger(__name__)


class HeadEnsemble(SSLModule):
    """Labels-only and self-trained heads on frozen features, weighted by cross-validation.

    Heads that only the labels shape are among them, so it cannot do much worse than those. The
    softmax of its logits is a calibrated probability. It has no paper; docs/default.md has the
    method.

    The heads are solved while the Trainer sets up. It has no optimiser to configure, and one step
    by default; steps change nothing.

    Args:
        encoder: A timm or transformers name, a local folder, or an ``nn.Module``. By default the
            labels choose between a small encoder and a stronger one; see docs/encoders.md.
        freeze: It has to come to True, as it does for a pretrained encoder on own data.
        image_size: The side of the square that the encoder sees.
        mixed_precision: Run the encoder in bfloat16 where the hardware has it.
        compile_step: As for any method on frozen features, there is nothing to compile.
        encoder_budget: The minutes that the stronger encoder may take, by its estimate.

    Example:
        >>> import ssl_lightning
        >>> rows = torch.randn(200, 64, generator=torch.Generator().manual_seed(0))
        >>> rows[1::2] += 3
        >>> run = ssl_lightning.fit(rows, [0, 1] * 4 + [-1] * 192, model=HeadEnsemble())
        >>> run.model(rows[-4:]).argmax(dim=1)
        tensor([0, 1, 0, 1])
    """

    gradient_views = ()
    tasks = ("classification", "regression")
    has_pseudo_labels = False
    learns_by_steps = False
    is_calibrated = True
    chooses_encoder = True
    keeps_fits = False  # set where an evaluation follows, which uses them and lets them go
    _kept_fitter: heads.HeadFitter | None = None

    def __init__(
        self,
        encoder: nn.Module | str | None = None,
        freeze: bool | None = None,
        image_size: int | None = None,
        mixed_precision: bool = True,
        compile_step: bool | None = None,
        encoder_budget: float | None = None,
    ) -> None:
        super().__init__(
            encoder,
            freeze,
            image_size,
            mixed_precision=mixed_precision,
            compile_step=compile_step,
            encoder_budget=encoder_budget,
        )

    def build_head(self, num_features: int, num_outputs: int) -> heads.MixedHead:
        return heads.MixedHead(num_features, num_outputs)

    def build_network(self, head: nn.Module) -> Network:
        if not self.pipeline.is_frozen:
            raise UsageError(
                "HeadEnsemble works on a frozen encoder's features. "
                f"Set {option('model.freeze', True)}, or train the encoder with FreeMatch."
            )
        return HeadOnly(head)

    def start_network(self, data: TrainingData, labeled: Tensor) -> None:
        """Fit the heads. Every rank does, and DDP then gives all of them the first one's."""
        fitter = self._new_fitter(data, labeled)
        fitted = fitter.fit()
        self.network.head.load_state_dict(fitted.head.state_dict())
        if distributed.rank() == 0:
            _logger.info("Heads: %s.", _describe(fitted.weights))
            self._kept_fitter = fitter if self.keeps_fits else None

    def labels_only_head(self, data: TrainingData) -> heads.MixedHead:
        """The mix of the heads that draw no pseudo-label. The model is left as it is."""
        return self._take_fitter(data).fit(reads_pool=False).head

    def cross_validate(
        self, data: TrainingData, labeled: Tensor, folds: Tensor | None
    ) -> heads.CrossValidated:
        """Predict each fold of the ``(L,)`` rows ``labeled`` from the others.

        Args:
            data: What the model was fitted on.
            labeled: Without ``folds``, these are all of its labeled rows, in its order.
            folds: ``(L,)``, with -1 for no fold. None takes those that chose the model's mix,
                whose fits can be used again.
        """
        committee = None
        if folds is None and len(labeled) <= heads.MAX_LABELED_ROWS:
            committee = self._take_fitter(data).committee
            folds = committee.folds
        self._kept_fitter = None
        blocks = self._features(data, labeled)
        offers: Sequence[heads.Offer] = [tuple(range(len(blocks)))]
        in_use, gains = offers[0], None
        trial = self.pipeline.trial
        # A trial on a sample had hundreds of labels, which a choice between two hardly flatters.
        if trial is not None and trial.has_seen(labeled) and len(labeled) <= heads.TRIAL_ROWS:
            blocks = trial.candidates(labeled, in_use=blocks)
            offers, in_use, gains = trial.offers, trial.chosen, trial.expected_gains
        committees = {} if committee is None else {in_use: committee}
        labels = self._labels(data, labeled)
        return heads.cross_validate(blocks, labels, folds, offers, gains, self.seed, committees)

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:  # type: ignore[override]
        """Nothing is left to learn."""
        return 0 * self.network.get_parameter("idle_weight")

    def _new_fitter(self, data: TrainingData, labeled: Tensor) -> heads.HeadFitter:
        blocks = self._features(data, labeled)
        return heads.HeadFitter(blocks, self._labels(data, labeled), self.seed)

    def _take_fitter(self, data: TrainingData) -> heads.HeadFitter:
        """The one that set-up has kept, or else its like, so that the figures are the same."""
        fitter, self._kept_fitter = self._kept_fitter, None
        if fitter is None:
            fitter = self._new_fitter(data, data.splits["labeled"])
            fitter.fit()
        return fitter

    def _features(self, data: TrainingData, labeled: Tensor) -> list[heads.Features]:
        pool = data.splits["unlabeled"]
        rng = random_stream(self.seed, Stream.HEADS, 1)
        pool = pool[heads.sample(len(pool), heads.MAX_POOL_ROWS, rng)]
        unlabeled = data.inputs(pool).cpu()
        if self.spec.modality == "tensor" and len(pool):
            unlabeled = _without_stray_rows(unlabeled)
        return split_features(self.pipeline.blocks, data.inputs(labeled).cpu(), unlabeled)

    def _labels(self, data: TrainingData, labeled: Tensor) -> heads.Labels:
        targets = data.targets[labeled]
        units = torch.from_numpy(data.units[labeled.numpy()])
        is_guessed = torch.isin(labeled, data.guessed_rows)
        if isinstance(self.task, Regression):
            return heads.Labels(self.task.standardise(targets), None, units, is_guessed)
        return heads.Labels(targets, self.task.num_outputs, units, is_guessed)


def _without_stray_rows(rows: Tensor) -> Tensor:
    """One such row would set the scale and the principal axes of all the others."""
    centre = rows[:: 1 + len(rows) // CENTRE_ROWS].median(dim=0).values
    distances = (rows - centre).float().norm(dim=1)
    return rows[torch.from_numpy(is_usual(distances.numpy()))]


def _describe(shares: dict[str, float]) -> str:
    largest_first = sorted(shares.items(), key=lambda item: -item[1])
    return ", ".join(
        f"{name} {share:.0%}" for name, share in largest_first if share >= MIN_SHOWN_SHARE
    )
