"""Remembers that the kernels passed their check, for one GPU, driver and build."""

import contextlib
import hashlib
import os
from pathlib import Path
from typing import Any

import jaxlib

from lipnets.io import files
from lipnets.ops import ffi, nvidia_driver


def records(devices: list[Any], images: list[bytes]) -> list[Path | None]:
    """For each device and its compiled kernels, the file that exists once they have passed."""
    gpus = nvidia_driver.identity()
    if gpus is None:
        return [None] * len(devices)
    code = [*sorted(Path(ffi.__file__).parent.rglob("*.py")), Path(ffi.load_library("_cuda_launcher")._name)]
    settings = [os.environ.get(name) for name in ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "XLA_FLAGS")]
    shared = gpus, settings, jaxlib.__version__, [_digest(path.read_bytes()) for path in code]

    def record(device: Any, image: bytes) -> Path:
        own = device.device_kind, device.id, device.local_hardware_id, device.client.platform_version
        return files.cache_folder() / "kernels" / f"passed-{_digest(repr((shared, own)).encode() + image)}"

    return list(map(record, devices, images))


def remember(record: Path) -> None:
    with contextlib.suppress(OSError):  # without a cache, each process checks for itself
        record.parent.mkdir(parents=True, exist_ok=True)
        record.touch()


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]
