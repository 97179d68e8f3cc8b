import pytest
import torch
from sklearn.decomposition import TruncatedSVD

from ssl_lightning.encoders.normaliser import MIN_EXACT_ROWS, _principal_axes


@pytest.mark.parametrize("count", [MIN_EXACT_ROWS - 1, MIN_EXACT_ROWS])
def test_estimated_and_exact_axes_are_scikit_learns(count):
    rows = torch.randn(count, 6, generator=torch.Generator().manual_seed(0))
    rows *= torch.tensor([0.01, 9, 0.01, 1, 3, 0.01])
    reference = TruncatedSVD(3, algorithm="arpack", random_state=0).fit(rows.numpy())
    singular_values, axes = _principal_axes(rows, rank=3)
    assert singular_values.tolist() == pytest.approx(reference.singular_values_, rel=1e-3)
    cosines = (axes.T * torch.tensor(reference.components_.copy())).sum(dim=1)
    assert cosines.abs().tolist() == pytest.approx([1, 1, 1], abs=1e-2)
