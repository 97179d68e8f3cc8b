"""The passes of one training step, each computed when it is first asked for."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ssl_lightning.batch import Batch, Outputs

ROW_MULTIPLE = 16  # few distinct batch shapes keep the CPU's kernel cache and heap small


class Step:
    """Gives ``step["weak"]``, ``step["strong"]`` and so on: the :class:`Outputs` of a view of the pool rows.

    The labeled rows and all ``gradient_views`` share one pass in training mode. Any other view
    gets a pass of its own, in evaluation mode and without gradients.
    """

    def __init__(
        self,
        batch: Batch,
        labeled_view: Tensor,
        gradient_views: Sequence[str],
        make_view: Callable[[str, Batch], Tensor],
        learn: Callable[[Tensor], Outputs],
        look: Callable[[str, Tensor], Outputs],
    ) -> None:
        self.batch, self._labeled_view, self._gradient_views = batch, labeled_view, gradient_views
        self._make_view, self._learn, self._look = make_view, learn, look
        self._outputs: dict[str, Outputs] = {}

    def __getitem__(self, view: str) -> Outputs:
        if view == "labeled" or view in self._gradient_views:
            self.learn()
        elif view not in self._outputs:
            self._outputs[view] = self._look(view, self._make_view(view, self.batch))
        return self._outputs[view]

    @torch.enable_grad()
    def learn(self, weight: Tensor | None = None) -> None:
        """Run the pass with gradients, once. Given ``weight``, rows of weight 0 get zeros instead."""
        if "labeled" in self._outputs:
            return
        batch, size = self.batch, len(self.batch.rows)
        kept = None if weight is None else _kept_rows(weight)
        if kept is not None:
            paraphrases = None if batch.paraphrases is None else batch.paraphrases[kept]
            batch = batch._replace(unlabeled=batch.unlabeled[kept], rows=batch.rows[kept], paraphrases=paraphrases)
        views = [self._make_view(name, batch) if len(batch.rows) else batch.unlabeled for name in self._gradient_views]
        inputs = [self._labeled_view, *views]
        sizes = [len(part) for part in inputs]
        joint = self._learn(torch.cat(inputs))
        labeled, *parts = map(Outputs, joint.features.split(sizes), joint.logits.split(sizes))
        if kept is not None:
            parts = [Outputs(*(x.new_zeros(size, x.shape[1]).index_copy(0, kept, x) for x in part)) for part in parts]
        self._outputs.update(zip(self._gradient_views, parts, strict=True), labeled=labeled)


def _kept_rows(weight: Tensor) -> Tensor:
    rejected = weight == 0
    count = -(-int((~rejected).sum()) // ROW_MULTIPLE) * ROW_MULTIPLE
    return rejected.argsort(stable=True)[:count]
