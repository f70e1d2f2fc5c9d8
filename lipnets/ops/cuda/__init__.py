"""The `cuda` back end: the kernels in src/, compiled for this machine's GPUs and checked on each."""

import ctypes
import re
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Any

import jax

from lipnets.ops import ffi, mends, self_check
from lipnets.ops.backend import Backend, UnavailableError
from lipnets.ops.cuda import nvrtc
from lipnets.ops.cuda.launches import Kernels

TARGET = "lipnets_cuda_launch"
DRIVER = "libcuda.so.1"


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
        _prepare(devices)
    except UnavailableError as error:
        return f"The CUDA kernels are not available: {error}"
    # The check also loads every kernel on every device. Loading one later, while another device waits in a
    # collective, can hang both. With these limits a small problem takes the paths of a large one:
    # it is split among blocks, and each of them gets several parts.
    probe = Kernels(TARGET, partial_sums=50_000, full_grid=24).backend()
    with ThreadPoolExecutor(len(devices)) as pool:
        faults = list(pool.map(partial(self_check.find_fault, probe), devices))
    for device, fault in zip(devices, faults, strict=True):
        if fault:
            return (
                f"The CUDA kernels failed their check on {device.device_kind} number {device.id}: {fault}. "
                "If other programs fill its memory, choose a free GPU with CUDA_VISIBLE_DEVICES. If later "
                "GPU work fails too, run: export LIPNETS_BACKEND=xla. For a report to send us, run in a "
                f"checkout: {mends.python('benchmarks/gpu_check.py')}"
            )
    return Kernels(TARGET).backend()


def _devices() -> list[Any]:
    """This process's own: the check must not wait for other hosts."""
    try:
        return jax.local_devices(backend="cuda")
    except RuntimeError:
        return []


def _prepare(devices: list[Any]) -> None:
    try:
        launcher = ffi.load_library("_cuda_launcher")
    except OSError as error:
        raise UnavailableError(f"{error}. With g++ installed, run: CUDAARCHS= {mends.rebuild()}") from error
    launcher.lipnets_cuda_open_driver.restype = ctypes.c_char_p
    if fault := launcher.lipnets_cuda_open_driver(DRIVER.encode()):
        raise UnavailableError(f"{fault.decode()}. Install NVIDIA's driver, then run: sudo ldconfig")
    major = _cuda_major(devices[0])
    try:
        compiler = nvrtc.Compiler(major)
        images = {each: compiler.kernels(each) for each in set(map(_capability, devices))}
    except OSError as error:
        package = "nvidia-cuda-nvrtc-cu12" if major == 12 else f"nvidia-cuda-nvrtc=={major}.*"
        command = mends.python("-m", "pip", "install", "--force-reinstall", package)
        raise UnavailableError(f"{error}. Run: {command}") from error
    except nvrtc.CompileError as error:
        raise UnavailableError(f"{error}. Run: {mends.install_jax(12)}") from error
    for capability, image in images.items():
        launcher.lipnets_cuda_set_image(capability, image, ctypes.c_size_t(len(image)))
    _register(launcher)


def _cuda_major(device: Any) -> int:
    """JAX names its CUDA 12.9 as "cuda 12090"."""
    return int(re.findall(r"cuda (\d+)", device.client.platform_version)[0]) // 1000


def _capability(device: Any) -> int:
    return int(device.compute_capability.replace(".", ""))


def _register(launcher: ctypes.CDLL) -> None:
    jax.ffi.register_ffi_target(TARGET, jax.ffi.pycapsule(getattr(launcher, TARGET)), platform="CUDA")
