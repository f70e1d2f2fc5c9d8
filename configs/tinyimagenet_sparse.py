"""The paper's SortNet+MLP on Tiny ImageNet at eps 1/255, pruned to 128 inputs a neuron as it trains.

    python train.py --config configs/tinyimagenet_sparse.py

Unrun: its accuracy and its time are unknown, and the fan-in and the cuts are not tuned for this data.
"""

from ml_collections import ConfigDict

import lipnets.config


def get_config() -> ConfigDict:
    config = lipnets.config.defaults()
    config.eps = 1 / 255
    config.data.update(name="tinyimagenet", crop=5, flip=True)
    config.model.update(name="sortnet_mlp", width=5120, depth=5, rho=0.3, head_width=512)
    config.model.fan_in = 128
    config.train.update(epochs=1000, batch_size=512, lr=0.02)
    config.train.update(lambda0=1.0, eps_warmup=500 / 1000)
    config.train.update(ramp_start=100 / 1000, ramp_end=980 / 1000)
    config.train.update(prune_end=0.25, prune_cuts=3)
    return config
