"""A small SortNet+MLP on CIFAR-10 at eps 2/255, for a laptop.

python train.py --config configs/cifar10_mlp_small.py

Measured: 48.85% clean and 41.30% certified, in 62 s on two cores of a Zen 5.
"""

from ml_collections import ConfigDict

import lipnets.config


def get_config() -> ConfigDict:
    config = lipnets.config.defaults()
    config.eps = 2 / 255
    config.data.update(name="cifar10", crop=1, flip=True, validation=0.04)
    config.model.update(name="sortnet_mlp", width=384, depth=2, rho=0.1, head_width=256)
    config.train.update(epochs=10, batch_size=256, lr=0.05)
    config.train.update(theta=48 / 255, lambda0=1.0, eps_warmup=0.5)
    config.train.update(p_rounded=True, ramp_start=200 / 3000, ramp_end=2950 / 3000)
    config.train.calibration = 16384
    return config
