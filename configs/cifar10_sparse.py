"""A sparse SortNet on pooled CIFAR-10 at eps 8/255, for some minutes on a laptop.

python train.py --config configs/cifar10_sparse.py

Measured: 33.20% certified as the median of three seeds, in 6.3 minutes on two cores of a Zen 5.
"""

from ml_collections import ConfigDict

import lipnets.config


def get_config() -> ConfigDict:
    config = lipnets.config.defaults()
    config.eps = 8 / 255
    config.data.update(name="cifar10", crop=1, flip=True)
    config.model.update(name="sortnet", width=768, depth=5, rho=0.05, identity_init=True)
    config.model.update(pool=2, fan_in=48)
    config.train.update(epochs=120, batch_size=128, lr=0.08)
    config.train.update(theta=0.22, lambda0=0.7)
    config.train.update(p_start=7.0, p_end=150.0, p_rounded=True, ramp_start=0.15, ramp_end=1450 / 1500)
    config.train.update(prune_start=0.01, prune_end=0.05, prune_cuts=3, calibration=16384)
    config.log.update(checkpoint_epochs=10, eval_epochs=0)
    return config
