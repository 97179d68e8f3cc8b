"""Fitting the mixed head."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from ssl_lightning.errors import UsageError, require
from ssl_lightning.runtime.seeds import Stream, random_stream
from ssl_lightning.selection.heads.committee import NOTHING, Committee, solving
from ssl_lightning.selection.heads.inputs import Features, Labels
from ssl_lightning.selection.heads.network import MixedHead
from ssl_lightning.selection.heads.sampling import balanced_sample, draw_folds

MAX_LABELED_ROWS = 100_000


class Fitted(NamedTuple):
    """What :func:`fit_heads` returns.

    ``out_of_fold`` chose the mix, so it flatters it a little. :func:`cross_validate` does not.
    """

    head: MixedHead
    weights: dict[str, float]  # each head's share of the mix
    held_out: Tensor  # (J,) positions of the labeled rows that cross-validation tested
    out_of_fold: Tensor  # (J, C) their logits, or (J, 1) their values


def fit_heads(blocks: Sequence[Features], labels: Labels, seed: int = 0) -> Fitted:
    """Fit labels-only and self-trained heads, mix them by cross-validation, and calibrate the mix.

    It runs on the CPU, and reads a sample of at most 10,000 pool rows and 100,000 labeled ones.

    Args:
        blocks: The features of one encoder, or of several to join.
        labels: There may be none, if a block has ``class_vectors``.
        seed: Of the folds and the samples.

    Returns:
        Its ``head`` takes the blocks' features side by side.

    Example:
        >>> import torch
        >>> rows = torch.randn(200, 8, generator=torch.Generator().manual_seed(0))
        >>> classes = torch.arange(200) % 2
        >>> rows[:, 0] += 10 * classes
        >>> fitted = fit_heads([Features(rows[:10], rows[10:])], Labels(classes[:10], 2))
        >>> torch.equal(fitted.head(rows).argmax(dim=1), classes)
        True
    """
    return HeadFitter(blocks, labels, seed).fit()


class HeadFitter:
    """:func:`fit_heads` in steps, so that cross-validation and the baseline can reuse its fits.

    Attributes:
        kept: The positions of the labeled rows that it reads.
        committee: On those rows.
    """

    @solving()
    def __init__(self, blocks: Sequence[Features], labels: Labels, seed: int) -> None:
        check_inputs(blocks, labels)
        rng = random_stream(seed, Stream.HEAD_FOLDS)
        self.kept = balanced_sample(labels, MAX_LABELED_ROWS, rng)
        sample = labels.take(self.kept)
        blocks = [block.take(self.kept) for block in blocks]
        self.committee = Committee(blocks, sample, draw_folds(sample, rng), seed)
        # The sample is more even than the labels are.
        self._thinning = ((labels.class_counts() + 1) / (sample.class_counts() + 1)).log()

    @solving()
    def fit(self, reads_pool: bool = True) -> Fitted:
        """Mix all heads, or only those that draw no pseudo-label."""
        committee = self.committee
        committee.fit([NOTHING, *committee.inner_fits([NOTHING])])
        rows, evidence = committee.evidence(NOTHING)
        mix = committee.mix(evidence, reads_pool)
        out_of_fold = mix(evidence.scores, evidence.familiarity)
        head = committee.deliver(mix._replace(bias=mix.bias + self._thinning))
        names = (head.name for head in committee.heads)
        shares = dict(zip(names, mix.shares.tolist(), strict=True))
        return Fitted(head, shares, self.kept[rows], out_of_fold)


def check_inputs(blocks: Sequence[Features], labels: Labels) -> None:
    """Refuse blocks and labels that do not belong together, or hold nothing to learn from."""
    sizes = [len(block.labeled) for block in blocks]
    require(set(sizes) == {len(labels)}, "The labeled rows' count", sizes, f"{len(labels)} in each")
    names = [block.class_vectors for block in blocks if block.class_vectors is not None]
    for count in map(len, names):
        require(count == labels.num_classes, "The class vectors' count", count, "that of classes")
    if not len(labels) and not (names and all(len(block.pool) for block in blocks)):
        raise UsageError("There are no labels. Give some, or class vectors and a pool.")
