"""Whole steps of ``fit`` beside the standard recipe, on WRN-28-2 with 64 + 448 rows.

python -m benchmarks.speed [--float32]

Each row has a process of its own. To leave a newer CPU only AVX2, pass --float32 and set
ONEDNN_MAX_CPU_ISA=AVX2 ATEN_CPU_CAPABILITY=avx2 MKL_ENABLE_INSTRUCTIONS=AVX2.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from lightning.pytorch import Callback, Trainer
from PIL import Image
from torch.utils.flop_counter import FlopCounterMode

from benchmarks import standard
from benchmarks.common import print_machine, print_table, seconds, seconds_once
from benchmarks.data import DATA
from ssl_lightning import FixMatch, Outputs, PseudoLabels, Step, reuse_freed_memory
from ssl_lightning.augment import ImageViews
from ssl_lightning.callbacks import History, PabLO
from ssl_lightning.cli.parsing import build
from ssl_lightning.datamodules import TensorDataModule
from ssl_lightning.runtime import devices
from ssl_lightning.selection.confidence import CorrectedConfidence, PaperConfidence
from ssl_lightning.selection.thresholds import estimate_thresholds

DEVICE = devices.best_device()
ON_GPU = DEVICE.type == "cuda"
STEPS = 1001 if ON_GPU else 4
PUBLISHED_REFIT_EVERY = 100
REFIT_EVERY = PUBLISHED_REFIT_EVERY if ON_GPU else 1
ACCEPTED = 320  # 70% of 448, filled up to a multiple of 16


def accept_share(pseudo: PseudoLabels, share: float) -> PseudoLabels:
    """An untrained model accepts nothing, so the rate is set; everything else runs as usual."""
    position = torch.arange(len(pseudo.weight), device=pseudo.weight.device)
    return pseudo._replace(weight=(position < share * len(position)).float())


class FixMatchAtRate(FixMatch):
    """FixMatch that accepts a fixed ``share`` of each batch."""

    capturable = True

    def __init__(self, share: float = 0.7, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.share = share

    def propose(self, step: Step) -> PseudoLabels:
        """FixMatch's labels, at the fixed rate."""
        return accept_share(super().propose(step), self.share)


class PabLOAtRate(PabLO):
    """PabLO that accepts a fixed ``share`` of each batch, and times its refits."""

    capturable = True

    def __init__(self, share: float = 0.7, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.share = share
        self.refit_seconds = 0.0

    def propose(self, step: Step) -> PseudoLabels:
        """PabLO's labels, at the fixed rate."""
        return accept_share(super().propose(step), self.share)

    def refit(self, module: Any) -> None:
        """As PabLO's, timed."""
        start = time.perf_counter()
        super().refit(module)
        self.refit_seconds += time.perf_counter() - start


class WarmUp(Callback):
    """Restarts the clock once the first refits have compiled their pass over the pool."""

    capturable = True

    def __init__(self, history: History) -> None:
        self.history = history

    def on_train_batch_start(self, trainer: Trainer, *_: Any) -> None:
        """Drop what was timed before the second refit had ended."""
        if ON_GPU and trainer.global_step == 2 * REFIT_EVERY + 1:
            self.history.timed_seconds = 0.0
            self.history.timed_steps = 0


class NoiseImages(TensorDataModule):
    """Stands in where there is no copy of CIFAR-10; a step costs the same."""

    def __init__(self) -> None:
        images = torch.randint(0, 256, (52_250, 3, 32, 32), dtype=torch.uint8)
        labels = torch.arange(2250) % 10
        super().__init__(
            images[:2250],
            labels,
            images[2250:],
            test=(255 - images[:10], labels[:10]),
            num_cal=1000,
            num_th=1000,
        )


def our_step(*options: str) -> float:
    """The seconds of one step of the CIFAR-10 recipe with these options."""
    with tempfile.TemporaryDirectory() as folder:
        data = ["--recipe=cifar10", f"--data.source={DATA / 'cifar10'}"]
        if not (DATA / "cifar10").exists():
            data = [
                "--data=benchmarks.speed.NoiseImages",
                "--model=FixMatch",
                "--model.encoder=wrn-28-2",
            ]
        settings = [
            f"--out={folder}",
            "--trainer.enable_progress_bar=false",
            f"--trainer.max_steps={STEPS}",
            "--trainer.limit_val_batches=0",
            f"--model.compile_step={ON_GPU}",
        ]
        cli = build("fit", [*data, *settings, *options])
        cli.trainer.callbacks.append(WarmUp(cli.history))
        cli.trainer.fit(cli.model, cli.datamodule)
    # On a CPU, 100 steps between refits would take too long. Labeling the pool costs the same per
    # step at any interval, so only the refit on cal and th is spread over the published interval.
    refits = sum(getattr(callback, "refit_seconds", 0) for callback in cli.trainer.callbacks)
    excess = refits * (1 - REFIT_EVERY / PUBLISHED_REFIT_EVERY)
    return (cli.history.timed_seconds - excess) / cli.history.timed_steps


class Measured(NamedTuple):
    """The seconds of a step, and the most RAM that its process held."""

    seconds: float
    gigabytes: float


def measure(module: str, *options: str) -> Measured:
    """Run a module that prints the seconds of a step last."""
    command = [sys.executable, "-m", module, *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), command)
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    return Measured(float(output.split()[-1]), usage.ru_maxrss * bytes_per_unit / 1e9)


