"""Show versions, devices, and which kernels are in use and why."""

import collections
import importlib.metadata
import os
import platform
from collections.abc import Sequence

from lipnets.cli import flags
from lipnets.errors import UserError

PACKAGES = ("lipnets", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy", "scipy")


def main(argv: Sequence[str]) -> int:
    flags.Parser("info", __doc__).parse_args(argv)

    import jax

    from lipnets import ops
    from lipnets.io.files import cache_folder
    from lipnets.ops import cpu, dispatch

    facts = {"python": f"{platform.python_version()} on {platform.system()} {platform.machine()}"}
    for package in PACKAGES:
        try:
            facts[package] = importlib.metadata.version(package)
        except importlib.metadata.PackageNotFoundError:
            facts[package] = "not installed"
    kinds = collections.Counter(device.device_kind for device in jax.local_devices())
    facts["devices"] = ", ".join(f"{count} x {kind}" for kind, count in kinds.items())
    why = "set by LIPNETS_BACKEND" if os.environ.get("LIPNETS_BACKEND") else "the best that loads here"
    facts["kernels in use"] = f"{ops.default_backend()} ({why})"
    for name in dispatch.KERNELS.values():
        try:
            missing = ", ".join(dispatch.LOADERS[name]().missing())
            ready = f"ready ({cpu.instruction_set() if name == 'cpu' else 'checked'})"
            facts[f"{name} kernels"] = f"{ready}; plain JAX stands in for {missing}" if missing else ready
        except UserError as error:
            facts[f"{name} kernels"] = str(error)
    if idle := dispatch.idle_gpu():
        facts["idle GPU"] = idle
    facts["data cache"] = str(cache_folder())
    print("\n".join(f"{name:<18}{value}" for name, value in facts.items()))
    return 0
