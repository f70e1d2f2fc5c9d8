"""A small SortNet+MLP on CIFAR-10 at eps 2/255, for a laptop.

python train.py --config configs/cifar10_mlp_small.py

Measured: 48.63% clean and 40.96% certified, in 74 s on two cores of a Zen 3.
"""

from ml_collections import ConfigDict

import lipnets.config


def get_config() -> ConfigDict:
    config = lipnets.config.load("cifar10_mlp_eps2")
    config.data.update(crop=1, validation=0.04)
    config.model.update(width=384, depth=2, rho=0.1, head_width=256)
    config.train.update(epochs=10, batch_size=256, lr=0.05, p_rounded=True, eps_warmup=0.5, calibration=16384)
    return config
