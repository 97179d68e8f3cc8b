"""What each kind of device needs to run fast and repeatably."""

import ctypes
import platform

import numpy as np
import torch

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
_SEED_AT_IMPORT = torch.initial_seed()


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def device_name(device: torch.device) -> str:
    return (
        torch.cuda.get_device_name(device) if device.type == "cuda" else f"{platform.machine()} {device.type.upper()}"
    )


def fastest_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware has instructions for it; emulated, it is slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


def reuse_freed_memory() -> None:
    """Stop glibc from returning each large tensor to the kernel, and faulting it in again next step."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        for size in (2**25, 2**28):  # older versions refuse the larger one
            libc.mallopt(_M_MMAP_THRESHOLD, size)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def callers_seed(otherwise: int) -> int:
    """The seed that ``seed_everything`` or ``torch.manual_seed`` last set. Unseeded, torch has 64 random bits."""
    seed = torch.initial_seed()
    return seed if seed < 2**32 or seed != _SEED_AT_IMPORT else otherwise


class GeneratorStates:
    """A copy of the generators that :func:`reseed` changes."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._on_cpu = torch.get_rng_state()
        self._on_device = None if device.type == "cpu" else torch.get_device_module(device).get_rng_state(device)

    def restore(self) -> None:
        torch.set_rng_state(self._on_cpu)
        if self._on_device is not None:
            torch.get_device_module(self._device).set_rng_state(self._on_device, self._device)


def reseed(device: torch.device, *keys: int) -> None:
    """Make torch's next draws a function of ``keys``, so that a resumed run repeats them."""
    seed = int(np.random.SeedSequence(keys).generate_state(1)[0])
    torch.default_generator.manual_seed(seed)  # torch.manual_seed visits every backend, slowly
    if device.type != "cpu":
        torch.get_device_module(device).manual_seed(seed)
