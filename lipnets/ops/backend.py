"""What a back end supplies."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
from jax import Array

from lipnets.errors import UserError

TILE = 32  # samples that the kernels compute together, as kTile in their source


class UnavailableError(UserError):
    """This machine cannot run a back end, whatever the settings. The default is then another one."""


Pair = Callable[..., tuple[Any, Any]]

# The raw functions behind each operation. A back end that lacks one is not used for that operation.
OPERATIONS = {
    "lp_distance": ("lp_forward", "lp_backward"),
    "sort_distance": ("sort_forward", "sort_backward"),
    "sort_distance_bounds": ("sort_bounds",),
    "sparse_lp_distance": ("sparse_lp_forward", "sparse_lp_backward"),
    "sparse_sort_distance": ("sparse_sort_forward", "sparse_sort_backward"),
    "sparse_sort_distance_bounds": ("sparse_sort_bounds",),
}


class Backend(NamedTuple):
    """Raw functions on checked, non-empty float32 arrays. The package docstring has their rules.

    Each may be None, which leaves its operation to plain JAX. `keep_in` and `keep_out` are int32 arrays or
    None, `p` is a scalar array, and `c` holds the weights of the k largest distances. `saved` is any pytree:
    only the back end that made it reads it. A backward function returns `(dx, dw)`, with None for a gradient
    that is not needed.
    """

    # (x, w, p, keep_in, keep_out, *, group_size) -> (y, saved)
    lp_forward: Pair | None = None
    # (x, w, p, keep_in, keep_out, saved, g, *, group_size, need_dx, need_dw)
    lp_backward: Pair | None = None
    # (x, w, c, *, save) -> (y, saved); `save` is False when no backward pass follows
    sort_forward: Pair | None = None
    # (x, w, c, saved, g, *, need_dx, need_dw)
    sort_backward: Pair | None = None
    # (lower, upper, w, c) -> (lower, upper), not yet widened for rounding
    sort_bounds: Pair | None = None

    # The same with an int32 `index` after w. It may be out of range: the function clamps it.
    sparse_lp_forward: Pair | None = None
    sparse_lp_backward: Pair | None = None
    sparse_sort_forward: Pair | None = None
    sparse_sort_backward: Pair | None = None
    sparse_sort_bounds: Pair | None = None

    def functions(self, operation: str) -> tuple[Pair, ...]:
        """An operation's raw functions, or none if one is missing: only their own pair can read `saved`."""
        found = tuple(getattr(self, name) for name in OPERATIONS[operation])
        return () if None in found else found

    def missing(self) -> list[str]:
        """The operations that it leaves to plain JAX."""
        return [operation for operation in OPERATIONS if not self.functions(operation)]


def count_tiles(batch: int, group_size: int) -> int:
    groups, rest = divmod(batch, group_size)
    return groups * -(-group_size // TILE) + -(-rest // TILE)


def vary_alike(arrays: Any) -> Any:
    """Inside `shard_map`, types every array as varying over each mesh axis that one of them varies over.

    JAX's own operations do so by themselves. It is what sums the gradient of shared weights across devices.
    """

    def axes(array: Array) -> frozenset[Any]:
        return jax.typeof(array).manual_axis_type.varying

    union = frozenset().union(*map(axes, jax.tree.leaves(arrays)))
    if not union:
        return arrays
    return jax.tree.map(lambda array: jax.lax.pcast(array, tuple(union - axes(array)), to="varying"), arrays)
