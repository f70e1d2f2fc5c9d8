"""A sparse SortNet on pooled CIFAR-10 at eps 8/255, for some minutes on a laptop.

python train.py --config configs/cifar10_sparse.py

Measured: 33.35% certified as the median of three seeds, in 11 minutes on two cores of a Zen 4.
"""

from ml_collections import ConfigDict

import lipnets.config


def get_config() -> ConfigDict:
    config = lipnets.config.load("cifar10_cpu")
    config.data.crop = 1
    config.model.update(pool=2, width=768, depth=5, identity_init=True, fan_in=48)
    config.train.update(epochs=120, batch_size=128, lr=0.08, theta=0.22, p_start=7.0, p_end=150.0)
    config.train.update(ramp_start=0.15, prune_start=0.01, prune_end=0.05, prune_cuts=3)
    config.log.eval_epochs = 0
    return config
