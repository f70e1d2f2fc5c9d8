"""Keeps a sharded batch split inside the kernels, which are opaque to the compiler.

Each function here runs `f(rows, shared, masks)`. The arrays of `rows` have a row for each sample, every
device needs all of `shared`, and `masks` have a row for each group of `group_size` samples.
"""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
from jax import Array, lax
from jax import numpy as jnp
from jax.experimental.custom_partitioning import ArrayMapping, SdyShardingRule, custom_partitioning
from jax.extend import source_info_util
from jax.sharding import NamedSharding, PartitionSpec

from lipnets import neuron

# XLA merges a device's program into the whole one without renumbering its stack frames, and can then hang on
# one that does not exist. With this code hidden from JAX's tracebacks, that program has none.
for _path in Path(__file__).parent, Path(neuron.__file__):
    source_info_util.register_exclusion(str(_path))

OnRows = Callable[[list[Array], Any, Any], Any]


@dataclasses.dataclass(frozen=True)
class Window:
    """One device's rows, padded so that its groups begin where those of the whole batch do.

    All devices run one program, so each pads as much as the one that needs most.
    """

    rows: int
    group_size: int
    start: Array | int  # the first row's place in the whole batch
    lead: int  # the most rows that any device puts in front

    @classmethod
    def on_axis(cls, rows: int, group_size: int, axis_name: Any) -> "Window":
        devices = 1 if axis_name is None else lax.axis_size(axis_name)
        if devices == 1:
            return cls(rows, group_size, 0, 0)
        within_one = group_size % rows == 0
        lead = 0 if within_one else max(device * rows % group_size for device in range(devices))
        return cls(rows, group_size, lax.axis_index(axis_name) * rows, lead)

    @property
    def _offset(self) -> Array | int:
        return self.start % self.group_size if self.lead else 0

    def groups(self) -> Array:
        """The groups' numbers in the whole batch. The last may hold padding alone."""
        return self.start // self.group_size + jnp.arange(-(-(self.lead + self.rows) // self.group_size))

    def sizes(self) -> Array:
        """The real rows in each group."""
        edges = jnp.arange(len(self.groups()) + 1, dtype=jnp.int32) * self.group_size
        return jnp.diff(jnp.clip(edges - self._offset, 0, self.rows))

    def widen(self, array: Array, mode: str = "edge") -> Array:
        """Repeats the outer rows by default: zeros would widen the ranges by which the kernels skip."""
        if not self.lead:
            return array
        padded = jnp.pad(array, [(self.lead, self.lead)] + [(0, 0)] * (array.ndim - 1), mode)
        return lax.dynamic_slice_in_dim(padded, self.lead - self._offset, self.lead + self.rows)

    def narrow(self, array: Array) -> Array:
        return lax.dynamic_slice_in_dim(array, self._offset, self.rows) if self.lead else array


def possible_devices() -> int:
    """Over how many devices the compiler may split what is being traced. Under `pmap` it is already split."""
    return 1 if jax.sharding.get_abstract_mesh().manual_axes else jax.device_count()


def by_rows(f: OnRows, rows: list[Array], shared: Any, split: OnRows | None = None) -> Any:
    """For an `f` that is never differentiated, and whose results all have a row for each sample."""

    def on_device(rows: list[Array], shared: Any, masks: Any) -> Any:
        whole, part = (lambda *args, g=g: (g(*args), None) for g in (f, split or f))
        return automatically(whole, part, rows, shared, masks, group_size=1)[0]

    return explicitly(on_device, rows, shared)


