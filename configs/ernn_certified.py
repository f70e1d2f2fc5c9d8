"""ERNN classifies nodes so that flips of their own edges can be certified.

python train.py --config configs/ernn_certified.py --config.data.dir=PATH

Measured on Cora over five splits: 67.0% correct, and 16.0% certified for one flip; ernn_votes does better.
A run takes seconds on two cores.
"""

from ml_collections import ConfigDict

import lipnets.config


def get_config() -> ConfigDict:
    config = lipnets.config.load("ernn_nodes")
    config.graph.rows = "adjacency"
    config.train.update(loss="margin", theta=2.0, lr=0.01)
    return config
