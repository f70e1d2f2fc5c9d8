"""What NVIDIA's driver says of this machine. As a script, it prints the extra to install, if any.

The Makefile runs it before anything is installed, so it imports only the standard library.
"""

import subprocess
from typing import NamedTuple

# The least that JAX's builds for each version of CUDA need.
CUDA12_DRIVER = 525
CUDA13_DRIVER, CUDA13_CAPABILITY = 580, 7.5


class Driver(NamedTuple):
    version: int
    cuda: int  # the major version of CUDA to install
    gpu: str


def find() -> Driver | None:
    """None unless nvidia-smi lists a GPU."""
    try:
        version, gpu = _query("driver_version,name")[0].split(", ", 1)
        major = int(version.split(".")[0])
        # Old drivers do not know the second question.
        recent = major >= CUDA13_DRIVER and min(map(float, _query("compute_cap"))) >= CUDA13_CAPABILITY
    except (OSError, subprocess.SubprocessError, ValueError, IndexError):
        return None
    return Driver(major, 13 if recent else 12, gpu)


def identity() -> list[str] | None:
    """Each GPU's serial number with the driver's whole version, or None if the driver does not say."""
    try:
        return _query("uuid,driver_version")
    except (OSError, subprocess.SubprocessError):
        return None


def _query(fields: str) -> list[str]:
    command = ["nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader"]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=60).stdout.splitlines()


if __name__ == "__main__" and (driver := find()):
    print(f"cuda{driver.cuda}")
