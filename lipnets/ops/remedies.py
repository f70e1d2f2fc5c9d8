"""Why a machine is on a slow path, and the command that mends it."""

import importlib.metadata
import json
import os
import shlex
import sys
from functools import cache
from urllib.parse import urlsplit
from urllib.request import url2pathname

import jax

from lipnets.ops import nvidia_driver


def python(*arguments: str) -> str:
    """A command for this very environment, whether or not it is activated."""
    return shlex.join([sys.executable, *arguments])


def install_jax(cuda: int) -> str:
    """Installs JAX's libraries for one version of CUDA. Those of the other would clash, so they go."""
    command = python("-m", "pip", "install", f"jax[cuda{cuda}]=={jax.__version__}")
    others = [f"jax-cuda{other}-{part}" for other in {12, 13} - {cuda} for part in ("plugin", "pjrt")]
    if installed := list(filter(_version, others)):
        return f"{python('-m', 'pip', 'uninstall', '--yes', *installed)} && {command}"
    return command


def rebuild() -> str:
    """Installs lipnets again from where it came, which compiles its C++."""
    try:
        origin = json.loads(importlib.metadata.distribution("lipnets").read_text("direct_url.json") or "{}")
    except importlib.metadata.PackageNotFoundError:
        origin = {}
    source = ["."]  # the checkout
    if "dir_info" in origin:
        source = ["-e"] * origin["dir_info"].get("editable", False) + [
            url2pathname(urlsplit(origin["url"]).path)
        ]
    elif "vcs_info" in origin:
        source = [f"{origin['vcs_info']['vcs']}+{origin['url']}@{origin['vcs_info']['commit_id']}"]
    elif "archive_info" in origin and not origin["url"].endswith(".whl"):
        source = [origin["url"]]
    return python("-m", "pip", "install", "--force-reinstall", "--no-deps", "--no-cache-dir", *source)


@cache
def idle_gpu() -> str | None:
    """For a process that computes on the CPU: why it leaves this machine's GPU idle, or None without one."""
    driver = nvidia_driver.find()
    if driver is None:
        return None
    return f"This machine has a GPU ({driver.gpu}), but JAX is using the CPU: {_cause(driver)}"


def _cause(driver: nvidia_driver.Driver) -> str:
    if driver.version < nvidia_driver.CUDA12_DRIVER:
        return (
            f"its driver, {driver.version}, is too old. Update it to {nvidia_driver.CUDA12_DRIVER} or later, "
            f"then run: {install_jax(12)}"
        )
    usable = range(12, driver.cuda + 1)
    if _version("jaxlib") not in [_version(f"jax-cuda{cuda}-plugin") for cuda in usable]:
        return f"it lacks the CUDA libraries that suit this GPU and driver. Run: {install_jax(driver.cuda)}"
    for name in "JAX_PLATFORMS", "JAX_PLATFORM_NAME":
        if os.environ.get(name, "").startswith("cpu"):
            return f"{name} asks for that. Run: unset {name}"
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1", "NoDevFiles"):
        return "CUDA_VISIBLE_DEVICES hides the GPU. Run: unset CUDA_VISIBLE_DEVICES"
    if os.environ.get("LD_LIBRARY_PATH"):
        return "LD_LIBRARY_PATH may hide its CUDA libraries behind others. Run: unset LD_LIBRARY_PATH"
    probe = python("-c", "import jax; print(jax.devices())")
    return f"the program chose it, or CUDA did not start. For CUDA's error, run: JAX_PLATFORMS=cuda {probe}"


def _version(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None
