"""ContrastiveTuning, the default method for a pretrained encoder that trains on own data."""

import math
from dataclasses import replace
from typing import Unpack

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ssl_lightning import distributed
from ssl_lightning.core.optimization import Optimization
from ssl_lightning.core.options import ModuleOptions
from ssl_lightning.core.sampling import Sampling
from ssl_lightning.core.spec import DataSpec
from ssl_lightning.core.step import Step
from ssl_lightning.errors import UsageError, option
from ssl_lightning.module import SSLModule
from ssl_lightning.runtime.seeds import Stream, random_stream
from ssl_lightning.selection import heads

STEPS_PER_LABEL = 10 / 16  # ten passes over the labels, at the default batch
MIN_TEXT_STEPS = 10
MIN_STEPS = 50  # each pass shows new views of an image or a clip
MAX_STEPS = 10_000
TEXT_LR = 1.5e-4  # for MiniLM; it falls with the root of an encoder's size
MINILM_WEIGHTS = 10.6e6  # without its embeddings
# The heads are fitted on samples, since each row takes a pass through the encoder.
MAX_HEAD_ROWS = 10_000  # of the labels, and as many of the pool
MIN_POOL_ROWS = 500
POOL_ROWS_PER_CLASS = 100


def pairwise_cosine_loss(features: Tensor, targets: Tensor) -> Tensor:
    """The squared distance of cosines from 1 within a class, and from 0 between classes.

    Each kind of pair has its own mean. Unlike cross-entropy, this does not vanish as soon as a
    head could separate a few labels, so the encoder keeps learning.

    Args:
        features: ``(B, D)``.
        targets: ``(B,)`` class ids.
    """
    directions = F.normalize(features)
    is_same = targets[:, None] == targets
    errors = (directions @ directions.T - is_same.float()).square()
    is_itself = torch.eye(len(targets), dtype=torch.bool, device=targets.device)
    return _mean_where(errors, is_same & ~is_itself) + _mean_where(errors, ~is_same)


def _mean_where(values: Tensor, mask: Tensor) -> Tensor:
    return (values * mask).sum() / mask.sum().clamp(min=1)


