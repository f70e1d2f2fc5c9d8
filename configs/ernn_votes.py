"""ERNN casts each node's vote, and a node's class is the sum of its own and its neighbours' votes.

python train.py --config configs/ernn_votes.py --config.data.dir=PATH

Measured on Cora over five splits: 79.9% correct, and 79.4% certified for one flip. Memorising would be as
robust; docs/graphs.md has the figures for unseen nodes.
A run takes seconds on two cores.
"""

from ml_collections import ConfigDict

import lipnets.config


def get_config() -> ConfigDict:
    config = lipnets.config.load("ernn_nodes")
    config.task = "votes"
    config.model.depth = 1
    return config
