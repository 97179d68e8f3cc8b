import io
import struct

import av
import numpy as np
import pillow_heif
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from ssl_lightning.datamodules.readers import media
from ssl_lightning.datamodules.readers.media import decode_audio, decode_image
from ssl_lightning.errors import UsageError


def encode(image, format="PNG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def record(samples, rate, format="WAV", subtype=None):
    file = io.BytesIO()
    soundfile.write(file, samples, rate, subtype, format=format)
    return file.getvalue()


def tone(rate):
    return 0.5 * np.sin(2 * np.pi * 440 * np.arange(rate // 2) / rate)


def noise(height, width):
    return np.random.default_rng(0).integers(0, 256, (height, width, 3), dtype=np.uint8)


@pytest.mark.parametrize(
    ("mode", "colour", "format", "expected"),
    [
        ("RGB", (10, 20, 30), "BMP", (10, 20, 30)),
        ("L", 77, "PNG", (77, 77, 77)),
        ("1", 1, "PNG", (255, 255, 255)),
        ("P", (10, 20, 30), "GIF", (10, 20, 30)),
        ("RGBA", (0, 0, 0, 0), "PNG", (255, 255, 255)),
        ("LA", (0, 51), "PNG", (204, 204, 204)),
        ("CMYK", (255, 0, 0, 0), "JPEG", (0, 255, 255)),
        ("I;16", 100 * 257, "PNG", (100, 100, 100)),
        ("I;16B", 100 * 257, "TIFF", (100, 100, 100)),
        ("I", 100 * 257, "TIFF", (100, 100, 100)),
        ("F", 0.2, "TIFF", (51, 51, 51)),
    ],
)
def test_every_colour_mode_gives_rgb(mode, colour, format, expected):
    pixels = decode_image(encode(Image.new(mode, (40, 30), colour), format), 10, 8)
    assert (pixels.shape, pixels.dtype) == ((8, 8, 3), np.uint8)
    assert (pixels == expected).all()


@pytest.mark.parametrize("format", ["PNG", "TIFF"])
def test_camera_rotation_is_applied(format):
    upright, exif = noise(12, 8), Image.Exif()
    exif[0x0112] = 6  # "turn clockwise to view"
    pixels = decode_image(encode(Image.fromarray(np.rot90(upright)), format, exif=exif), 8, 8)
    np.testing.assert_array_equal(pixels, upright[2:10])


def test_the_result_is_that_of_resizing_then_cropping():
    image = Image.fromarray(noise(30, 91))
    expected = np.asarray(image.resize((48, 16), Image.Resampling.BILINEAR))[2:14, 18:30]
    np.testing.assert_allclose(
        decode_image(encode(image), 16, 12, "bilinear").astype(int), expected, atol=1
    )


def test_a_thin_image_is_not_enlarged_whole():
    assert (decode_image(encode(Image.new("L", (200_000, 1), 9)), 224, 224) == 9).all()


@pytest.mark.parametrize(
    ("rate", "format"), [(8000, "WAV"), (16000, "WAV"), (44100, "FLAC"), (44101, "WAV")]
)
def test_channels_are_averaged_and_resampled(rate, format):
    wave = decode_audio(
        record(np.stack([1.5 * tone(rate), 0.5 * tone(rate)], 1), rate, format), 16000
    )
    assert wave.dtype == np.float32
    assert abs(len(wave) - 8000) <= 1
    np.testing.assert_allclose(wave[100:7900], tone(16000)[100:7900], atol=0.01)


@pytest.mark.parametrize("format", ["MP3", "OGG"])
def test_lossy_audio_keeps_its_pitch(format):
    wave = decode_audio(record(tone(16000), 16000, format), 16000)
    assert np.abs(np.fft.rfft(wave, 16000)).argmax() == 440


@pytest.mark.parametrize(
    "decode", [lambda item: decode_image(item, 8, 8), lambda item: decode_audio(item, 8000)]
)
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "no such file"),
        (b"", "the file is empty"),
        (b"\0\0\0\x18ftypheic", "damaged, or in a format"),
        (encode(Image.fromarray(noise(20, 20)))[:300], "damaged, or in a format"),
    ],
    ids=["missing", "empty", "unsupported", "truncated"],
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, decode, content, cause):
    if content is not None:
        (tmp_path / "bad").write_bytes(content)
    with pytest.raises(UsageError, match=f"bad: {cause}"):
        decode(str(tmp_path / "bad"))


@pytest.mark.parametrize(
    ("samples", "rate", "cause"),
    [
        ([], 8000, "no sound"),
        ([np.nan], 8000, "NaN"),
        ([0.0] * 3601, 1, "over the limit of 3,600 s"),
    ],
)
def test_unusable_sound_is_refused(samples, rate, cause):
    with pytest.raises(UsageError, match=cause):
        decode_audio(record(np.array(samples), rate, subtype="FLOAT"), 8000)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [16_000, 60_000])
def test_too_many_pixels_are_refused_from_the_header(side):
    with pytest.raises(UsageError, match=f"over the limit of {media.MAX_IMAGE_PIXELS:,} pixels"):
        decode_image(f"P5 {side} {side} 255 ".encode(), 8, 8)


