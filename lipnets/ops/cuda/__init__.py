"""The `cuda` back end: the kernels in src/, compiled for this machine's GPUs and checked on each."""

import ctypes
import os
import re
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

import jax

from lipnets.ops import ffi, remedies, self_check
from lipnets.ops.backend import Backend, UnavailableError
from lipnets.ops.cuda import nvrtc, passed_checks
from lipnets.ops.cuda.launches import Kernels

TARGET = "lipnets_cuda_launch"
DRIVER = "libcuda.so.1"
LEAST_CAPABILITY = 70  # the first with __match_any_sync


def load() -> Backend:
    outcome = _outcome()
    if isinstance(outcome, str):
        raise UnavailableError(outcome)
    return outcome


@cache
def _outcome() -> Backend | str:
    """The back end, or why there is none. It is settled once, so that a run reports what it ran on."""
    devices = _devices()
    if not devices:
        return "The CUDA kernels need an NVIDIA GPU, and JAX sees none."
    try:
        images = _prepare(devices)
    except UnavailableError as error:
        return f"The CUDA kernels are not available: {error}"
    records = passed_checks.records(devices, [images[_capability(device)] for device in devices])
    with ThreadPoolExecutor(len(devices)) as pool:
        faults = list(pool.map(_check, devices, records))
    for device, fault in zip(devices, faults, strict=True):
        if fault:
            return (
                f"The CUDA kernels failed their check on {device.device_kind} number {device.id}: {fault}. "
                "If other programs fill its memory, choose a free GPU with CUDA_VISIBLE_DEVICES. If later "
                "GPU work fails too, run: export LIPNETS_BACKEND=xla. For a report to send us, run in a "
                f"checkout: {remedies.python('benchmarks/gpu_check.py')}"
            )
    return Kernels(TARGET).backend()


def _check(device: Any, record: Path | None) -> str | None:
    """Loads every kernel either way: loading one while another device waits in a collective can hang both."""
    if record and os.path.exists(record) and _loads(device):
        return None
    # With these limits a small problem takes the paths of a large one: it is split among blocks, and each of
    # them gets several parts.
    fault = self_check.find_fault(Kernels(TARGET, partial_sums=50_000, full_grid=24).backend(), device)
    if record and not fault:
        passed_checks.remember(record)
    return fault


def _loads(device: Any) -> bool:
    try:
        with jax.default_device(device):
            jax.block_until_ready(jax.jit(lambda: Kernels(TARGET).load(nvrtc.kernel_names()))())
    except jax.errors.JaxRuntimeError:  # the check names the cause
        return False
    return True


def _devices() -> list[Any]:
    """This process's own: the check must not wait for other hosts."""
    try:
        return jax.local_devices(backend="cuda")
    except RuntimeError:
        return []


def _prepare(devices: list[Any]) -> dict[int, bytes]:
    """Hands the launcher the compiled kernels, and returns them by compute capability."""
    if (oldest := min(map(_capability, devices))) < LEAST_CAPABILITY:
        raise UnavailableError(
            f"they need compute capability {LEAST_CAPABILITY / 10} (a V100 or T4) or later, and a GPU here "
            f"has {oldest / 10}. No install changes that. If there is a newer GPU, choose it with "
            "CUDA_VISIBLE_DEVICES."
        )
    try:
        launcher = ffi.load_library("_cuda_launcher")
    except OSError as error:
        raise UnavailableError(f"{error}. With g++ installed, run: {remedies.rebuild()}") from error
    launcher.lipnets_cuda_open_driver.restype = ctypes.c_char_p
    if fault := launcher.lipnets_cuda_open_driver(DRIVER.encode()):
        raise UnavailableError(f"{fault.decode()}. Install NVIDIA's driver, then run: sudo ldconfig")
    major = _cuda_major(devices[0])
    try:
        compiler = nvrtc.Compiler(major)
        images = {each: compiler.kernels(each) for each in set(map(_capability, devices))}
    except OSError as error:
        package = "nvidia-cuda-nvrtc-cu12" if major == 12 else f"nvidia-cuda-nvrtc=={major}.*"
        command = remedies.python("-m", "pip", "install", "--force-reinstall", package)
        raise UnavailableError(f"{error}. Run: {command}") from error
    except nvrtc.CompileError as error:
        mend = f"Run: {remedies.install_jax(12)}" if major > 12 else "Please report this."
        raise UnavailableError(f"{error}. {mend}") from error
    for capability, image in images.items():
        launcher.lipnets_cuda_set_image(capability, image, ctypes.c_size_t(len(image)))
    _register(launcher)
    return images


def _cuda_major(device: Any) -> int:
    """JAX names its CUDA 12.9 as "cuda 12090"."""
    return int(re.findall(r"cuda (\d+)", device.client.platform_version)[0]) // 1000


def _capability(device: Any) -> int:
    return int(device.compute_capability.replace(".", ""))


def _register(launcher: ctypes.CDLL) -> None:
    jax.ffi.register_ffi_target(TARGET, jax.ffi.pycapsule(getattr(launcher, TARGET)), platform="CUDA")