def explicitly(f: OnRows, rows: list[Array], shared: Any, masks: Any = (), group_size: int = 1) -> Any:
    """On a mesh with explicit axes, where an array's type says how it is split. Results have rows too."""
    meshes = (jax.typeof(array).sharding.mesh for array in jax.tree.leaves((rows, shared)))
    mesh = next((each for each in (jax.sharding.get_abstract_mesh(), *meshes) if each.explicit_axes), None)
    if mesh is None:
        return f(rows, shared, masks)
    axis = (*jax.typeof(rows[0]).sharding.spec, None)[0]

    def on_device(rows: list[Array], shared: Any, masks: Any) -> Any:
        window = _window(rows, masks, group_size, axis)
        return jax.tree.map(window.narrow, f(list(map(window.widen, rows)), shared, _within(window, masks)))

    specs = PartitionSpec(axis), PartitionSpec(), PartitionSpec()
    placed = [
        jax.sharding.reshard(arrays, NamedSharding(mesh, spec))
        for arrays, spec in zip((rows, shared, masks), specs, strict=True)
    ]
    axes = set(mesh.explicit_axes)
    return jax.shard_map(on_device, mesh=mesh, in_specs=specs, out_specs=specs[0], axis_names=axes)(*placed)


def automatically(
    whole: OnRows, split: OnRows, rows: list[Array], shared: Any, masks: Any, group_size: int
) -> tuple[Any, Any]:
    """`whole`, unless the compiler places it on several devices: then `split` runs on each.

    Both return results with rows, and results to be summed over the devices. Where `split` gives None for
    the second, they are 0. Any of `rows` after the first are gradients, and so are padded with 0.
    """
    if possible_devices() == 1:
        return whole(rows, shared, masks)

    def partition(mesh: Any, arguments: Any, results: Any) -> Any:
        axis = _row_axis(mesh, arguments[0][0])

        def on_device(rows: list[Array], shared: Any, masks: Any) -> Any:
            window = _window(rows, masks, group_size, axis)
            wide = [window.widen(rows[0]), *(window.widen(g, "constant") for g in rows[1:])]
            own, sums = split(wide, shared, _within(window, masks))
            if sums is None:
                sums = jax.tree.map(lambda like: jnp.zeros(like.shape, like.dtype), results[1])
            elif axis is not None:
                sums = lax.psum(sums, axis)
            return jax.tree.map(window.narrow, own), sums

        def placed(trees: Any) -> Any:
            first, rest = NamedSharding(mesh, PartitionSpec(axis)), NamedSharding(mesh, PartitionSpec())
            return jax.tree.map(lambda _: first, trees[0]), *jax.tree.map(lambda _: rest, trees[1:])

        return mesh, on_device, placed(results), placed(arguments)

    function = jax.jit(whole)  # custom_partitioning takes no constants
    results = jax.eval_shape(function, rows, shared, masks)
    call = custom_partitioning(lambda rows, shared, masks: function(rows, shared, masks))
    rule = SdyShardingRule(_factors("in", rows, (shared, masks)), _factors("out", *results))
    call.def_partition(
        partition,
        infer_sharding_from_operands=lambda *arguments: partition(*arguments)[2],
        sharding_rule=rule,
    )
    return jax.custom_batching.sequential_vmap(lambda *arguments: call(*arguments))(rows, shared, masks)


def _row_axis(mesh: Any, array: jax.ShapeDtypeStruct) -> Any:
    """The mesh axes that split the rows, if they split them evenly."""
    axis = (*array.sharding.spec, None)[0]
    parts = 1
    for name in axis if isinstance(axis, tuple) else (axis,) * (axis is not None):
        parts *= mesh.shape[name]
    return None if array.shape[0] % parts else axis


def _factors(side: str, with_rows: Any, others: Any) -> tuple[ArrayMapping, ...]:
    """Names every axis. Only that of the rows is shared, so only its sharding spreads."""
    count = len(jax.tree.leaves(with_rows))
    return tuple(
        ArrayMapping(
            *("rows" if i < count and not axis else f"{side}{i}_{axis}" for axis in range(array.ndim))
        )
        for i, array in enumerate(jax.tree.leaves((with_rows, others)))
    )


def _window(rows: list[Array], masks: Any, group_size: int, axis: Any) -> Window:
    return Window.on_axis(len(rows[0]), group_size, axis if jax.tree.leaves(masks) else None)


def _within(window: Window, masks: Any) -> Any:
    return jax.tree.map(lambda mask: jnp.take(mask, window.groups(), axis=0, mode="clip"), masks)
