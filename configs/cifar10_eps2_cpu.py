"""Sparse sort layers under a linear head, on pooled CIFAR-10 at eps 2/255, for minutes on a laptop.

python train.py --config configs/cifar10_eps2_cpu.py

Measured: 45.89% certified as the median of three seeds, in 128 s on two cores of a Zen 5.
"""

from ml_collections import ConfigDict

import lipnets.config


def get_config() -> ConfigDict:
    config = lipnets.config.defaults()
    config.eps = 2 / 255
    config.data.update(name="cifar10", crop=1, flip=True)
    config.model.update(name="sortnet_linear", width=1024, depth=4, rho=0.0, pool=2, fan_in=32)
    config.train.update(epochs=40, batch_size=128, lr=0.06, weight_decay=0.005)
    config.train.update(lambda0=0.01, overshoot=1.4)
    config.train.update(p_end=128.0, p_rounded=True, ramp_start=0.2, ramp_end=0.95)
    config.train.update(prune_start=0.01, prune_end=0.08, prune_cuts=3, calibration=16384)
    config.log.update(checkpoint_epochs=0, eval_epochs=0)
    return config