def step_flops(with_gradients: int, without: int = 0) -> int:
    """The operations of a step's convolutions and head, on so many images."""
    network = standard.wrn_28_2()
    with FlopCounterMode(display=False) as counter:
        logits = network(torch.zeros(1, 3, standard.SIDE, standard.SIDE))
        forward = counter.get_total_flops()
        logits.sum().backward()
    return with_gradients * counter.get_total_flops() + without * forward


def peak_flops(dtype: torch.dtype) -> float:
    """The operations a second of a large matrix product, at its best."""
    size = 8192 if ON_GPU else 2048
    matrix = torch.randn(size, size, dtype=dtype, device=DEVICE)
    # A 1x1 convolution is the same product by another library, which some CPUs suit far better.
    pixels = matrix.view(size // 64, 8, 8, size).permute(0, 3, 1, 2)
    products = [lambda: matrix @ matrix, lambda: F.conv2d(pixels, matrix[:, :, None, None])]
    return 2 * size**3 / min(seconds_once(product) for product in products for _ in range(8))


def steps(dtype: torch.dtype, peaks: dict[torch.dtype, float]) -> Iterator[list]:
    """The rows of the table of whole steps, with ours in ``dtype``."""
    length = ["--steps=200", "--warmup=20", "--workers=4"] if ON_GPU else ["--steps=3"]
    baseline = measure("benchmarks.standard", *length)

    def row(name: str, step: Measured, flops: int, dtype: torch.dtype = dtype) -> list:
        times_faster = f"{baseline.seconds / step.seconds:.2f}"
        share = f"{flops / step.seconds / peaks[dtype]:.0%}"
        return [name, f"{step.seconds:.4g}", times_faster, flops // 10**9, share, step.gigabytes]

    def ours(*options: str) -> Measured:
        precision = f"--model.mixed_precision={dtype == torch.bfloat16}"
        return measure("benchmarks.speed", "--only", precision, *options)

    joint = step_flops(standard.LABELED + 2 * standard.UNLABELED)
    every_row = step_flops(standard.LABELED + standard.UNLABELED, standard.UNLABELED)
    most_rows = step_flops(standard.LABELED + ACCEPTED, standard.UNLABELED)
    if ON_GPU:  # which leaves no rejected row out
        most_rows = every_row

    yield row("The standard recipe", baseline, joint, torch.float32)
    if dtype == torch.bfloat16:
        in_bf16 = measure("benchmarks.standard", *length, "--bf16")
        yield row("The same in bf16 and channels-last", in_bf16, joint)
    yield row("FixMatch", ours(), joint)
    own_pass = "--model.weak_pass=eval"
    all_accepted = ours(own_pass, "--model.threshold=0")
    yield row("FixMatch, weak_pass eval, every row accepted", all_accepted, every_row)
    most_accepted = ours(own_pass, "--model=benchmarks.speed.FixMatchAtRate")
    yield row("FixMatch, weak_pass eval, 70% accepted", most_accepted, most_rows)
    pablo = [
        "--trainer.callbacks+=benchmarks.speed.PabLOAtRate",
        f"--trainer.callbacks.every={REFIT_EVERY}",
    ]
    yield row("FixMatch + PabLO, 70% accepted", ours(*pablo), most_rows)


def refit_seconds() -> tuple[float, float]:
    """Fitting ``g`` and ``t`` on 1,000 samples each: the paper's ``g``, and ours."""
    labels = torch.arange(2000, device=DEVICE) % 10
    class_means = torch.randn(10, 128, device=DEVICE)
    features = class_means[labels] + 4 * torch.randn(2000, 128, device=DEVICE)
    logits = 2 * torch.eye(10, device=DEVICE)[labels] + torch.randn(2000, 10, device=DEVICE)

    def refit(kind: Any) -> None:
        g = kind(128, 10).to(DEVICE)
        g.fit(Outputs(features[:1000], logits[:1000]), labels[:1000], epochs=100)
        with torch.no_grad():
            predicted, scores = g(Outputs(features[1000:], logits[1000:]))
            estimate_thresholds(scores, predicted, labels[1000:], 10, 0.05)

    papers = seconds(lambda: refit(PaperConfidence), repeats=3)
    ours = seconds(lambda: refit(CorrectedConfidence), repeats=3)
    return papers, ours


def view_seconds() -> tuple[float, float, float]:
    """For 448 images on one thread: PIL's two views, its distortions alone, and our two views."""
    pixels = standard.noise_images(448)
    batch = torch.from_numpy(pixels).permute(0, 3, 1, 2).contiguous().to(DEVICE)
    views = ImageViews()

    def with_pil(*transforms: Callable) -> list:
        return [make(Image.fromarray(image)) for image in pixels for make in transforms]

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    ours = seconds(lambda: (views.weak(batch), views.strong(batch)))
    both_views = seconds(lambda: with_pil(standard.WEAK, standard.STRONG))
    distortions = seconds(lambda: with_pil(standard.rand_augment))
    torch.set_num_threads(threads)
    return both_views, distortions, ours


def parts() -> Iterator[list]:
    """The rows of the table of a step's parts."""

    def row(name: str, theirs: float, ours: float) -> list:
        return [name, 1000 * theirs, 1000 * ours, theirs / ours]

    yield row("Fitting g and t, beside the paper's 100 epochs", *refit_seconds())
    both_views, distortions, ours = view_seconds()
    yield row("Weak + strong views of 448 images on one thread, beside PIL", both_views, ours)
    yield row("The same, beside PIL's RandAugment and Cutout alone", distortions, ours)


def main(float32: bool) -> None:
    """Print the matrix product's speed, and both tables."""
    print_machine()
    dtype = torch.float32 if float32 else devices.fastest_dtype(DEVICE)
    peaks = {one: peak_flops(one) for one in (torch.float32, dtype)}
    print_table(["Matrix product", "GFLOP/s"], [[one, peak / 1e9] for one, peak in peaks.items()])
    header = ["Step", "Seconds", "Times faster", "GFLOP", "Share of the peak", "Peak RAM, GB"]
    print_table(header, steps(dtype, peaks))
    print_table(["Part", "Baseline, ms", "Ours, ms", "Times faster"], parts())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Time whole steps beside the standard recipe.")
    parser.add_argument("--float32", action="store_true", help="even where the hardware has bf16")
    parser.add_argument(
        "--only", nargs=argparse.REMAINDER, help="print the seconds of a step with these options"
    )
    arguments = parser.parse_args()
    reuse_freed_memory()  # as the commands do
    if arguments.only is None:
        main(arguments.float32)
    else:
        print(our_step(*arguments.only))
