"""The stronger encoder that each default one is compared with, and what it costs."""

from dataclasses import dataclass
from pathlib import Path

from ssl_lightning.encoders.defaults import DEFAULT_ENCODERS
from ssl_lightning.encoders.hub_files import downloaded_file

DEFAULT_BUDGET = 10.0  # minutes


@dataclass(frozen=True)
class Candidate:
    """A dearer encoder that a run may take in the place of the default one.

    Attributes:
        name: As ``load_encoder`` takes it.
        repository: The model that it needs besides the default one.
        megabytes: The size of that model's weights.
        seconds_per_unit: The time for one image, one token or one second of sound, on two CPU
            cores in 8 bits. It is a constant, so that no choice depends on the clock.
        expected_gain: Its usual gain over the default, as a share of balanced accuracy. The labels
            move this figure as far as their number allows.
    """

    name: str
    repository: str
    megabytes: int
    seconds_per_unit: float
    expected_gain: float

    def is_downloaded(self) -> bool:
        """Whether its weights are on this machine."""
        if Path(self.repository).is_dir():
            return True
        return downloaded_file(self.repository, "model.safetensors") is not None


SIGLIP = "google/siglip-base-patch16-224"
MPNET = "sentence-transformers/all-mpnet-base-v2"
WHISPER = "openai/whisper-small"

# By the name of the default. The multilingual encoder has none, so other languages keep it.
CANDIDATES = {
    # SigLIP knows things and reads class names; DINOv2 knows textures.
    DEFAULT_ENCODERS["image"]: Candidate(
        f"{DEFAULT_ENCODERS['image']}+{SIGLIP}",
        SIGLIP,
        megabytes=813,
        seconds_per_unit=0.04,
        expected_gain=0.04,
    ),
    # The last layer knows the topic, and the middle one the wording.
    DEFAULT_ENCODERS["text"]: Candidate(
        f"{MPNET}@6,12", MPNET, megabytes=438, seconds_per_unit=0.00014, expected_gain=0.04
    ),
    # The default's upper layers know the words. These lower ones know the voice.
    DEFAULT_ENCODERS["audio"]: Candidate(
        f"{WHISPER}@3,4,5", WHISPER, megabytes=967, seconds_per_unit=0.004, expected_gain=0.0
    ),
}