class ContrastiveTuning(SSLModule):
    """Tunes the encoder on pairs of labeled rows, and then self-trains heads on its features.

    The loss is SetFit's (Tunstall et al., 2022, arXiv:2209.11055), but over all pairs within a
    batch, so that the cost grows with the labels and not with their square. The heads are
    :class:`HeadEnsemble`'s. They are fitted before each validation and after the last step.

    It takes :class:`ModuleOptions`, with ``freeze`` off by default.

    Example:
        >>> import ssl_lightning
        >>> rows = torch.randn(200, 4, generator=torch.Generator().manual_seed(0))
        >>> rows[1::2] += 5
        >>> model = ContrastiveTuning(encoder=nn.Linear(4, 16))
        >>> labels = [0, 1] * 4 + [-1] * 192
        >>> run = ssl_lightning.fit(rows, labels, model=model, max_steps=10, verbose=False)
        >>> model(rows[-4:].to(model.device)).argmax(dim=1).tolist()
        [0, 1, 0, 1]
    """

    gradient_views = ()
    compiles_by_default = False
    has_pseudo_labels = False
    is_calibrated = True
    capturable = False  # a new head has new tensors
    untuned_accuracy: Tensor  # () cross-validated before the first step; NaN if it cannot be

    def __init__(self, **options: Unpack[ModuleOptions]) -> None:
        if options.get("freeze"):
            raise UsageError(
                f"ContrastiveTuning trains the encoder. Leave out {option('model.freeze', True)}, "
                "or use HeadEnsemble."
            )
        options["freeze"] = False
        super().__init__(**options)

    def default_steps(self, spec: DataSpec) -> int:
        fewest = MIN_TEXT_STEPS if spec.modality == "text" else MIN_STEPS
        return min(max(fewest, math.ceil(STEPS_PER_LABEL * spec.labeled_size)), MAX_STEPS)

    def default_optimization(self, spec: DataSpec) -> Optimization:
        usual = replace(super().default_optimization(spec), schedule="linear")
        if self.backbone.kind != "text":
            return usual
        size = _count_weights(self.backbone) - sum(map(_count_weights, self._embeddings()))
        lr = TEXT_LR * min(1, math.sqrt(MINILM_WEIGHTS / size))
        return replace(usual, lr=lr, layer_decay=1.0)

    def build_head(self, num_features: int, num_outputs: int) -> heads.MixedHead:
        return heads.MixedHead(num_features, num_outputs)

    def build_state(self) -> None:
        if not _count_weights(self.backbone):
            raise UsageError(
                "ContrastiveTuning trains the encoder, and this one has no weights. "
                "For features, use HeadEnsemble."
            )
        for table in self._embeddings():  # few labels reach few of its rows, and all cost time
            table.requires_grad_(False)
        self.register_buffer("untuned_accuracy", torch.tensor(math.nan))

    def sampling(self) -> Sampling:
        return replace(super().sampling(), pairs_classmates=True)

    def labeled_loss(self, step: Step) -> Tensor:
        features = distributed.gather_with_gradients(step["labeled"].features)
        return pairwise_cosine_loss(features, distributed.gather(step.batch.targets))

    def on_train_start(self) -> None:
        super().on_train_start()
        self._head_is_stale = True
        if self.global_step == 0 and self.untuned_accuracy.isnan():
            self._start_head()

    def optimizer_step(self, *args: object, **kwargs: object) -> None:
        super().optimizer_step(*args, **kwargs)  # type: ignore[arg-type]
        self._head_is_stale = True
        if self.trainer.should_stop:  # the last step; callbacks are about to save it
            self._refit_head()

    def on_train_batch_end(self, *_: object) -> None:
        if self.trainer.should_stop:  # a callback ends the run early
            self._refit_head()

    def on_validation_start(self) -> None:
        if self.trainer.state.fn == "fit" and not self.trainer.sanity_checking:
            self._refit_head()

    def _embeddings(self) -> list[nn.Module]:
        """The look-up tables of a pretrained encoder."""
        layers = self.backbone.modules() if self.backbone.pretrained else ()
        return [layer for layer in layers if isinstance(layer, nn.Embedding)]

    def _start_head(self) -> None:
        """Only now, before the encoder has seen them, can labels be held out."""
        labeled, labels = self._labeled_features()
        fitted = heads.fit_heads([heads.Features(labeled, labeled[:0])], labels, self.seed)
        self.untuned_accuracy.fill_(fitted.out_of_fold.softmax(dim=1).amax(dim=1).mean())
        self._set_head(fitted.head)

    def _refit_head(self) -> None:
        if not self._head_is_stale:
            return
        labeled, labels = self._labeled_features()
        pool = self.data.splits["unlabeled"]
        limit = min(max(MIN_POOL_ROWS, POOL_ROWS_PER_CLASS * self.task.num_outputs), MAX_HEAD_ROWS)
        pool = pool[heads.sample(len(pool), limit, random_stream(self.seed, Stream.TUNED_HEADS))]
        features = heads.Features(labeled, self._encode(pool) if len(pool) else labeled[:0])
        untuned = None if self.untuned_accuracy.isnan() else float(self.untuned_accuracy)
        self._set_head(heads.fit_tuned_head(features, labels, untuned, self.seed))
        self._head_is_stale = False

    def _labeled_features(self) -> tuple[Tensor, heads.Labels]:
        rows = self.data.splits["labeled"]
        units = torch.from_numpy(self.data.units[rows.numpy()])
        is_guessed = torch.isin(rows, self.data.guessed_rows)
        labels = heads.Labels(self.data.targets[rows], self.task.num_outputs, units, is_guessed)
        rng = random_stream(self.seed, Stream.TUNED_HEADS)
        kept = heads.balanced_sample(labels, MAX_HEAD_ROWS, rng)
        return self._encode(rows[kept]), labels.take(kept)

    def _encode(self, rows: Tensor) -> Tensor:
        return self.predictor.on_rows(self.data, rows).features.cpu()

    def _set_head(self, head: heads.MixedHead) -> None:
        distributed.copy_from_first_rank(head.to(self.device).buffers())
        for network in (self.network, self.average.network):
            network.head.load_state_dict(head.state_dict())


def _count_weights(module: nn.Module) -> int:
    return sum(weight.numel() for weight in module.parameters())
