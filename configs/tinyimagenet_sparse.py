"""The paper's SortNet+MLP on Tiny ImageNet at eps 1/255, pruned to 128 inputs a neuron as it trains.

    python train.py --config configs/tinyimagenet_sparse.py

Unrun: its accuracy and its time are unknown, and the fan-in and the cuts are not tuned for this data.
"""

from ml_collections import ConfigDict

import lipnets.config


def get_config() -> ConfigDict:
    config = lipnets.config.load("tinyimagenet")
    config.model.fan_in = 128
    config.train.update(prune_start=0.1, prune_end=0.25, prune_cuts=3)
    return config
