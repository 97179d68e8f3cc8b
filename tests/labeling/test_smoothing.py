import pytest
import torch
from kit import Blobs, trainer

from ssl_lightning import Supervised
from ssl_lightning.core.batch import Outputs
from ssl_lightning.labeling import scoring, smoothing
from ssl_lightning.labeling.pool import prepared_pool
from ssl_lightning.labeling.smoothing import ANCHOR_SHARE, Anchors


@pytest.mark.parametrize("width", [4, 200])
def test_a_row_moves_towards_the_logits_of_its_own_cluster(width):
    clusters = torch.arange(401) % 4
    features = torch.eye(width)[clusters] + 0.01 * torch.randn(401, width)
    logits = torch.eye(4)[clusters]  # the same within a cluster, so diffusion leaves them
    anchors = Anchors(Outputs(features[:203], logits[:203]))
    torch.testing.assert_close(anchors.logits, logits[:203])

    own = torch.randn(198, 4)
    expected = (1 - ANCHOR_SHARE) * own + ANCHOR_SHARE * logits[203:]
    torch.testing.assert_close(anchors.smooth(Outputs(7 * features[203:], own)), expected)


def test_a_pool_beyond_the_anchors_keeps_its_labels_and_its_errors_rank_low(monkeypatch):
    monkeypatch.setattr(smoothing, "ANCHORS", 200)
    monkeypatch.setattr(scoring, "BLOCK_ROWS", 150)
    model, data = Supervised(), Blobs(pool=600, spread=3)
    trainer(20).fit(model, data)
    rows = torch.from_numpy(data.rows_to_label())
    labels, scores, _ = scoring.score_rows(prepared_pool(model.eval(), data), rows)

    assert labels.tolist() == model.predictor.on_rows(data.prepared, rows).logits.argmax(1).tolist()
    is_wrong = (labels != data.pool_truth.numpy())[scores.argsort()]
    assert is_wrong[:300].sum() > 3 * is_wrong[300:].sum()
