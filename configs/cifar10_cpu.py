"""A SortNet on CIFAR-10 at eps 8/255, for some minutes on a laptop.

python train.py --config configs/cifar10_cpu.py

Measured: 32.59% certified as the median of three seeds, in 119 s on two cores of a Zen 5.
"""

from ml_collections import ConfigDict

import lipnets.config


def get_config() -> ConfigDict:
    config = lipnets.config.defaults()
    config.eps = 8 / 255
    config.data.update(name="cifar10", crop=0, flip=True)
    config.model.update(name="sortnet", width=384, depth=4, rho=0.05)
    config.train.update(epochs=18, batch_size=256, lr=0.07)
    config.train.update(theta=0.24, lambda0=0.7)
    config.train.update(p_end=200.0, p_rounded=True, ramp_start=0.2, ramp_end=1450 / 1500)
    config.train.calibration = 16384
    config.log.update(checkpoint_epochs=10, eval_epochs=0)
    return config
