"""ERNN classifies nodes so that flips of their own edges can be certified.

python train.py --config configs/ernn_certified.py --config.data.dir=PATH

Measured on Cora over five splits: 67.0% correct, and 16.0% certified for one flip; ernn_votes does better.
A run takes seconds on two cores.
"""

from ml_collections import ConfigDict

import lipnets.config


def get_config() -> ConfigDict:
    config = lipnets.config.defaults()
    config.task = "nodes"
    config.data.update(name="auto", validation=0.15, holdout=0.7)
    config.model.update(name="ernn", width=64, depth=2)
    config.graph.rows = "adjacency"
    config.train.update(epochs=10, batch_size=512, lr=0.01, loss="margin", theta=2.0)
    config.log.update(checkpoint_epochs=0, eval_epochs=0)
    return config
