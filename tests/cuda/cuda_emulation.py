"""Runs the `cuda` back end on the CPU: the real launcher and NVRTC's PTX, on the driver in emulation/."""

import contextlib
import ctypes
import hashlib
import shutil
import subprocess
from functools import cache
from pathlib import Path

import filelock
import jax
import jaxlib
import pytest

from lipnets.ops import cuda, ffi
from lipnets.ops.cuda import nvrtc
from lipnets.ops.cuda.launches import Kernels

ROOT = Path(__file__).parents[2]
EMULATION = Path(__file__).parent / "emulation"
CACHE = ROOT / ".pytest_cache" / "cuda"
CUDA_MAJOR = 12  # that of the `dev` extra
FLAGS = "-std=c++17 -O2 -march=native -ftree-vectorize -ffp-contract=off -fno-trapping-math -fno-math-errno"
FLAGS += " -fwrapv -fno-strict-aliasing -fPIC -shared -fno-semantic-interposition -Wall -Werror"


class Counts(ctypes.Structure):
    _fields_ = tuple(
        (name, ctypes.c_int64)
        for name in ("launches", "instructions", "special", "launch_bytes", "block_bytes")
    )


class Settings(ctypes.Structure):
    _fields_ = (
        ("launcher", ctypes.c_void_p),
        ("backwards", ctypes.c_bool),
        ("counting", ctypes.c_bool),
        ("broken_device", ctypes.c_int),
        ("loaded", ctypes.c_int * 8),
        ("counts", Counts),
    )


def capability(device):
    return 990 + device.id  # as in driver.cc


@cache
def compiler():
    try:
        return nvrtc.Compiler(CUDA_MAJOR)
    except OSError as error:
        pytest.skip(f"NVRTC is missing: {error}")


@cache
def ptx():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LIPNETS_CACHE", str(CACHE))
        return compiler().kernels(990)


@cache
def driver():
    """The stand-in's path. It is kept until a source or a flag changes."""
    if not shutil.which("g++"):
        pytest.skip("The emulation of CUDA needs g++.")
    sources = [path.read_bytes() for path in sorted(EMULATION.iterdir())]
    key = hashlib.sha256(repr((sources, FLAGS, jaxlib.__version__)).encode()).hexdigest()[:16]
    CACHE.mkdir(parents=True, exist_ok=True)
    library, fresh = CACHE / f"libcuda-{key}.so", CACHE / "fresh.so"
    with filelock.FileLock(CACHE / "lock"):
        if not library.exists():
            command = ["g++", *FLAGS.split(), "-isystem", jax.ffi.include_dir(), EMULATION / "driver.cc"]
            subprocess.run([*command, "-o", fresh], check=True)
            fresh.rename(library)
    return str(library)


@cache
def launcher():
    compiler()  # where there is none, no launcher is built either
    return ffi.load_library("_cuda_launcher")


@cache
def register():
    """Registers the launcher for the CPU, and returns the emulation's settings."""
    library = ctypes.CDLL(driver())
    state = Settings.in_dll(library, "emulation_settings")
    state.launcher = ctypes.cast(getattr(launcher(), cuda.TARGET), ctypes.c_void_p)
    jax.ffi.register_ffi_target(cuda.TARGET, jax.ffi.pycapsule(library.emulated_launch), platform="cpu")
    assert not launcher().lipnets_cuda_open_driver(driver().encode())
    use(ptx())
    return state


def use(image):
    for device in jax.devices("cpu"):
        launcher().lipnets_cuda_set_image(capability(device), image, ctypes.c_size_t(len(image)))


@cache
def load():
    register()
    return Kernels(cuda.TARGET, partial_sums=2**13, full_grid=8).backend()  # so small problems take all paths


@contextlib.contextmanager
def settings(image=None, **changes):
    """Counts from 0. Wait for the results inside this block: a launch may run after its call has returned."""
    state = register()
    state.counts = Counts()
    with contextlib.ExitStack() as stack:
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        for name, value in changes.items():
            patch.setattr(state, name, value)
        if image:
            use(image)
            stack.callback(use, ptx())
        yield state
