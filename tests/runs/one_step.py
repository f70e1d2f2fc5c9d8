"""Saves one step's batch, masks, loss, gradients and means: `one_step.py DATA OUT [ADDRESS PROCESSES ID]`."""

import functools
import sys

import jax
import numpy as np
from flax import traverse_util

from lipnets import config
from lipnets.images.task import ImageTask
from lipnets.layers import masks
from lipnets.training import hosts, loop

data, out, *peers = sys.argv[1:]
if peers:
    hosts.connect(peers[0], int(peers[1]), int(peers[2]))
# With 80 samples, a device's share of 40 or 20 straddles the sub-batches of 32.
fields = {
    "model.name": "conv_sortnet_mlp",
    "model.kernel": 5,
    "model.stride": 1,
    "model.width": 12,
    "model.rho": 0.3,
}
fields |= {
    "model.depth": 2,
    "model.head_width": 8,
    "train.batch_size": 80,
    "train.eps_warmup": 0,
    "data.flip": True,
}
task = ImageTask(config.load("custom", {**fields, "data.dir": data}))


@functools.partial(jax.pmap, axis_name=loop.AXIS)
def step(state, batch):
    grads, means, metrics = loop.gradients(task, state, batch)
    key, size = jax.random.key(1), len(batch[1])
    keep = masks.sample(key, 12, 0.3, size, loop.AXIS).repeat(masks.SUB_BATCH, axis=0)
    keep = masks.window(size, loop.AXIS).narrow(keep)[:size]
    exact = {"images": task._augmented(key, batch[0]), "labels": batch[1], "masks": keep}
    exact = jax.lax.all_gather(exact, loop.AXIS, tiled=True)
    return {"exact": exact, "grads": grads, "means": means, "metrics": metrics}


state = loop.start(task)
results = loop.to_host(step(state, task.batch(0)))
results["calibrated"] = jax.device_get(task.snapshot(state, final=True).variables["batch_stats"])
if hosts.is_leader():
    np.savez(out, **traverse_util.flatten_dict(results, sep="."))
