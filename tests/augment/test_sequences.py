import pytest
import torch
from torch.testing import assert_close

from ssl_lightning import UsageError
from ssl_lightning.augment import AudioViews, FeatureViews, ImageViews, TextViews


def test_text_noise_hides_tokens_but_keeps_markers_and_padding():
    tokens = torch.cat([torch.arange(50), torch.full((10,), -1)]).repeat(400, 1)
    strong = TextViews(drop=0.2).strong(tokens)
    assert ((strong == tokens) | (strong == -1)).all()
    assert (strong[:, [0, 49]] == torch.tensor([0, 49])).all()
    # 20% one by one, and of the rest a run that covers a little under 10% on average.
    assert 0.25 < (strong[:, 1:49] == -1).float().mean() < 0.3
    assert len(strong.unique(dim=0)) == 400


def test_audio_views_keep_each_length_and_differ_between_rows():
    clips = torch.sin(torch.arange(4000) / 5).repeat(16, 1)
    clips[::2, 1500:] = torch.nan
    for view in (AudioViews().weak, AudioViews().strong):
        assert torch.equal(view(clips).isnan(), clips.isnan())
        assert len(view(clips).nan_to_num().unique(dim=0)) > 14


def test_long_clips_are_cropped_and_silence_stays_finite():
    assert AudioViews(max_samples=1000).weak(torch.rand(2, 4000)).shape == (2, 1000)
    assert AudioViews().strong(torch.zeros(2, 4000)).isfinite().all()


def test_weak_audio_does_not_depend_on_the_padding():
    clip, results = torch.rand(1, 1000), []
    for width in (0, 700):
        torch.manual_seed(1)
        results.append(
            AudioViews().weak(torch.nn.functional.pad(clip, (0, width), value=torch.nan))[:, :1000]
        )
    assert torch.equal(*results)


def test_feature_dropout_keeps_the_mean():
    strong = FeatureViews(0.75).strong(torch.ones(200, 200))
    assert strong.unique().tolist() == [0, 4]
    assert abs(strong.mean() - 1) < 0.03


def test_feature_dropout_draws_for_each_feature_of_any_shape():
    kept = FeatureViews().strong(torch.ones(4001, 13)) > 0
    assert_close(kept.float().mean(dim=0), torch.full((13,), 0.5), atol=0.04, rtol=0)
    assert_close(kept.float().T.corrcoef(), torch.eye(13), atol=0.07, rtol=0)


@pytest.mark.parametrize(
    ("views", "name", "value"),
    [
        (ImageViews, "shift", 4),  # as pixels
        (ImageViews, "operations", -1),
        (TextViews, "drop", 20),  # as a percentage
        (FeatureViews, "dropout", 1),
        (AudioViews, "max_samples", 0),
    ],
)
def test_a_setting_out_of_range_is_refused_by_name(views, name, value):
    with pytest.raises(UsageError, match=f"{name} is {value}"):
        views(**{name: value})
