"""Which back end runs on which platform."""

import logging
import os
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import jax

from lipnets import forking
from lipnets.errors import UserError
from lipnets.ops import cpu, cuda, deferred, remedies, xla
from lipnets.ops.backend import Backend, Pair, UnavailableError, vary_alike

# Each loader returns its back end, or raises an UnavailableError that says why not and what to do.
LOADERS: dict[str, Callable[[], Backend]] = {"xla": lambda: xla.BACKEND, "cpu": cpu.load, "cuda": cuda.load}

# The compiled back end of each platform, under the names that `lax.platform_dependent` uses.
KERNELS = {"cpu": "cpu", "cuda": "cuda"}

# Each platform, or "default", with its raw functions for an operation. Hashable, so that jit can cache on it.
ByPlatform = tuple[tuple[str, tuple[Pair, ...]], ...]


def default_backend() -> str:
    """The back end that `backend=None` means on JAX's default device. `LIPNETS_BACKEND` forces one.

    Example:
        >>> from lipnets import ops
        >>> ops.default_backend() in ("cpu", "cuda", "xla")
        True
    """
    return _on_default_device(_names(None))


def idle_gpu() -> str | None:
    """Why JAX leaves this machine's GPU idle, if it does."""
    return remedies.idle_gpu() if jax.default_backend() == "cpu" else None


def choose(name: str | None, operation: str = "lp_distance") -> ByPlatform:
    """Resolves a `backend` argument. Where a back end lacks the operation, plain JAX stands in."""
    names = _names(name)
    found = {each: LOADERS[each]().functions(operation) for each in names.values()}
    if not found[in_use := _on_default_device(names)]:
        _warn_once(
            f"The {in_use} back end has no {operation}, so lipnets is using its plain JAX definition, "
            "which is tens to hundreds of times slower. `lipnets info` shows what each back end has."
        )
    if in_use != "xla" and names["default"] == "xla":
        found["xla"] = deferred.BACKEND.functions(operation)
    return tuple((place, found[each] or xla.BACKEND.functions(operation)) for place, each in names.items())


def run(choice: ByPlatform, call: Callable[..., Any], *args: Any) -> Any:
    """Calls `call(functions, *args)` with the raw functions of the platform that it is compiled for."""
    args = vary_alike(args)
    branches = {platform: partial(call, functions) for platform, functions in choice}
    if len(branches) == 1:
        return branches["default"](*args)
    return jax.lax.platform_dependent(*args, **branches)


def _names(name: str | None) -> dict[str, str]:
    if idle := idle_gpu():
        _warn_once(idle)
    source = "backend"
    if name is None:
        source, name = "LIPNETS_BACKEND", os.environ.get("LIPNETS_BACKEND") or None
    if name is None:
        return {"default": "xla"} | {place: each for place, each in KERNELS.items() if _loads(place, each)}
    if name not in LOADERS:
        raise UserError(f"Unknown {source} {name!r}. Choose one of: {', '.join(LOADERS)}.")
    LOADERS[name]()
    return {"default": name}


def _on_default_device(names: dict[str, str]) -> str:
    return names.get(_default_platform(), names["default"])


def _default_platform() -> str:
    forking.check()
    device = jax.default_device.value or jax.devices()[0]
    platform = device if isinstance(device, str) else device.platform
    if platform != "gpu":
        return platform
    return "cuda" if "cuda" in jax.devices("gpu")[0].client.platform_version else "rocm"


def _loads(platform: str, name: str) -> bool:
    try:
        LOADERS[name]()
    except UnavailableError as error:
        if platform == _default_platform():
            _warn_once(
                f"lipnets is using its plain JAX back end, which is tens to hundreds of times slower. {error}"
            )
        return False
    return True


@cache
def _warn_once(message: str) -> None:
    logging.getLogger(__name__).warning(message)
