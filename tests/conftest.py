import hashlib
import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

torch.set_num_threads(1)  # tests run side by side, on tiny tensors
# The first backward pass starts a thread for each device, even for the CUDA that fake tensors
# pretend, and a process with such threads cannot fork workers.
torch.ones(1, requires_grad=True).backward()
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["GLOO_SOCKET_IFNAME"] = "lo" if Path("/sys/class/net/lo").exists() else "lo0"
search_path = [str(Path(__file__).parent / "support"), os.environ.get("PYTHONPATH")]
os.environ["PYTHONPATH"] = os.pathsep.join(
    filter(None, search_path)
)  # an empty entry means the working folder
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def encoders(tmp_path_factory):
    """Folders with tiny, randomly initialised models in the hub's format."""
    from tiny_models import write_all

    return write_all(tmp_path_factory.mktemp("encoders"))


@pytest.fixture
def seeded_audits(monkeypatch):
    """``label`` draws by the digest of a checkpoint, which differs each time that it is fitted."""
    from ssl_lightning.labeling import audit

    def digest_of_step(checkpoint):
        return hashlib.sha256(str(torch.load(checkpoint)["global_step"]).encode()).digest()[:16]

    monkeypatch.setattr(audit, "file_digest", digest_of_step)


@pytest.fixture
def blank_head(monkeypatch):
    """Start the head at zero, so that it has to learn: the class means are accurate already."""
    from ssl_lightning.core import pipelines

    def start_at_zero(head, *_):
        head.weight.zero_()
        head.bias.zero_()

    monkeypatch.setattr(pipelines, "_start_at_class_means", start_at_zero)
