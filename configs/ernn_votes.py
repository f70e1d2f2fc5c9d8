"""ERNN casts each node's vote, and a node's class is the sum of its own and its neighbours' votes.

python train.py --config configs/ernn_votes.py --config.data.dir=PATH

Measured on Cora over five splits: 79.9% correct, and 79.4% certified for one flip. Memorising would be as
robust; docs/graphs.md has the figures for unseen nodes.
A run takes seconds on two cores.
"""

from ml_collections import ConfigDict

import lipnets.config


def get_config() -> ConfigDict:
    config = lipnets.config.defaults()
    config.task = "votes"
    config.data.update(name="auto", validation=0.15, holdout=0.7)
    config.model.update(name="ernn", width=64, depth=1)
    config.train.update(epochs=10, batch_size=512, lr=0.003, loss="cross_entropy")
    config.log.update(checkpoint_epochs=0, eval_epochs=0)
    return config
