"""A SortNet on all of MNIST at eps 0.3, for some minutes on a laptop.

python train.py --config configs/mnist_eps03_cpu.py

Measured: 91.21% certified as the median of three seeds, in 13 minutes on two cores of a Zen 4.
"""

from ml_collections import ConfigDict

import lipnets.config


def get_config() -> ConfigDict:
    config = lipnets.config.defaults()
    config.eps = 0.3
    config.data.update(name="mnist", crop=1)
    config.model.update(name="sortnet", width=1024, depth=4, rho=0.1)
    config.train.update(epochs=40, batch_size=256, lr=0.1)
    config.train.update(theta=0.76, lambda0=0.3)
    config.train.update(p_start=6.0, p_end=200.0, p_rounded=True, ramp_start=0.3, ramp_end=1450 / 1500)
    config.train.calibration = 16384
    config.log.update(checkpoint_epochs=10, eval_epochs=0)
    return config