def with_ffmpeg(format, codec, frame, rate=None, **stream_settings):
    file = io.BytesIO()
    with av.open(file, "w", format=format) as container:
        stream = container.add_stream(codec, rate, **stream_settings)
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()


@pytest.mark.parametrize(
    ("format", "codec"), [("ipod", "aac"), ("ipod", "alac"), ("adts", "aac"), ("webm", "libopus")]
)
def test_voice_notes_are_read(format, codec):
    frame = av.AudioFrame.from_ndarray(tone(48000)[None].astype(np.float32), "flt", "mono")
    frame.sample_rate = 48000
    wave = decode_audio(with_ffmpeg(format, codec, frame, 48000, layout="mono"), 16000)
    assert 8000 <= len(wave) < 8800  # AAC fills up its last frame
    assert np.abs(np.fft.rfft(wave, 16000)).argmax() == 440


def test_a_flac_that_does_not_state_its_length_is_read_whole():
    content = bytearray(record(tone(16000), 16000, "FLAC"))
    content[21] &= 0xF0  # the 36 bits of the sample count, and the checksum
    content[22:42] = bytes(20)
    np.testing.assert_allclose(decode_audio(bytes(content), 16000), tone(16000), atol=1e-4)


def test_joined_mp3s_are_read_past_the_length_in_the_first_header():
    assert len(decode_audio(3 * record(tone(16000), 16000, "MP3"), 16000)) >= 3 * 8000


def test_a_title_that_is_not_utf8_does_not_spoil_a_recording():
    plain = record(tone(8000), 8000)
    title = "café!".encode("latin-1") + b"\0"
    info = b"INFOINAM" + struct.pack("<I", len(title)) + title
    head, _, samples = plain[8:].partition(b"data")
    body = head + b"LIST" + struct.pack("<I", len(info)) + info + b"data" + samples
    tagged = b"RIFF" + struct.pack("<I", len(body)) + body
    assert np.allclose(decode_audio(tagged, 8000), tone(8000), atol=1e-4)


@given(st.lists(st.sampled_from([-1.0, -0.5, 0.5, 1.0]), min_size=1, max_size=6))
def test_channels_never_cancel(gains):
    wave = decode_audio(record(tone(16000)[:, None] * gains, 16000, subtype="FLOAT"), 16000)
    np.testing.assert_allclose(
        wave, np.sign(gains[0]) * np.abs(gains).mean() * tone(16000), atol=1e-6
    )


def test_a_playlist_that_poses_as_a_recording_opens_no_other_file(tmp_path):
    (tmp_path / "other.wav").write_bytes(record(tone(8000), 8000))
    with pytest.raises(UsageError, match="damaged"):
        decode_audio(b"ffconcat version 1.0\nfile other.wav\n", 8000)


def test_a_phone_photo_is_read_and_turned_once():
    upright = np.zeros((64, 32, 3), np.uint8)
    upright[:32, :, 0] = upright[32:, :, 2] = 200
    exif, file = Image.Exif(), io.BytesIO()
    exif[0x0112] = 6
    pillow_heif.from_bytes("RGB", (64, 32), np.rot90(upright).tobytes()).save(
        file, exif=exif.tobytes(), quality=95
    )
    assert np.abs(decode_image(file.getvalue(), (64, 32), 0).astype(int) - upright).mean() < 5


def test_an_exif_tag_of_the_wrong_type_is_passed_over():
    orientation, resolution_as_text = (
        struct.pack("<HHII", 0x0112, 3, 1, 6),
        struct.pack("<HHI4s", 0x011A, 2, 3, b"72"),
    )
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + orientation + resolution_as_text + bytes(4)
    upright = noise(12, 8)
    for tags, expected in ((exif, upright), (b"Exif\0\0nonsense", np.rot90(upright))):
        file = encode(Image.fromarray(np.rot90(upright)), exif=tags)
        np.testing.assert_array_equal(decode_image(file, expected.shape[:2], 0), expected)


def test_a_large_colour_profile_is_passed_over():
    assert (
        decode_image(encode(Image.new("RGB", (9, 9), (7, 7, 7)), icc_profile=bytes(2**21)), 8, 8)
        == 7
    ).all()


@pytest.mark.parametrize(("ink", "paper"), [(255, 0), (0, 255)])
def test_a_drawing_on_nothing_gets_a_background_that_shows_it(ink, paper):
    drawing = np.dstack([np.full((8, 8), ink, np.uint8), 255 * np.eye(8, dtype=np.uint8)])
    pixels = decode_image(encode(Image.fromarray(drawing)), 8, 8)
    np.testing.assert_array_equal(pixels[..., 0], np.where(np.eye(8), ink, paper))


@pytest.mark.parametrize(("codec", "layout"), [("png", "rgb48be"), ("tiff", "rgb48le")])
def test_twelve_bits_of_colour_in_a_16_bit_file_keep_their_detail(codec, layout):
    picture = noise(8, 8)
    frame = av.VideoFrame.from_ndarray((picture * (4095 / 255)).round().astype(np.uint16), layout)
    file = with_ffmpeg("image2pipe", codec, frame, width=8, height=8, pix_fmt=layout)
    np.testing.assert_array_equal(decode_image(file, 8, 8), picture)
